import contextlib
import fcntl
import itertools
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import trio

from jaild.linux import syscalls as linux
from jaild.supervisor.storage import guard as freeze_guard
from tests.supervisor.helpers import SMALL, fails, leftovers, refused, sh, succeeds
from tests.support import JAILD, Host, children_of, is_running, new_user, until

# Two files that are always changed in the same order, and a database that is always in mid-transaction.
WRITER = """exec python3 -c "
import os, sqlite3
db = sqlite3.connect('bank.db'); db.execute('pragma synchronous = off')
db.executescript('create table t (n, pad); insert into t values (0, zeroblob(99999)), (0, zeroblob(99999))')
for n in range(1, 10**9):
    for name in 'az':
        with open(name + '.tmp', 'w') as file: file.write(str(n))
        os.rename(name + '.tmp', name)
    with db: db.execute('update t set n = n + (rowid * 2 - 3), pad = randomblob(99999)')
    if n == 1: print('writing', flush=True)
"
"""
CONSISTENT = """python3 -c "
import sqlite3
db = sqlite3.connect('bank.db')
print(*db.execute('pragma integrity_check').fetchone(), *db.execute('select sum(n) from t').fetchone())
print(int(open('a').read()) - int(open('z').read()) in (0, 1))"
"""


async def in_thread(function, *arguments):
    return await trio.to_thread.run_sync(function, *arguments)


async def start_writer(client, user):
    job = await client.start_job(WRITER, user=user, timeout=100)
    assert (await client.read_job(job.id, user=user, wait=30)).data.startswith(b"writing")
    return job


@pytest.fixture(scope="module")
def source():
    with Host(SMALL) as running:
        yield running


@pytest.fixture(scope="module")
def target():
    with Host(SMALL) as running:
        yield running


@pytest.fixture(scope="module")
def backup(source, tmp_path_factory):
    succeeds(source.cli("run", "--user", "saved", "-l", "sh", "-c", "seq 99999 > data"))
    succeeds(source.cli("backup", folder := tmp_path_factory.mktemp("backup")))
    return folder


async def test_a_backup_taken_during_writes_restores_every_acknowledged_write_and_the_tokens(source, tmp_path):
    acknowledged = []

    async def keep_writing(client):
        for number in itertools.count():
            await client.write_file(f"files/{number}", f"{number}\n" * 500, user="busy")
            acknowledged.append(number)

    async with source.client() as client:
        await sh(client.with_tenant("other"), "idle", "echo resting > file")
        await client.with_tenant("other").stop_session(user="idle")
        await client.run("true", user="fileless", scratch=True)
        await client.disable_user("gone")
        token, revoked = await client.create_token("busy"), await client.create_token(None)
        await client.revoke_token(revoked)
        job = await start_writer(client, "busy")
        await sh(client, "busy", "echo unsynced > by-a-run")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(keep_writing, client)
            while len(acknowledged) < 10:
                await trio.sleep(0.01)
            before = list(acknowledged)
            succeeds(await in_thread(source.cli, "backup", tmp_path / "backup"))
            nursery.cancel_scope.cancel()
        assert len(acknowledged) > len(before)
        assert (await client.read_job(job.id, user="busy")).job.status == "running"
        await client.stop_session(user="busy")
    assert not leftovers(source)

    with Host(SMALL) as empty:
        succeeds(empty.cli("restore", tmp_path / "backup"))
        async with empty.client() as client:
            user = client.with_token(token)
            for number in before:
                assert (await user.read_file(f"files/{number}")).data == f"{number}\n".encode() * 500
            assert await sh(user, None, f"cat by-a-run; echo more >> a.log; {CONSISTENT}") == "unsynced\nok 0\nTrue\n"
            assert await sh(client.with_tenant("other"), "idle", "cat file") == "resting\n"
            assert await sh(client, "fileless", "ls -A") == await sh(client, "newcomer", "ls -A") == ""
            with refused("unauthenticated"):
                await client.with_token(revoked).identify()
            with refused("not_allowed", "disabled"):
                await client.run("true", user="gone")
        empty.stop()
        images = list(empty.state.glob("workspaces/*.img"))
        assert len(images) >= 2
        for image in images:
            subprocess.run(["/sbin/e2fsck", "-fn", image], check=True, capture_output=True)


async def test_restore_replaces_a_service_in_use_only_when_told_to(target, backup):
    async with target.client() as client:
        token = await client.create_token("present")
        await start_writer(client, "present")
        fails(target.cli("restore", backup), "--replace")
        assert [job.status for job in (await client.with_token(token).session()).jobs] == ["running"]
        succeeds(target.cli("restore", backup, "--replace"))
        listed = await client.workspaces()
        assert "present" not in [each.user for each in listed]
        assert len(list(target.state.glob("workspaces/*"))) == sum(each.host_bytes > 0 for each in listed)
        assert await sh(client, "saved", "tail -1 data") == "99999\n"
        with refused("unauthenticated"):
            await client.with_token(token).identify()


async def test_restore_spares_the_snapshots_of_a_service_that_has_nothing_else(backup):
    with Host(SMALL) as host:
        async with host.client() as client:
            sandbox = await client.create_sandbox(60, user="al")
            await client.create_snapshot("kept", user="al", workspace=sandbox.name)
            await client.delete_workspace(sandbox.name, user="al")
            assert not any(each.host_bytes for each in await client.workspaces())
            fails(host.cli("restore", backup), "--replace")
            assert [each.snapshots for each in await client.workspaces()] == [1]


@pytest.mark.long
@pytest.mark.parametrize("command", ["restore", "purge"])
def test_an_old_image_that_is_still_held_does_not_hide_what_was_done(backup, command):
    with Host(SMALL) as host:
        succeeds(host.cli("run", "--user", "old", "-l", "sh", "-c", "true"))
        host.stop()
        host.start()
        (image,) = host.state.glob("workspaces/*.img")
        with image.open() as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            if command == "restore":
                succeeds(host.cli("restore", backup, "--replace"))
            else:
                fails(host.cli("user", "purge", "old"), "is purged, but")
        host.stop()
        host.log.write_text("")  # the deletion's traceback
        host.start()
        assert '"old"' not in succeeds(host.cli("workspace", "list", "--json"))
        assert not image.exists()


def test_an_index_that_does_not_fit_one_message_is_restored_and_its_backup_is_refused_by_name(backup, tmp_path):
    def add_users(manifest):
        listed, first = manifest["index"]["workspaces"], 0x7000_0000
        uids = set(range(first, first + 70_000)) - {each["uid"] for each in listed}
        listed += [{"tenant": "t" * 128, "user": f"{uid:0128}", "uid": uid, "created": 1} for uid in uids]

    _edit(large := shutil.copytree(backup, tmp_path / "large"), add_users)
    with Host(SMALL) as host:
        assert int(succeeds(host.cli("restore", large)).split()[1]) >= 70_000
        assert succeeds(host.cli("run", "--user", "saved", "-l", "sh", "-c", "tail -1 data")) == "99999\n"
        fails(host.cli("restore", large), "--replace")
        fails(host.cli("backup", tmp_path / "again"), "over the 20 MiB limit")


def _last_image(folder):
    return max(folder.glob("*.packed"), key=lambda path: int(path.stem.split("-")[1]))


def _flip_a_bit(folder):
    data = bytearray(_last_image(folder).read_bytes())
    data[-1] ^= 1
    _last_image(folder).write_bytes(data)


def _edit(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


DAMAGE = {
    "did not finish": lambda folder: (folder / "manifest.json").unlink(),
    "manifest.json is damaged": lambda folder: os.truncate(folder / "manifest.json", 100),
    "wrong length": lambda folder: os.truncate(_last_image(folder), 100),
    "checksum": _flip_a_bit,
    "Upgrade jaild": lambda folder: _edit(folder, lambda manifest: manifest.update(format=99)),
    "uid_range": lambda folder: _edit(folder, lambda manifest: manifest["index"]["workspaces"][0].update(uid=0)),
}


@pytest.mark.parametrize("words", DAMAGE)
async def test_a_failed_restore_leaves_the_old_data_whole(target, backup, tmp_path, words):
    DAMAGE[words](damaged := shutil.copytree(backup, tmp_path / "backup"))
    async with target.client() as client:
        await client.write_file("data", words, user="saved")
        files = set(target.state.glob("workspaces/*"))
        fails(target.cli("restore", damaged, "--replace"), words)
        assert await sh(client, "saved", "cat data") == words
    assert set(target.state.glob("workspaces/*")) == files


async def test_a_crash_in_mid_restore_leaves_the_old_data_and_no_stray_image(target, backup):
    async with target.client() as client:
        await client.write_file("data", "old", user="saved")
        catalog, packed = await client.back_up_index(), []

        async def keep(data):
            packed.append(data)

        async def crashing():
            for data in packed:
                yield data
            await in_thread(until, lambda: set(target.state.glob("workspaces/*.img")) > files)
            target.kill()

        await client.back_up_image(next(each for each in catalog.workspaces if each.user == "saved"), keep)
        await client.write_file("data", "newer", user="saved")
        files = set(target.state.glob("workspaces/*"))
        with refused("sandbox_error"):
            await client.restore(catalog, crashing(), replace=True)
        target.start()
        assert await sh(client, "saved", "cat data") == "newer"
    assert set(target.state.glob("workspaces/*")) == files


def test_restore_fills_a_state_directory_that_has_no_supervisor(target, backup):
    fails(target.cli("restore", backup, "--state-dir", target.state, "--socket", target.socket), "not both")
    fresh = Host(SMALL)
    succeeds(fresh.cli("restore", backup, "--state-dir", fresh.state, "--config", fresh.config))
    with fresh:
        assert succeeds(fresh.cli("run", "--user", "saved", "-l", "sh", "-c", "tail -1 data")) == "99999\n"
        fresh.stop()
        (fresh.state / "index.sqlite").unlink()
        fails(fresh.cli("serve", "--state-dir", fresh.state, "--socket", fresh.socket), "whose workspaces")


def test_a_backup_never_goes_into_a_folder_that_holds_something(source, backup):
    manifest = (backup / "manifest.json").read_bytes()
    fails(source.cli("backup", backup), "not empty")
    assert (backup / "manifest.json").read_bytes() == manifest


async def test_a_damaged_workspace_does_not_stop_the_backup_of_the_rest(target, tmp_path):
    async with target.client() as client:
        images = set(target.state.glob("workspaces/*.img"))
        await client.write_file("file", "", user="damaged")
        await client.stop_session(user="damaged")
        (image,) = set(target.state.glob("workspaces/*.img")) - images
        with image.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(bytes(1 << 20))
        with refused("sandbox_error", "damaged"):
            await client.session(user="damaged")
        succeeds(target.cli("backup", tmp_path / "backup"))
        await client.purge_user("damaged")


@pytest.mark.long
async def test_an_idle_workspace_is_backed_up_even_when_the_disk_has_no_room_for_a_copy(source, backup, tmp_path):
    config = source.config.read_text()
    source.stop()
    source.config.write_text(config + '[host]\ndisk_reserve = "900TiB"\n')
    source.start()
    try:
        succeeds(source.cli("backup", tmp_path / "backup"))
        fails(source.cli("workspace", "resize", "saved", "1GiB"), "Free disk space")
    finally:
        source.stop()
        source.config.write_text(config)
        source.start()
    assert _last_image(tmp_path / "backup").stat().st_size


def _catch_frozen(host, folder):
    """Start backups until the supervisor has been stopped with a workspace frozen. Returns the guard and the client."""
    for attempt in range(20):
        client = subprocess.Popen(
            [*JAILD, "backup", "--socket", host.socket, folder / str(attempt)], stderr=subprocess.DEVNULL
        )
        while client.poll() is None:
            if any(host.state.glob("workspaces/*.new")):
                host.process.send_signal(signal.SIGSTOP)
                for pid in children_of(host.process.pid):
                    if freeze_guard.__name__.encode() in Path(f"/proc/{pid}/cmdline").read_bytes() and _is_frozen(pid):
                        return pid, client
                host.process.send_signal(signal.SIGCONT)
                client.wait()
    raise AssertionError("no freeze was caught")


def _is_frozen(guard):
    """The guard's one directory is the workspace. Freezing what is frozen fails."""
    with contextlib.ExitStack() as stack, contextlib.suppress(FileNotFoundError):
        for path in filter(Path.is_dir, Path(f"/proc/{guard}/fd").iterdir()):
            stack.callback(os.close, fd := os.open(path, os.O_RDONLY))
            try:
                linux.freeze(fd)
            except OSError:
                return True
            linux.thaw(fd)
    return False


@pytest.fixture(scope="module")
def doomed():
    with Host('[limits]\nworkspace = "256MiB"\n') as running:
        yield running


@pytest.mark.parametrize(
    "victims",
    ["the supervisor", "both", *(pytest.param(each, marks=pytest.mark.long) for each in ("the guard", "the client"))],
)
async def test_a_crash_in_mid_backup_leaves_nothing_frozen_and_no_backup(doomed, tmp_path, victims):
    user = new_user()
    async with doomed.client() as client:
        await sh(client, user, "head -c 100M /dev/zero > ballast")
        job = await start_writer(client, user)
        (writer,) = (jail.pid for jail in await client.jails() if jail.id == job.id)
        guard, backing_up = _catch_frozen(doomed, tmp_path)
        if victims in ("the guard", "both"):
            os.kill(guard, signal.SIGKILL)
        if victims == "the client":
            backing_up.kill()
        if victims in ("the supervisor", "both"):
            doomed.kill()
            if victims == "the supervisor":
                until(lambda: not is_running(writer) and not doomed.loop_devices(), "the thaw")
            doomed.start()
        else:
            doomed.process.send_signal(signal.SIGCONT)
        assert backing_up.wait() and not (backing_up.args[-1] / "manifest.json").exists()
        await client.write_file("after", "after", user=user)
        await client.stop_session(user=user)
        assert await sh(client, user, CONSISTENT) == "ok 0\nTrue\n"
        until(lambda: not leftovers(doomed), "the draft and the marker to go")
        await client.purge_user(user)
