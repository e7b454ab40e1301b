"""The state directory on a small filesystem, which the test fills."""

import os
from contextlib import ExitStack

import pytest
import trio

from jaild.client import SyncClient
from jaild.errors import JaildError
from jaild.protocol.operations import ImportWorkspace
from tests.crash.small_disk import full, on_a_small_disk
from tests.security.harness import Blocking, refusal
from tests.supervisor.helpers import ask, refused, tar_of
from tests.support import descendants_of, is_running, until

KEPT = os.urandom(200_000)
WRITER = "dd if=/dev/urandom of=lost bs=1M count=2 status=none; echo written; read -t 60; sync -f ."


@pytest.fixture
def cramped(tmp_path):
    """It has room for one workspace's quota, and not for two."""
    policy, bounds = '[limits]\nworkspace = "32MiB"\n', 'disk_reserve = "4MiB"\nqueue_timeout = 2\njails = 1'
    with on_a_small_disk(tmp_path, "64M", policy, bounds) as host, Blocking(host) as client:
        client.write_file("kept", KEPT)
        yield host, client


def kept(client):
    return client.read_file("kept", length=1 << 20).data == KEPT


def test_a_full_host_disk_refuses_writers_and_still_serves_readers(cramped):
    host, client = cramped
    with full(host):
        assert refusal(client.write_file, "new", "text") == refusal(client.run, "echo > new") == "host_disk_full"
        assert kept(client)
        assert client.run("echo served", scratch=True).stdout.text == "served\n"
    client.write_file("new", "text")
    assert kept(client)


def test_a_quiet_job_gives_way_to_another_users_call_and_then_goes_on(cramped):
    _, client = cramped
    job = client.start_job("read -t 60; echo awake >woke")
    client.run("x=1", "bash", context="c")
    assert client.run("echo hi >new; cat new", user="second").stdout.text == "hi\n"
    client.write_job(job.id, "\n")
    last_words_about(client, job)
    assert client.run("cat woke; echo $x", "bash", context="c").stdout.text == "awake\n1\n"


def test_a_job_waits_out_a_full_disk_and_loses_nothing(cramped):
    host, client = cramped
    job = client.start_job("read -t 60; head -c 16M /dev/zero >later; sync later")
    with full(host, but=3 << 20):
        until(lambda: "disk is nearly full" in " ".join(client.read_job(job.id).job.notes), "the job to be paused")
        client.write_job(job.id, "\n")
        assert client.read_job(job.id, wait=1).job.status == "running"
    assert "lost" not in last_words_about(client, job)
    assert client.read_file("later").size == 16 << 20


def test_a_paused_job_can_be_stopped_and_is_swept_after_a_crash(cramped):
    host, client = cramped
    first, second = (client.start_job("read -t 60") for _ in range(2))
    with full(host, but=3 << 20):
        until(lambda: "disk is nearly full" in " ".join(client.read_job(second.id).job.notes), "the jobs to be paused")
        assert client.stop_job(first.id).status == "cancelled"
        processes = descendants_of(host.launcher())
        host.kill()
    host.start()
    assert not any(map(is_running, processes)) and kept(client)


@pytest.mark.parametrize(
    ("disk", "writers", "writer"),
    [
        ("700M", 8, "head -c 8M /dev/zero | tr '\\0' $n >f$i"),
        pytest.param("3G", 24, "head -c 8M /dev/zero | tr '\\0' $n >f$i", marks=pytest.mark.long),
        pytest.param("3G", 6, """python3 -c "open('f$i', 'w').write('$n' * (400 << 20))\"""", marks=pytest.mark.long),
    ],
    ids=["few", "many", "in huge writes"],
)
def test_many_writers_fill_a_small_disk_at_once_and_no_acknowledged_write_is_lost(tmp_path, disk, writers, writer):
    """Each could fill the disk alone. None syncs, and each file counts once its name is printed."""
    with on_a_small_disk(tmp_path, disk, "", 'disk_reserve = "16MiB"') as host, Blocking(host) as client:
        script = f"read -t 200; n=${{HOME: -1}}; for i in $(seq 200); do {writer} || break; echo f$i; done"
        jobs = {f"u{n}": client.start_job(script, user=f"u{n}") for n in range(writers)}
        for user, job in jobs.items():
            client.write_job(job.id, "\n", user=user)
        spare = []

        def has_come_to_rest():
            spare.append(os.statvfs(host.filler.parent).f_bavail * 4096)
            return spare[-1] < 300 << 20 and len(spare) > 150 and spare[-1] == spare[-150]

        until(has_come_to_rest, "the disk to fill", 250)
        written = {user: client.read_job(job.id, user=user).data.decode().split() for user, job in jobs.items()}
        for user in jobs:
            client.stop_session(user=user)
        assert min(spare) > 8 << 20 and "write errors" not in host.log.read_text()
        assert sum(map(len, written.values())) >= 3
        for user, names in written.items():
            for name in names:
                size = client.read_file(name, user=user, length=0).size
                ends = (client.read_file(name, user=user, offset=at, length=4096).data for at in (0, size - 4096))
                assert size >= 8 << 20 and set(b"".join(ends)) == {ord(user[-1])}


HUGE_WRITE = """
import mmap, os
fd = os.open("huge", os.O_WRONLY | os.O_CREAT)
os.posix_fallocate(fd, 0, 1800 << 20)
os.write(fd, mmap.mmap(-1, 1800 << 20, mmap.MAP_PRIVATE, mmap.PROT_READ))
"""


def test_one_write_that_no_pause_can_stop_ends_its_own_jail_and_no_other(tmp_path):
    with on_a_small_disk(tmp_path, "800M", bounds='disk_reserve = "256MiB"') as host, Blocking(host) as client:
        client.run("x=1", "bash", context="c")
        result = client.run(HUGE_WRITE, "python", timeout=60)
        assert result.status == "cancelled" and "large write" in " ".join(result.notes)
        assert [job.status for job in client.session().jobs] == ["running"]
        client.stop_session()
        assert os.statvfs(host.filler.parent).f_bavail and "write errors" not in host.log.read_text()


def test_an_accounts_import_leaves_room_for_others_to_write(cramped):
    host, _ = cramped
    with refused("host_disk_full", "64 MiB"):
        ask(host, ImportWorkspace(user="new"), uid=64101, upload=tar_of(("f", b"x")))


def last_words_about(client, job):
    try:
        while job.status == "running":
            job = client.read_job(job.id, offset=job.end, wait=10).job
    except JaildError as error:
        return error.message
    return " ".join(job.notes)


def test_a_disk_that_fills_under_a_call_is_reported_and_repaired(cramped):
    host, client = cramped
    with ExitStack() as filled:

        async def go_on_once_full():
            await started.wait()
            filled.enter_context(full(host))
            yield b"\n"

        async def on_output(*_):
            started.set()

        started = trio.Event()
        result = client.run(WRITER, stdin=go_on_once_full(), on_output=on_output)
        assert "changes may be lost" in " ".join(result.notes)
        client.stop_session()
    assert kept(client)
    assert client.run("rm -f lost; echo new > new; sync new; cat new").stdout.text == "new\n"


def test_a_disk_that_fills_under_a_job_is_reported_and_repaired(cramped):
    host, client = cramped
    job = client.start_job(WRITER)
    assert client.read_job(job.id, wait=30).data == b"written\n"
    with full(host):
        client.write_job(job.id, "\n")
        until(lambda: "job" not in [jail.kind for jail in client.jails()], "the job to end unwatched")
        assert "changes may be lost" in last_words_about(client, job)
        client.stop_session()
    assert kept(client)
    after = client.run("rm -f lost; echo new > new; sync new; cat new")
    assert after.stdout.text == "new\n" and "was repaired" in " ".join(after.notes)


def test_a_supervisor_killed_on_a_full_disk_comes_back_with_every_write(cramped):
    host, client = cramped
    with full(host):
        host.kill()
        until(lambda: not host.loop_devices(), "the image to be let go")
        host.start()
        assert refusal(client.write_file, "new", "text", user="newcomer") == "host_disk_full"
    assert kept(client)


def test_the_audit_log_keeps_what_ran_while_the_disk_was_full(cramped):
    host, client = cramped
    log = host.filler.parent / "audit/audit.jsonl"
    with full(host):
        for _ in range(30):
            client.run("sleep 0.02", scratch=True)
    client.run("true", scratch=True)
    until(lambda: log.exists() and log.read_text().count('"eval"') == 31, "every call to be in the log", 10)


def test_a_sandbox_is_refused_on_a_full_disk_and_told_of_lost_writes(cramped):
    host, _ = cramped

    def connect():
        with client.connect_sandbox(sandbox.name, sandbox.key) as (info, _):
            return info

    with SyncClient(host.socket) as client:
        sandbox = client.create_sandbox(600)
        client.run("sync -f .", workspace=sandbox.name)
        with full(host, but=2 << 20):
            until(lambda: refusal(connect) == "host_disk_full", "the pause")
        assert connect().boot == sandbox.boot
        job = client.start_job(WRITER, workspace=sandbox.name)
        assert client.read_job(job.id, wait=30).data == b"written\n"
        with full(host):
            client.write_job(job.id, "\n")
            until(lambda: "job" not in [jail.kind for jail in client.jails()], "the job to end")
        with refused("host_disk_full", "changes may be lost"):
            connect()
        assert connect().boot != sandbox.boot
