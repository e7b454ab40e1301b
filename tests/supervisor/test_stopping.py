"""What SIGTERM does to the calls that are running, waiting or new."""

import os
import socket

import trio
import trio.testing

from jaild.client import Client
from tests.supervisor.helpers import SMALL, exported, pieces, refused, sh, tar_of
from tests.support import Host, pids_of, unique_sleep, until

PATIENT = "[host]\ndrain_timeout = 300\n"
DRAW = """'from PIL import Image; Image.new("L", (9, 9)).save("drawn.png")'"""


def begin_stop(host):
    host.process.terminate()
    until(lambda: "stopping: running calls get" in host.log.read_text(), "the stop to begin")


async def importing(client):
    while not any(jail.kind == "transfer" for jail in await client.jails()):
        await trio.sleep(0.02)


def begin_sleep(mcp, then="true", **arguments):
    """Returns the request, and a function that lets it go on."""
    command = unique_sleep()
    request = mcp.begin("execute_code", language="bash", code=f"{command}; {then}", timeout_seconds=100, **arguments)
    (pid,) = until(lambda: pids_of(command), "the call to start")
    return request, lambda: os.kill(pid, 15)


def test_running_calls_finish_the_others_are_told_to_retry_and_a_long_poll_holds_nothing_up():
    with Host(SMALL + "calls = 1\n", PATIENT) as host:
        mcp = host.mcp()
        job = mcp.call("start_job", command="mkfifo pipe; echo ready; echo served > pipe; sleep 200", wait_for="ready")
        poll = mcp.begin("read_job", job_id=job["jobId"], cursor=job["nextCursor"], wait_seconds=50)
        cell, wake_cell = begin_sleep(mcp, "echo cell", context="kept", user_id="other")
        call, wake_call = begin_sleep(mcp, f"cat pipe; python3 -c {DRAW}")
        waiting = mcp.begin("run_shell_command", command="touch ran")
        until(lambda: "jaild_queued{" in host.cli("metrics").stdout, "the second call to wait")
        begin_stop(host)

        mcp.finish(waiting).refused("nothing ran", "unavailable")
        mcp.write("ran", "").refused("nothing ran", "unavailable")
        assert "nothing ran" in host.cli("run", "--user", mcp.user, "-l", "sh", "-c", "touch ran").stderr
        wake_cell()
        mcp.finish(cell).prints("cell\n")
        wake_call()
        assert len(mcp.finish(call).prints("served\n").images) == 1
        assert host.process.wait(40) == 0
        mcp.finish(poll).has(status="cancelled").notes("the service was stopping")
        host.start()
        mcp.sh("ls").prints("drawn.png\npipe\n")


def test_a_second_signal_cuts_a_call_off_and_it_says_that_the_service_was_stopping():
    with Host(SMALL, PATIENT) as host:
        request, _ = begin_sleep(mcp := host.mcp())
        begin_stop(host)
        host.process.terminate()
        mcp.finish(request).has(status="cancelled").notes("the service was stopping")
        assert host.process.wait(40) == 0


async def test_an_upload_a_download_and_an_import_that_have_begun_finish():
    data, stopping = os.urandom(7 << 20), trio.Event()

    async def pausing(data):
        yield data[: 3 << 20]
        paused.append(data)
        await stopping.wait()
        yield data[3 << 20 :]

    with Host(SMALL, PATIENT) as host:
        async with host.client() as client:
            await client.write_file("old", data)
            async with trio.open_nursery() as nursery, client.open_file("old") as version:
                paused = []
                nursery.start_soon(client.upload, "new", pausing(data))
                nursery.start_soon(lambda: client.import_workspace(pausing(tar_of(("new", data))), user="moved"))
                while len(paused) < 2:
                    await trio.sleep(0.02)
                await importing(client)
                begin_stop(host)
                client.close()  # so the rest comes on new connections
                for start in (lambda: client.upload("late", pieces(b"x")), lambda: exported(client, None)):
                    with refused("unavailable", "nothing ran"):
                        await start()
                stopping.set()
                assert b"".join([piece async for piece in version.pieces()]) == data
            assert host.process.wait(40) == 0
            host.start()
            for user in (None, "moved"):
                assert await sh(client, user, "wc -c < new") == f"{len(data)}\n"


async def test_an_import_that_outlasts_the_drain_timeout_says_why_and_changes_nothing():
    async def endless():
        yield tar_of(("new", bytes(3 << 20)))[: 2 << 20]
        await importing(client)
        begin_stop(host)
        await trio.sleep_forever()

    with Host(SMALL, "[host]\ndrain_timeout = 0\n") as host:
        async with host.client() as client:
            await client.write_file("old", "")
            with refused("conflict", "the service was stopping"):
                await client.import_workspace(endless(), replace=True)
            assert host.process.wait(40) == 0
            host.start()
            assert await sh(client, None, "ls") == "old\n"


async def test_a_request_that_the_supervisor_never_read_is_known_not_to_have_run(tmp_path):
    with socket.create_server(path := str(tmp_path / "socket"), family=socket.AF_UNIX) as listener:

        async def exit_without_accepting():
            await trio.testing.wait_all_tasks_blocked()
            listener.close()

        async with Client(path) as client, trio.open_nursery() as nursery:
            nursery.start_soon(exit_without_accepting)
            with refused("unavailable", "nothing ran"):
                await client.run("true")


def test_a_front_end_on_stdio_finishes_its_calls_before_it_exits(service):
    mcp = service.mcp()
    job = mcp.call("start_job", command="sleep 60")
    poll = mcp.begin("read_job", job_id=job["jobId"], wait_seconds=50)
    request, wake = begin_sleep(mcp, "echo done")
    mcp.process.terminate()
    mcp.finish(poll).refused("stopping", "unavailable")
    mcp.sh("true").refused("nothing ran", "unavailable")
    wake()
    mcp.finish(request).prints("done\n")
    assert mcp.process.wait(30) == 0
    service.cli("kill", job["jobId"])
