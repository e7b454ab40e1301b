"""Snapshots, rollbacks and forks, as their user and the operator see them."""

import fcntl
import io
import json
import os
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from jaild.errors import JaildError
from jaild.protocol import files
from jaild.protocol import operations as op
from tests.security.harness import Blocking, refusal, uid_of
from tests.supervisor.helpers import ask, fails, leftovers, pieces, refused, succeeds, tar_of
from tests.supervisor.owner import Owner
from tests.support import Host, until

POLICY = '[limits]\nworkspace = "32MiB"\nsnapshots = 3\nworkspaces = 2\njobs = 3\ncalls = 2\n'
# At any one instant, `a` is as far as `b` or one line further.
WRITER = "echo ready; for n in $(seq 1000000); do echo $n >>a; echo $n >>b; sleep 0.001; done"
# Its second open waits for its own lease, which the kernel takes away after 45 s, and counts as a write all the while.
LEASER = """touch f; exec python3 -c '
import fcntl, os, signal
signal.signal(signal.SIGIO, signal.SIG_IGN)
fcntl.fcntl(held := os.open("f", os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK)
if os.fork():
    while fcntl.fcntl(held, fcntl.F_GETLEASE) != fcntl.F_UNLCK: pass
    os.write(1, b"waiting")
    input()
    fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_UNLCK)  # fails if the kernel has taken it away
    os.wait()
else:
    open("f", "w")'"""


@pytest.fixture(scope="module")
def limited():
    with Host(POLICY) as running:
        yield running


@pytest.fixture
def owner(limited):
    before = images(limited)
    yield (made := Owner(limited))
    with suppress(JaildError):
        made.ask(op.PurgeUser)
    assert images(limited) == before and not leftovers(limited)


def images(host):
    return set(host.state.glob("workspaces/*.img"))


def jails(owner):
    return [jail for jail in ask(owner.host, op.ListJails())[0] if jail["user"] == owner.user]


def test_a_rollback_keeps_the_present_and_can_itself_be_undone(owner):
    owner.sh("echo good >f; mkdir d; ln -s $PWD/f d/link")
    assert owner.snapshot() == "snapshot-1"
    owner.sh("echo bad >f; rm -r d; touch new")
    for _ in range(2):
        assert owner.restore("snapshot-1") == "main"
        assert owner.sh("cat d/link; ls; echo spoiled >f") == "good\nd\nf\n"
    owner.sh("echo last >f")
    for expected in ("spoiled\n", "last\n"):
        owner.restore("before-restore")
        assert owner.sh("cat f") == expected
    assert owner.snapshots() == ["snapshot-1", "before-restore"]


def test_a_rollback_ends_only_its_own_workspaces_jobs_and_contexts_and_says_why(owner):
    owner.fork("side")
    ended, spared = owner.job("echo kept; read -t 60"), owner.job("read -t 60", "side")
    owner.sh("x=1", context="c")
    owner.restore("side")
    owner.ask(op.DeleteSnapshot, name="before-restore")  # the image that the workspace began with
    page = owner.read_job(ended)
    assert (page.data, page.job.status) == (b"kept\n", "cancelled") and "rolled back" in page.job.notes[0]
    fresh = owner.run("echo $x", context="c")
    assert fresh.stdout.text == "\n" and "rolled back" in fresh.notes[0]
    assert owner.read_job(spared).job.status == "running"


def test_a_fork_has_the_same_path_and_files_but_a_uid_of_its_own(owner):
    look = "pwd; cat link private/f; stat -c '%u %g %a' . private private/f"
    owner.sh("mkdir -m700 private; echo main >private/f; chmod 600 private/f; ln -s $PWD/private/f link")
    owner.fork("one")
    assert owner.sh(look, "one") == owner.sh(look)
    changes = owner.run("echo one >link; mkdir made; mv made moved; touch moved/x", "one").changes
    assert b"private/f" in changes and b"moved/x" in changes
    owner.ask(op.WriteFiles, workspace="one", request=files.WriteFile("private/tool", b"tool\n"))
    owner.restore(owner.snapshot("second", "one"), into="two")
    assert owner.sh("cat link private/tool; echo two >link; find . ! -user $(id -u)", "two") == "one\ntool\n"
    assert [owner.sh("cat link", name) for name in ("main", "one", "two")] == ["main\n", "one\n", "two\n"]
    uids = {jail["workspace"]: uid_of(jail["pid"]) for jail in jails(owner) if jail["kind"] == "worker"}
    assert uids.keys() == {"main", "one", "two"} and len(set(uids.values())) == 3


def test_any_workspace_can_be_rolled_back_to_any_snapshot(owner):
    owner.fork("side")
    owner.ask(op.ImportWorkspace, tar_of(("f", b"imported\n")), workspace="side")  # stored under the fork's uid
    owner.restore(owner.snapshot("winner", "side"))
    assert owner.sh("echo more >>f; cat f") == "imported\nmore\n"
    assert owner.restore("before-restore", workspace="side") == "side"
    assert owner.sh("ls", "side") == ""
    owner.ask(op.DeleteWorkspace, name="side")
    owner.restore("before-restore", into="back")
    assert owner.sh("cat f", "back") == "imported\n"


def test_a_snapshot_is_of_one_instant_and_its_jobs_go_on(owner):
    job = owner.job(WRITER)
    until(lambda: owner.run("test -s b").status == "ok")
    owner.fork("still")
    a, b = map(int, owner.sh("wc -l <a; wc -l <b", "still").split())
    assert b > 0 and a - b in (0, 1)
    until(lambda: int(owner.sh("wc -l <b")) > a, "the job to go on")
    assert owner.read_job(job).job.status == "running"


def test_a_guest_that_keeps_a_write_waiting_holds_up_no_copy(owner):
    job = owner.job(LEASER)
    assert owner.read_job(job, wait=30).data == b"waiting"
    owner.snapshot()
    owner.ask(op.WriteJob, job_id=job, data=b"\n")
    until(lambda: owner.read_job(job).job.status != "running")
    assert owner.read_job(job).job.status == "ok"


@pytest.mark.long
def test_a_user_with_many_forks_makes_room_among_their_own_sessions():
    with Host(POLICY, "[host]\nsessions = 3") as host:
        neighbour, forker = Owner(host), Owner(host)
        neighbour.sh("x=kept", context="c")
        for name in ("main", forker.fork("one"), forker.fork("two")):
            forker.sh("x=1", name, context="c")
        assert neighbour.sh("echo $x", context="c") == "kept\n"


def test_one_past_a_limit_is_refused_and_nothing_is_dropped(owner):
    with ThreadPoolExecutor(5) as pool:
        codes = list(pool.map(lambda _: refusal(owner.snapshot), range(5)))
        assert codes.count(None) == 3 and set(codes) == {None, "not_allowed"}
        codes = list(pool.map(lambda name: refusal(owner.restore, "snapshot-1", into=name), "abcd"))
        assert codes.count(None) == 2 and set(codes) == {None, "not_allowed"}
    owner.restore("snapshot-2")
    assert owner.snapshots() == ["snapshot-1", "snapshot-2", "snapshot-3", "before-restore"]
    with refused("not_allowed", "delete_snapshot: snapshot-1, snapshot-2, snapshot-3."):
        owner.snapshot()
    owner.ask(op.DeleteSnapshot, name="snapshot-1")
    assert owner.snapshot() == "snapshot-4"


def test_a_bad_taken_or_unknown_name_is_refused_and_changes_nothing(owner):
    with refused("not_found", "Use one of main,"):
        owner.sh("true", "side")
    assert owner.workspaces() == ["main"]
    owner.fork("side")
    for name in ("", "a/b", "x" * 65, "é", "a\n", "a b"):
        assert refusal(owner.snapshot, name) == refusal(owner.restore, "side", into=name) == "invalid_argument"
        assert refusal(owner.restore, "side", workspace=name) == refusal(owner.restore, name) == "not_found"
    assert refusal(owner.snapshot, "before-restore") == "invalid_argument"
    assert refusal(owner.ask, op.DeleteWorkspace, name="main") == "invalid_argument"
    assert refusal(owner.run, "true", "side", scratch=True) == "invalid_argument"
    assert refusal(owner.snapshot, "side") == "conflict"
    assert {refusal(owner.restore, "side", into=name) for name in ("main", "side")} == {"conflict"}
    for kind, fields in {
        op.Run: {"code": b""},
        op.ReadFiles: {"request": files.ReadFile("f")},
        op.GetSession: {"start": False},
        op.StopSession: {},
        op.ReadJob: {"job_id": "job-0"},
        op.ConnectPort: {"port": 8000},
        op.CreateSnapshot: {},
        op.ExportWorkspace: {},
        op.ResizeWorkspace: {"size": 64 << 20},
    }.items():
        with refused("not_found", "main, side"):
            owner.ask(kind, workspace="Side", **fields)
    assert (owner.snapshots(), owner.workspaces()) == (["side"], ["main", "side"])
    owner.fork("..")
    assert owner.sh("echo only a name", "..") == "only a name\n"


def test_another_user_reaches_no_snapshot_or_fork(owner):
    owner.fork("mine")
    other = Owner(owner.host)
    assert refusal(other.restore, "mine", into="stolen") == refusal(other.sh, "true", "mine") == "not_found"
    assert {refusal(other.ask, kind, name="mine") for kind in (op.DeleteSnapshot, op.DeleteWorkspace)} == {"not_found"}
    assert (other.snapshots(), other.workspaces()) == ([], ["main"])


def test_workspaces_have_their_own_jobs_ports_and_output_and_share_the_users_limit(owner):
    owner.fork("side")
    first, second = (owner.job("read -t 60", name, ports=(8000,)) for name in ("main", "side"))
    owner.sh("x=1", "side", context="c")
    with refused("busy", f"{second} in side"):
        owner.sh("echo $x", context="c")
    assert [job.id for job in owner.info().jobs] == [first]
    with refused("not_found", "in the workspace main"):
        owner.read_job(second, workspace="main")
    saved = owner.run("seq 20000", "side").stdout.file
    assert owner.sh(f"wc -l <{saved}", "side") == "20000\n" and owner.run(f"cat {saved}").status == "error"
    assert owner.ask(op.StopSession, session_id=owner.info("side").id)["stopped"]
    assert [owner.read_job(job).job.status for job in (first, second)] == ["running", "cancelled"]


def test_deleting_a_workspace_ends_its_work_and_keeps_its_snapshots(owner):
    owner.fork("side")
    job = owner.job("read -t 60", "side")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(owner.run, "touch begun; sleep 60", "side")
        until(lambda: owner.run("test -e begun", "side").status == "ok")
        owner.snapshot("kept", "side")
        owner.ask(op.DeleteWorkspace, name="side")
        assert call.result().status == "cancelled" and "deleted" in call.result().notes[0]
    assert refusal(owner.read_job, job) == refusal(owner.sh, "true", "side") == "not_found"
    owner.restore("kept", into="side")
    assert owner.sh("ls", "side") == "begun\n"


def test_a_call_that_meets_a_rollback_runs_wholly_before_or_after_it_or_says_that_it_did_not(owner):
    def outcomes():
        found = set()
        while not done:
            found.add(owner.run("echo x >>log").status)
        return found

    owner.snapshot("empty")
    done = False
    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(outcomes) for _ in range(4)]
        try:
            for _ in range(5):
                owner.restore("empty")
        finally:
            done = True
    assert set().union(*(each.result() for each in callers)) <= {"ok", "cancelled"}
    owner.restore("empty")
    assert owner.sh("ls") == ""


@pytest.mark.long
def test_a_restore_keeps_the_quota_that_the_operator_set(owner):
    owner.sh("echo small >f")
    owner.snapshot("small")
    owner.sh("head -c 20M /dev/urandom >big")
    owner.snapshot("big")
    owner.ask(op.ResizeWorkspace, size=64 << 20)
    owner.restore("small")
    owner.restore("big", into="side")
    assert owner.sh("head -c 40M /dev/zero >zeros; cat f") == "small\n"
    assert owner.ask(op.ResizeWorkspace, workspace="side", size=48 << 20)["name"] == "side"
    assert owner.sh("head -c 20M /dev/zero >zeros; wc -c <big", "side") == f"{20 << 20}\n"
    owner.sh("rm zeros; echo now >f")
    owner.ask(op.ResizeWorkspace, size=16 << 20)
    with refused("workspace_full", "do not fit the 16 MiB quota"):
        owner.restore("big")
    assert owner.sh("cat f") == "now\n"


def test_a_damaged_workspace_can_be_rolled_back(owner):
    before = images(owner.host)
    owner.sh("echo whole >f")
    (image,) = images(owner.host) - before
    owner.snapshot("whole")
    owner.ask(op.StopSession)
    until(lambda: not owner.host.loop_devices(), "the image to be let go")
    with image.open("r+b") as file:
        file.write(bytes(8192))
    assert refusal(owner.sh, "true") == refusal(owner.snapshot) == "sandbox_error"
    owner.restore("whole")
    assert owner.sh("cat f") == "whole\n"


def test_the_operators_commands_know_of_forks_and_snapshots(owner):
    owner.fork("side")
    owner.sh("echo side >f", "side")
    job = owner.job("read -t 60", "side")
    with Blocking(owner.host) as root:
        rows = [(each.name, each.snapshots) for each in root.workspaces() if each.user == owner.user]
        assert rows == [("main", 1), ("side", 0)]
        assert [jail.workspace for jail in root.jails() if jail.id == job] == ["side"]
        assert 'jaild_snapshots{tenant="jaild-mcp"} 1.0' in root.metrics()
        root.disable_user(owner.user)
        assert not jails(owner)
        archive = ask(owner.host, op.ExportWorkspace(user=owner.user, workspace="side"))[1]
        with tarfile.open(fileobj=io.BytesIO(archive)) as exported:
            assert exported.extractfile("f").read() == b"side\n"
        root.enable_user(owner.user)
        owner.ask(op.DeleteWorkspace, name="side")
        owner.ask(op.DeleteSnapshot, name="side")
        entries = [[each.get(key) for key in ("event", "workspace", "name")] for each in root.audit(user=owner.user)]
    assert entries[:3] == [["snapshot_create", None, "side"], ["snapshot_restore", None, "side"], ["run", "side", None]]
    assert entries[-2:] == [["workspace_delete", "side", None], ["snapshot_delete", None, "side"]]


@pytest.mark.long
def test_a_backup_holds_forks_and_snapshots_and_a_garbled_list_of_them_is_refused(owner, tmp_path):
    owner.sh("echo old >f")
    owner.fork("side")
    owner.sh("echo side >f", "side")
    owner.sh("echo new >f")
    owner.restore("side")
    assert "2 workspaces, 2 snapshots" in succeeds(owner.host.cli("backup", tmp_path / "backup"))
    manifest = tmp_path / "backup/manifest.json"
    whole = manifest.read_text()
    with Host(POLICY) as host:
        for position, change in ((1, {"name": "main"}), (1, {"user": "stray"}), (2, {"snapshot": "side"})):
            garbled = json.loads(whole)
            garbled["index"]["workspaces"][position] |= change
            manifest.write_text(json.dumps(garbled))
            fails(host.cli("restore", tmp_path / "backup"), "damaged")
        manifest.write_text(whole)
        for flags in ([], ["--replace"]):
            succeeds(host.cli("restore", tmp_path / "backup", *flags))
        twin = Owner(host, owner.user)
        assert len(images(host)) == 4 and twin.info().snapshots == owner.info().snapshots
        twin.restore("before-restore", into="again")
        assert [twin.sh("cat f; touch g", name) for name in twin.workspaces()] == ["old\n", "side\n", "new\n"]


def test_what_is_deleted_during_a_backup_is_left_out_of_it(owner):
    async def write(data):
        packed.extend(data)

    packed = bytearray()
    owner.fork("gone")
    with Blocking(owner.host) as root:
        catalog = root.back_up_index()
        owner.ask(op.DeleteWorkspace, name="gone")
        owner.ask(op.DeleteSnapshot, name="gone")
        owner.fork("gone")
        for saved in catalog.workspaces:
            root.back_up_image(saved, write)
        root.restore(catalog, pieces(bytes(packed)), replace=True)
    assert (owner.snapshots(), owner.workspaces()) == ([], ["main"])


@contextmanager
def stalled(host, pool, request):
    """A neighbour's request, which holds whatever it has taken until the block ends, as its image is locked."""

    def is_waiting():
        with suppress(OSError):
            return any(os.readlink(fd) == str(image) for fd in Path(f"/proc/{host.process.pid}/fd").iterdir())

    before, neighbour = images(host), Owner(host)
    neighbour.sh("true")
    (image,) = images(host) - before
    neighbour.ask(op.StopSession)
    with image.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        answer = pool.submit(request, neighbour)
        until(is_waiting, "the request to wait for the image")
        yield
    answer.result()


def backed_up(host):
    """Returns what restores it."""

    async def write(data):
        packed.extend(data)

    def restore():
        with Blocking(host) as root:
            root.restore(catalog, pieces(bytes(packed)), replace=True)

    packed = bytearray()
    with Blocking(host) as root:
        catalog = root.back_up_index()
        for saved in catalog.workspaces:
            root.back_up_image(saved, write)
    return restore


@pytest.mark.long
@pytest.mark.parametrize("into", [None, "side"])
def test_a_copy_that_waits_while_its_user_is_purged_says_so(into):
    def back_up(neighbour):
        with Blocking(host) as root:
            (uid,) = (each.uid for each in root.back_up_index().workspaces if each.user == neighbour.user)
        neighbour.ask(op.BackUpImage, uid=uid)

    with Host(POLICY) as host, ThreadPoolExecutor() as pool:
        (owner := Owner(host)).snapshot("kept")
        with stalled(host, pool, back_up):
            copy = pool.submit(refusal, owner.restore, "kept", into=into)
            owner.sh("true")
            owner.ask(op.PurgeUser)
        assert copy.result() in ("conflict", "not_found") and not leftovers(host)


@pytest.mark.long
def test_a_snapshot_that_waits_for_a_backups_restore_sees_the_names_that_it_brought():
    with Host(POLICY) as host, ThreadPoolExecutor() as pool:
        (owner := Owner(host)).snapshot("kept")
        restore = backed_up(host)
        owner.ask(op.DeleteSnapshot, name="kept")
        owner.job("read -t 60")
        with stalled(host, pool, lambda neighbour: neighbour.ask(op.ResizeWorkspace, size=64 << 20)):
            restored = pool.submit(restore)
            until(lambda: not jails(owner), "the restore to stop the session")
            snapshot = pool.submit(refusal, owner.snapshot, "kept")
            jails(owner)
        restored.result()
        assert snapshot.result() == "conflict" and owner.snapshots() == ["kept"]
