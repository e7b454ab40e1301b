"""scripts/cluster, as a person uses it."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.cluster.rig.endpoint import Endpoint
from tests.support import ROOT, descendants_of, is_running, until

pytestmark = pytest.mark.long


def traces(folder):
    """The loop devices and mounts that name it."""
    found = []
    for path in (*Path("/sys/block").glob("loop*/loop/backing_file"), Path("/proc/self/mountinfo")):
        try:
            found += [path] * (folder.name in path.read_text())
        except OSError:
            continue
    return found


def cgroups_of(pids):
    """The folders of jaild's own that hold those processes."""
    text = "".join(Path(f"/proc/{pid}/cgroup").read_text() for pid in pids if is_running(pid))
    names = set(re.findall(r"jaild-[0-9a-f]{12}", text))
    return [path for name in names for path in Path("/sys/fs/cgroup").rglob(name)]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_it_serves_and_obeys_and_leaves_nothing_however_it_ends(tmp_path, ending):
    def printed(pattern):
        assert script.poll() is None, output.read_text()
        return re.search(pattern, output.read_text())

    output = tmp_path / "output"
    with output.open("w") as file:
        script = subprocess.Popen([ROOT / "scripts" / "cluster"], stdin=subprocess.PIPE, stdout=file, stderr=file)
    with script:
        try:
            pattern = r"(?s)127\.0\.0\.1:(\d+)/mcp.*Token: +(\S+).*Logs: +(\S+)/\*"
            port, token, folder = until(lambda: printed(pattern), "the address", 200).groups()
            for user in ("one", "two", "three"):
                assert Endpoint(int(port)).call(token, "start_job", command="sleep 100", user_id=user)["jobId"]
            processes = descendants_of(script.pid)
            cgroups = cgroups_of(processes)
            assert traces(Path(folder))
            script.stdin.write(b"c cluster status\nkill a\npause b\ncut c\nhelp me\n")
            script.stdin.flush()
            until(lambda: printed(r"(?s)serving.*Ctrl-C"), "the commands")
        finally:
            script.send_signal(ending)
    assert script.returncode == (0 if ending == signal.SIGINT else -ending), output.read_text()
    until(lambda: not any(map(is_running, processes)), "its processes to end")
    until(lambda: not traces(Path(folder)), "its loop devices to go")
    assert not any(path.exists() for path in (Path(folder), *cgroups))
