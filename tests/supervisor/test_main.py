import os
import resource
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.supervisor.helpers import succeeds
from tests.support import Host


def test_a_refusal_late_in_the_start_is_one_line(host, tmp_path):
    done = host.cli("serve", "--socket", host.socket, "--state-dir", tmp_path / "state")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("jaild: Cannot listen")


def test_the_daemon_can_be_found_by_its_name(host):
    process = Path(f"/proc/{host.process.pid}")
    assert (process / "comm").read_text() == "jaild\n" and b"jaild\0serve" in (process / "cmdline").read_bytes()


def test_no_descriptor_of_the_daemons_would_pass_to_a_program(host, mcp):
    job = mcp.call("start_job", command="read -t 30")
    flags = {}
    for path in Path(f"/proc/{host.process.pid}/fdinfo").iterdir():
        with suppress(FileNotFoundError):
            flags[int(path.name)] = int(path.read_text().split("flags:")[1].split()[0], 8)
    assert job["status"] == "running" and {fd for fd in flags if not flags[fd] & os.O_CLOEXEC} == {0, 1, 2}


def test_helpers_start_in_a_daemon_that_holds_thousands_of_descriptors(tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with Host() as host, ExitStack() as stack:
        mcp = host.mcp()
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(1100):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(host.socket)
        mcp.sh("getent hosts a.test").notes("blocked")
        succeeds(host.cli("workspace", "export", mcp.user, tmp_path / "export.tar"))
