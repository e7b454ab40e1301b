"""A policy's [mounts], in real jails."""

import fcntl
import json
import os
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from jaild.client import SyncClient
from jaild.policy.mounts import MAX_MOUNTS
from tests.support import JAILD, Host, new_user, until

ODD = "/mnt/a, b:c\\d é"
FORKED = "assert 'python_template' in open('/proc/self/cmdline').read()"


def policy(mounts):
    lines = (f"{json.dumps(target)} = {json.dumps(str(source))}\n" for target, source in mounts.items())
    return "[mounts]\n" + "".join(lines)


def replace(path, text):
    path.with_name("draft").write_text(text)
    path.with_name("draft").rename(path)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    base = tmp_path_factory.mktemp("sources")
    for name in ("data", "odd, na:me\\", "first", "second"):
        (base / name).mkdir(mode=0o755)
        (base / name / "name").write_text(name)
    (base / "current").symlink_to("first")
    return {"/data": base / "data", ODD: base / "odd, na:me\\", "/current": base / "current"}


@pytest.fixture(scope="module")
def host(sources):
    with Host(policy(sources)) as running:
        yield running


@pytest.fixture(scope="module")
def front_end(host):
    return host.mcp()


@pytest.fixture
def mcp(front_end):
    front_end.user = new_user()
    yield front_end
    front_end.call("stop_session")


@pytest.fixture
def data(sources):
    return sources["/data"]


def test_a_folder_is_read_in_every_kind_of_call_and_the_model_is_told_of_it(mcp, sources):
    mcp.sh(f"cat /data/name '{ODD}/name'").prints("dataodd, na:me\\")
    mcp.call("eval_code", language="bash", code="cat /data/name").prints("data")
    assert mcp.call("get_session_info")["mounts"] == [{"path": path, "readOnly": True} for path in sources]
    assert "sources" not in mcp.sh("cat /proc/mounts /proc/self/mountinfo")["stdout"]


def test_a_file_sought_elsewhere_gets_a_note_of_the_folders(mcp):
    mcp.sh("cat /mnt/data/name").notes("the shared folders are /data, ")
    mcp.python(f"import sys; sys.exit('No such file: ' + {ODD!r} + '/absent')").has(status="error", notes=[])


def test_nothing_in_a_folder_can_be_changed(mcp, data):
    (data / "open").mkdir()
    (data / "open/file").write_text("kept")
    subprocess.run(["chmod", "-R", "777", data / "open"], check=True)
    result = mcp.sh("cd /data/open; echo x >> file; touch new; rm -f file; mv file other; mkdir folder")
    assert result["stderr"].count("Read-only file system") == 5
    mcp.write("/data/open/file", "x").refused("read-only", "outside_workspace")
    mcp.call("edit_file", filepath="/data/open/file", old_text="kept", new_text="x").refused("read-only")
    assert [(path.name, path.read_text()) for path in (data / "open").iterdir()] == [("file", "kept")]


def test_no_socket_fifo_device_or_lock_in_a_folder_reaches_the_host(mcp, data):
    os.mkfifo(data / "fifo")
    os.mknod(data / "zero", stat.S_IFCHR, os.makedev(1, 5))
    with (
        socket.socket(socket.AF_UNIX) as stream,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
        open(os.open(data / "fifo", os.O_RDWR | os.O_NONBLOCK), "rb", 0) as fifo,
        open(data / "name") as locked,
    ):
        stream.bind(str(data / "stream"))
        stream.listen()
        datagrams.bind(str(data / "datagrams"))
        fcntl.flock(locked, fcntl.LOCK_EX)
        for name in ("fifo", "zero", "stream", "datagrams"):
            (data / name).chmod(0o666)
        mcp.python("""
import errno, fcntl, os, socket
for attempt in (
    lambda: socket.socket(socket.AF_UNIX).connect("/data/stream"),
    lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", "/data/datagrams"),
    lambda: os.write(os.open("/data/fifo", os.O_WRONLY | os.O_NONBLOCK), b"x"),
    lambda: open("/data/zero"),
    lambda: fcntl.flock(open("/data/name"), fcntl.LOCK_EX | fcntl.LOCK_NB),
):
    try:
        attempt()
    except OSError as error:
        print(errno.errorcode[error.errno], end=" ")
""").prints("ECONNREFUSED ECONNREFUSED ENXIO EACCES ")
        assert fifo.read(1) is None


def test_private_files_stay_private_and_links_stay_in_the_jail(mcp, data, sources):
    (data / "private").touch(0o640)
    (data / "outside").symlink_to(sources[ODD] / "name")
    errors = mcp.sh("cat /data/private /data/outside").has(stdout="")["stderr"]
    assert "private: Permission denied" in errors and "outside: No such file" in errors
    mcp.read("/data/private").refused("ask the operator", "not_allowed")
    mcp.read("/data/outside").refused(code="outside_workspace")


def test_the_file_tools_read_and_list_a_folder(mcp):
    mcp.read(f"{ODD}/name").has(content="odd, na:me\\")
    assert "/data/name" in mcp.call("list_files", directory="/data", recursive=True).text
    mcp.read("/data/nmae").refused("Did you mean '/data/name'")
    mcp.read("/etc/hosts").refused(code="outside_workspace")


@pytest.mark.parametrize("arguments", [{}, {"context": "main"}, None], ids=["call", "cell", "read_file"])
def test_the_next_call_sees_what_the_host_added_replaced_or_deleted(mcp, data, arguments):
    path = data / mcp.user

    def seen():
        if arguments is None:
            return mcp.read(f"/data/{path.name}").get("content", "")
        return mcp.sh(f"cat /data/{path.name}", **arguments)["stdout"]

    assert seen() == ""
    for text in ("added", "replaced"):
        replace(path, text)
        assert seen() == text
    path.unlink()
    assert seen() == ""


def test_a_context_lists_what_the_host_has_added(mcp, data):
    assert mcp.user not in mcp.sh("cd /data; ls", context="main")["stdout"]
    (data / mcp.user).touch()
    assert mcp.user in mcp.sh("ls", context="main")["stdout"]


def test_a_running_job_finds_a_file_that_it_once_missed(mcp, data):
    job = mcp.call("start_job", command="until cat /data/late 2> /dev/null; do touch missed; sleep 0.05; done")
    until(lambda: not mcp.read("missed").is_error)
    replace(data / "late", "here")
    until(lambda: mcp.call("read_job", job_id=job["jobId"])["status"] == "ok")


def test_a_folder_that_is_swapped_shows_at_once_and_one_that_is_gone_is_named(mcp, sources):
    for name in ("first", "second", "gone", "first"):
        sources["/current"].unlink()
        sources["/current"].symlink_to(name)
        if name == "gone":
            mcp.sh("true").refused("folder for '/current' could not be mounted", "sandbox_error")
        else:
            mcp.sh("cat /current/name").prints(name)
            mcp.read("/current/name").has(content=name)


def test_a_link_that_is_turned_to_a_private_folder_shows_nothing(host, mcp, sources):
    saved = Path(mcp.sh("seq 20000")["stdoutFile"]).name
    try:
        for private in (next(host.state.glob(f"output/*/{saved}")).parent, "/proc"):
            sources["/current"].unlink()
            sources["/current"].symlink_to(private)
            mcp.sh("ls /current").refused("no jail may see", "sandbox_error")
    finally:
        sources["/current"].unlink()
        sources["/current"].symlink_to("first")


@pytest.mark.long
def test_folders_forks_and_ports_work_in_jails_that_a_template_forks(data):
    mounts = {f"/data{number}": data for number in range(MAX_MOUNTS)}
    with Host('extends = "batch"\n' + policy(mounts)) as host, SyncClient(host.socket) as client:

        def python(code, **options):
            result = client.run(f"{FORKED}\n{code}", "python", **options)
            assert result.status == "ok", result
            return result.stdout.text

        until(lambda: client.run(FORKED, "python").status == "ok", "a template")
        for text in ("added", "replaced"):
            replace(data / "batch", text)
            for scratch in (False, True):
                assert python(f"print(open('/data{MAX_MOUNTS - 1}/batch').read())", scratch=scratch) == f"{text}\n"
        assert python("import os; print(os.statvfs('/data0').f_flag & 7)") == "7\n"  # ro, nosuid and nodev
        python("import os; open('f', 'w').write('main'); os.chmod('f', 0o600)")
        side = client.restore_snapshot(client.create_snapshot().name, into="side")
        python("open('f', 'a').write(' and side')", workspace=side)
        assert [python("print(open('f').read())", workspace=name) for name in (None, side)] == [
            "main\n",
            "main and side\n",
        ]
        server = "import socket; socket.create_server(('', 8000)).accept()[0].sendall(open('f', 'rb').read())"
        with ThreadPoolExecutor() as pool, client.forward(8000, 0, workspace=side) as port:
            call = pool.submit(python, server, workspace=side)
            assert until(lambda: first_words(port)) == b"main and side" and call.result() == ""


def first_words(port):
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port), 30) as connection:
        return connection.recv(100)


@pytest.mark.long
def test_a_reload_adds_and_takes_away_folders_and_leaves_no_descriptor(data):
    with Host() as host:
        mcp = host.mcp()
        mcp.read("/data0/name").refused(code="outside_workspace")
        host.policy.write_text(policy({f"/data{number}": data for number in range(MAX_MOUNTS)}))
        assert host.cli("policy", "reload").returncode == 0
        mcp.read("/data0/name").has(content="data")
        mcp.sh("cat /data*/name").prints("data" * MAX_MOUNTS)
        host.policy.write_text("")
        assert host.cli("policy", "reload").returncode == 0
        mcp.read("/data0/name").refused(code="outside_workspace")
        mcp.sh("ls /data0").has(exitCode=2)
        listing = ["ls", "-l", Path(f"/proc/{host.process.pid}/fd")]
        until(lambda: b"fscontext" not in subprocess.run(listing, capture_output=True).stdout)


@pytest.mark.long
def test_a_mount_inside_a_folder_is_left_out_and_the_operator_is_told(tmp_path):
    (inner := tmp_path / "data/a disk").mkdir(parents=True)
    script = 'mount -t tmpfs none "$0" && touch "$0/file" && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, inner, *JAILD]
    with Host(policy({"/data": inner.parent, "/disk": inner}), command=command) as host:
        host.mcp().sh("find /data /disk").prints("/data\n/data/a disk\n/disk\n/disk/file\n")
        checked = subprocess.run([*command, "policy", "check", host.policy], capture_output=True, text=True, check=True)
        assert f"'{inner}' is a mount of its own" in checked.stderr
