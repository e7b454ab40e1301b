"""What the launcher's death costs."""

import os
import shutil
import signal

from tests.support import JAILD, ROOT, Host, is_running, until


def test_a_dead_launcher_costs_only_the_calls_in_progress():
    with Host() as host:
        mcp = host.mcp()
        mcp.sh("echo 1 >f").prints("")
        launcher = host.launcher()
        os.kill(launcher, signal.SIGKILL)
        until(lambda: not is_running(launcher))
        until(lambda: "[]" in host.cli("ps", "--all", "--json").stdout or not mcp.sh("true").is_error)
        mcp.sh("cat f").prints("1\n")


def test_a_launcher_that_dies_just_after_a_fork_leaves_no_jail_waiting(tmp_path):
    for folder in ("jaild", "policies"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    launcher, marker = tmp_path / "jaild/supervisor/launcher/forking.py", tmp_path / "die"
    fork = "                if not self._fork():\n"
    die = f"                if not self._fork() or (os.path.exists({str(marker)!r}) and os._exit(1)):\n"
    assert fork in launcher.read_text()
    launcher.write_text(launcher.read_text().replace(fork, die))
    with Host(command=[*JAILD[:-1], str(tmp_path)]) as host:
        mcp = host.mcp()
        marker.touch()
        result = mcp.call("eval_code", language="sh", code="true")
        assert result.code == "sandbox_error" or result["status"] == "ok"  # the child may outrun its parent's death
        marker.unlink()
        mcp.call("stop_session")
        until(lambda: all("/jaild-" in path[path.rindex("/") :] for path in host.cgroups()), "its cgroup to go", 5)
        mcp.sh("echo 1").prints("1\n")
