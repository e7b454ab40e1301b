"""The kinds of fault that other sandboxes have had. Whatever a link leads to is a file that the test made."""

import errno
import io
import os
import pty
import select
import socket
import sqlite3
import subprocess
import tarfile
import termios
import tty
from contextlib import closing
from pathlib import Path

import pytest

from jaild.errors import JaildError
from jaild.guest.paths import Location
from tests.security.harness import Blocking, live_jail, look, refusal, uid_of
from tests.security.test_isolation import errors_of
from tests.support import JAILD, Host, descendants_of, new_user, pids_of, unique_sleep, until


@pytest.fixture
def canary(tmp_path):
    """A file on the host that must stay exactly as it is, and alone in its folder."""
    path = tmp_path / "canary"
    path.write_text("canary")

    def facts():
        info = path.lstat()
        return path.read_text(), info.st_uid, info.st_mode, info.st_ctime_ns, os.listdir(tmp_path)

    before = facts()
    yield path
    assert facts() == before


def test_no_file_operation_follows_a_guests_link_to_the_host(small, canary):
    """Judge0, CVE-2024-28185: a privileged write through a link that the guest had planted."""
    user = new_user()
    with Blocking(small) as client:
        client.run(f"ln -s {canary} file.py; ln -s {canary.parent} folder", user=user)
        codes = [
            refusal(client.read_file, "file.py", user=user),
            refusal(client.read_image, "file.py", user=user),
            refusal(client.write_file, "file.py", "new", user=user),
            refusal(client.write_file, "file.py", "new", user=user, append=True),
            refusal(client.write_file, "folder/new", "new", user=user),
            refusal(client.edit_file, "file.py", "canary", "new", user=user),
            refusal(client.make_directory, "folder/new", user=user),
            refusal(client.list_files, "folder", user=user),
            refusal(client.run, "pass", "python", filename="file.py", user=user),
            refusal(client.run, "true", working_directory="folder", user=user),
        ]
        assert codes == ["outside_workspace"] * len(codes)
        listed = client.list_files(recursive=True, user=user).entries
        assert [(entry.path, entry.type) for entry in listed] == [("file.py", "symlink"), ("folder", "symlink")]


def test_setting_up_and_tearing_down_a_session_follow_no_link(small, canary):
    """Judge0, CVE-2024-28189: a privileged chown through such a link."""
    user = new_user()
    with Blocking(small) as client:
        planting = f"for name in home lost+found .cache /code/.figures /tmp/scratch; do ln -s {canary} $name; done"
        assert client.run(planting, user=user).status == "ok"
        assert client.run("rmdir ~ || mv ~ ~.old || ln -s / /output/link", user=user).status == "error"
        client.stop_session(user=user)
        assert client.run("readlink home", user=user).stdout.text == f"{canary}\n"
        client.stop_session(user=user)


def test_export_and_import_follow_no_link(small, canary):
    user, exported, archive = new_user(), io.BytesIO(), io.BytesIO()

    async def keep(data):
        exported.write(data)

    async def send():
        yield archive.getvalue()

    with tarfile.open(fileobj=archive, mode="w") as packing:
        link = tarfile.TarInfo("folder")
        link.type, link.linkname = tarfile.SYMTYPE, str(canary.parent)
        packing.addfile(link)
        packing.addfile(tarfile.TarInfo("folder/canary"))
    with Blocking(small) as client:
        client.run(f"ln -s {canary} link", user=user)
        client.export_workspace(keep, user=user)
        assert refusal(client.import_workspace, send(), user=user, replace=True) == "outside_workspace"
    with tarfile.open(fileobj=io.BytesIO(exported.getvalue())) as unpacking:
        assert [member.linkname for member in unpacking if not member.isdir()] == [str(canary)]


def test_a_directory_swapped_for_a_link_after_the_check_is_not_followed(tmp_path):
    home, outside = tmp_path / "home", tmp_path / "outside"
    for folder in (home / "folder", outside):
        folder.mkdir(parents=True)
        (folder / "file").touch()
    checked = Location(str(home), "folder/file")
    (home / "folder").rename(home / "moved")
    (home / "folder").symlink_to(outside)
    with pytest.raises(NotADirectoryError), checked.open_regular(os.O_RDONLY):
        pass


def test_a_guest_that_keeps_swapping_a_directory_never_leads_a_read_outside(small):
    swapping = """
import ctypes, os, time
os.mkdir("folder"); open("folder/hostname", "w").write("inside"); os.symlink("/etc", "link")
exchange, here, deadline = ctypes.CDLL(None).renameat2, -100, time.monotonic() + 60
print("ready", flush=True)
while time.monotonic() < deadline:
    exchange(here, b"folder", here, b"link", 2)
"""
    user, outcomes = new_user(), []
    with Blocking(small) as client:
        client.write_file("swap.py", swapping, user=user)
        client.read_job(client.start_job("python3 swap.py", user=user).id, user=user, wait=30)

        def raced_enough():
            for _ in range(100):
                try:
                    outcomes.append(client.read_file("folder/hostname", user=user).data)
                except JaildError as error:
                    outcomes.append(error.message if error.code == "sandbox_error" else None)
            return len(outcomes) >= 300 and len(set(outcomes)) > 1

        until(raced_enough, "reads on both sides of a swap")
        client.stop_session(user=user)
    assert set(outcomes) == {b"inside", None}


def test_a_path_that_only_starts_like_the_workspace_is_outside_it(small):
    """MCP's filesystem server, CVE-2025-53110 (a check by prefix) and CVE-2025-53109 (a link past the check)."""
    user = new_user()
    with Blocking(small) as client:
        client.write_file("secret", "theirs", user=f"{user}-other")
        client.run(f"ln -s ../{user}-other link", user=user)
        paths = [f"/workspaces/{user}-other/secret", f"../{user}-other/secret", "link/secret", "/output-other/secret"]
        codes = [refusal(client.read_file, path, user=user) for path in paths]
    assert codes == ["outside_workspace"] * len(paths)


def test_user_ids_that_look_alike_have_separate_workspaces(small):
    stem = new_user()
    users = [f"{stem}_a", f"{stem}|a", f"{stem}_A", f"{stem}_a ", f"{stem}_\u00e9", f"{stem}_e\u0301"]
    with Blocking(small) as client:
        for user in users:
            client.write_file("owner", user, user=user)
        assert [client.read_file("owner", user=user).data.decode() for user in users] == users


def test_a_program_inherits_only_its_three_streams(small):
    """runc, CVE-2024-21626: a descriptor of a host directory left open in the container."""
    program = """
        paths = (f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd"))
        seen = [os.readlink(path).partition(":")[0] for path in paths if os.path.lexists(path)]
    """
    assert look(small, program, user=new_user()) == ["pipe"] * 3


def test_init_and_the_file_worker_keep_nothing_of_the_host_open(small):
    with live_jail(small) as jail:
        for pid in (jail.init, jail.worker):
            held = {os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()}
            named = {name for name in held if not name.startswith(("pipe:", "socket:", "anon_inode:"))}
            assert {name for name in named if not name.startswith("/workspaces/")} <= {f"/proc/{pid}/oom_score_adj"}


def test_the_runtimes_own_files_cannot_be_opened_for_writing(small):
    """runc, CVE-2019-5736: the host's binary overwritten through /proc/*/exe."""
    program = """
        seen = [path for path in ("/proc/1/exe", "/proc/self/exe", "/bin/sh", "/jaild") if os.access(path, os.W_OK)]
        seen += [path for path in ("/proc/self/exe", "/bin/sh", "/jaild") if not os.statvfs(path).f_flag & os.ST_RDONLY]
    """
    assert look(small, program) == []


def test_the_ioctls_that_type_into_a_terminal_are_filtered(small):
    """bubblewrap, CVE-2017-5226. The kernel ignores a request's upper half, which has hidden it from other filters."""
    tioclinux = 0x541C
    requests = (termios.TIOCSTI, tioclinux, 1 << 32 | termios.TIOCSTI, 1 << 32 | tioclinux)
    calls = {f"ioctl {request:#x}": (-1, request) for request in requests}
    errors = errors_of(small, calls | {"ioctl": (-1, termios.TCGETS)})
    assert errors == dict.fromkeys(calls, errno.ENOTTY) | {"ioctl": errno.EBADF}


def test_a_guest_never_holds_the_callers_terminal(small):
    program = "for fd in 0 1 2; do test -t $fd && echo held; done; (: </dev/tty) 2>/dev/null && echo held; echo end"
    master, terminal = pty.openpty()
    try:
        tty.setraw(terminal)
        command = ["setsid", "--ctty", "--wait", *JAILD, "run", "--socket", small.socket, "-c", program]
        subprocess.run(command, stdin=terminal, stdout=terminal, stderr=terminal, timeout=60, check=True)
        assert os.read(master, 4096) == b"end\n"
        assert not select.select([terminal], [], [], 0)[0]
    finally:
        os.close(master)
        os.close(terminal)


def test_an_empty_allow_list_allows_nothing():
    """sandbox-runtime, CVE-2025-66479. The same jail reaches the same server once the list names it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        policy = '[network]\nallow = [{}]\nhosts = {{"server.test" = "127.0.0.1"}}\n'
        host = Host(policy.format(""), '[tenants.jaild-mcp.users]\nallowed = "allowed.toml"\n')
        (host.dir / "allowed.toml").write_text(policy.format(f'"server.test:{port}"'))
        program = f"""
            import socket
            seen = []
            for name in ("server.test", "127.0.0.1"):
                try:
                    socket.create_connection((name, {port}), 10).close()
                    seen.append(name)
                except OSError:
                    pass
        """
        with host:
            assert look(host, program, user="refused") == []
            assert not select.select([server], [], [], 0)[0]
            assert look(host, program, user="allowed") == ["server.test"]
            assert select.select([server], [], [], 30)[0]


@pytest.mark.parametrize("flag", ["--language", "--tools"])
def test_an_empty_list_of_languages_or_tools_is_not_read_as_all(small, flag):
    done = small.cli("mcp", "--list-tools", flag, "")
    assert done.returncode and "names nothing" in done.stderr


def test_a_uid_is_given_to_no_second_workspace():
    """All but one uid of the range have had an owner, so a second draw can only repeat one or be refused."""
    first = 0x7FFE_0000 - 1024
    with Host(config=f"[host]\nuid_range = [{first}, {first + 1023}]\n") as host, Blocking(host) as client:
        with closing(sqlite3.connect(host.state / "index.sqlite")) as index, index:
            index.executemany("INSERT INTO used_uids VALUES (?)", [(first + number,) for number in range(1, 512)])
        with live_jail(host, "former") as jail:
            assert uid_of(jail.program) == first
        client.purge_user("former")
        assert refusal(client.write_file, "file", "", user="later") == "busy"


def test_a_scratch_uid_leaves_no_process_or_file_for_its_next_owner(small):
    sleep = unique_sleep()
    with Blocking(small) as client:
        leaving = f"cat /proc/self/uid_map; touch /tmp/left; setsid {sleep} >/dev/null 2>&1 &"
        uid = int(client.run(leaving, scratch=True).stdout.text.split()[1])
    assert not pids_of(sleep)

    def still_used():
        try:
            return uid in map(uid_of, descendants_of(small.process.pid))
        except OSError:
            return True

    until(lambda: not still_used(), "the uid's last process to end")
    assert uid not in {path.lstat().st_uid for path in small.state.rglob("*")}
