"""The same promises on trio, on asyncio and with no event loop."""

import asyncio
import inspect
import io
import multiprocessing
import queue
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from jaild.client import Client, JaildError, SyncClient
from tests.support import ROOT, pids_of, unique_sleep, until

LARGE = bytes(range(256)) * 20_000


@pytest.fixture(params=["asyncio", "trio"])
def on_loop(request):
    return lambda main: anyio.run(main, backend=request.param)


@pytest.fixture
def sync(host):
    with SyncClient(host.socket) as client:
        yield client


async def each_of(*items):
    for item in items:
        if isinstance(item, Exception):
            raise item
        yield item


def test_sync_client_has_every_method_with_the_same_parameters():
    def methods(kind):
        return {
            name: [(each.name, each.kind, each.default) for each in inspect.signature(method).parameters.values()]
            for name, method in inspect.getmembers(kind, callable)
            if name == "__init__" or not name.startswith("_")
        }

    assert methods(SyncClient) == methods(Client)
    for name in methods(SyncClient):
        if inspect.iscoroutinefunction(inspect.unwrap(method := getattr(SyncClient, name))):
            assert not any(word in str(inspect.signature(method)) for word in ("Async", "Awaitable")), name


def test_files_jobs_and_streams_work_on_either_loop(on_loop, client, user):
    async def main():
        await client.upload("large", each_of(LARGE), user=user)
        assert b"".join([piece async for piece in client.download("large", user=user)]) == LARGE
        assert "bash" in [language.name for language in await client.languages()]
        job = await client.start_job("echo begun", user=user)
        assert (await client.read_job(job.id, user=user, wait=20)).data == b"begun\n"
        output = bytearray()

        async def show(_, data):
            output.extend(data)

        await client.run("cat", user=user, stdin=each_of(LARGE, b"end"), on_output=show)
        assert output == LARGE + b"end"
        with pytest.raises(EOFError, match="mine"):
            await client.run("cat", user=user, stdin=each_of(b"some", EOFError("mine")))
        with pytest.raises(JaildError, match="missing"):
            await client.read_file("missing", user=user)

    on_loop(main)


@pytest.mark.parametrize("streaming", [False, True])
def test_cancelling_a_call_on_asyncio_kills_its_jail(client, user, streaming):
    sleep = unique_sleep()

    async def silence():
        yield await asyncio.Future()

    async def main():
        call = asyncio.create_task(client.run(sleep, user=user, stdin=silence() if streaming else ""))
        await asyncio.to_thread(until, lambda: pids_of(sleep))
        call.cancel()
        await asyncio.wait([call])
        assert call.cancelled() and len(asyncio.all_tasks()) == 1
        await asyncio.to_thread(until, lambda: not pids_of(sleep))
        assert (await client.run("echo next", user=user)).stdout.text == "next\n"

    asyncio.run(main())


def test_sync_client_streams_both_ways_even_inside_a_running_loop(on_loop, sync, user):
    async def main():
        answers, output = queue.SimpleQueue(), []

        def show(_, data):
            output.append(data)
            answers.put(b"yes\n" if len(output) == 1 else None)

        sync.run("echo ask; read a; echo $a", user=user, stdin=iter(answers.get, None), on_output=show)
        assert output == [b"ask\n", b"yes\n"]
        sync.upload("large", [LARGE], user=user)
        assert next(sync.download("large", user=user)) == LARGE[: 2 << 20]
        assert b"".join(sync.download("large", user=user)) == LARGE

    on_loop(main)


def test_sync_client_exports_imports_and_undoes_a_job_whose_block_fails(sync, user):
    sleep, archive = unique_sleep(), io.BytesIO()
    sync.write_file("kept", "old", user=user)
    sync.export_workspace(archive.write, user=user)
    sync.write_file("kept", "new", user=user)
    sync.import_workspace([archive.getvalue()], user=user, replace=True)
    assert sync.read_file("kept", user=user).data == b"old"
    with pytest.raises(KeyError), sync.starting_job(sleep, user=user):
        until(lambda: pids_of(sleep))
        raise KeyError
    until(lambda: not pids_of(sleep))


def test_threads_that_share_a_sync_client_get_their_own_answers(sync, user):
    def round_trip(number):
        sync.write_file(str(number), str(number) * 70_000, user=user)
        return sync.read_file(str(number), user=user, length=len(str(number))).data

    with ThreadPoolExecutor(16) as pool:
        assert list(map(int, pool.map(round_trip, range(64)))) == list(range(64))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_takes_none_of_its_parents_connections(sync, user):
    sleep = unique_sleep()
    sync.identify()
    child = multiprocessing.get_context("fork").Process(target=lambda: sync.run(sleep, user=user))
    child.start()
    try:
        until(lambda: pids_of(sleep))
        assert sync.run("echo parent", user=user).stdout.text == "parent\n"
    finally:
        child.kill()
        child.join()


def python(host, user, code):
    start = f"from jaild.client import SyncClient\nclient, user = SyncClient({host.socket!r}), {user!r}\n"
    return subprocess.Popen([sys.executable, "-c", start + code], cwd=ROOT, stdin=subprocess.PIPE)


@pytest.mark.parametrize("call", ["client.run(sleep, user=user)", "list(client.run_many([sleep] * 9, user=user))"])
def test_ctrl_c_kills_the_jails_and_leaves_the_client_usable(host, user, call):
    sleep = unique_sleep()
    code = f"sleep = {sleep!r}\ntry: {call}\nexcept KeyboardInterrupt: input(); exit(client.run('exit 7').exit_code)"
    with python(host, user, code) as process:
        until(lambda: pids_of(sleep))
        process.send_signal(signal.SIGINT)
        until(lambda: not pids_of(sleep))
        process.communicate(b"\n")
    assert process.returncode == 7


def test_a_program_exits_with_its_client_open_and_a_batch_half_read(host, user):
    sleep = unique_sleep()
    code = f"results = client.run_many(['true', {sleep!r}, {sleep!r}], user=user, timeout=200); next(results)"
    with python(host, user, code + "\nimport sys; assert not {'trio', 'asyncio'} & set(sys.modules)") as process:
        assert process.wait(30) == 0
    until(lambda: not pids_of(sleep))
