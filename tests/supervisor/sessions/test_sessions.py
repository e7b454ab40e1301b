import os
import shutil
import signal
import subprocess

from tests.support import JAILD, ROOT, Host, is_running, new_user, pids_of, unique_sleep, until


def test_files_outlive_the_session(mcp):
    mcp.write("notes/é.txt", "kept\r\n")
    first = mcp.call("get_session_info").has(workspace=f"/workspaces/{mcp.user}")["sessionId"]
    mcp.call("stop_session", session_id="another").refused("session_id")
    mcp.call("stop_session", session_id=first).has(stopped=True, sessionId=first)
    mcp.call("stop_session").has(stopped=False)
    mcp.read("notes/é.txt").has(content="kept\r\n")
    assert mcp.call("get_session_info")["sessionId"] != first


def test_ids_that_share_a_path_do_not_share_a_workspace(mcp):
    one, other = f"auth0|{mcp.user}", f"auth0:{mcp.user}"
    mcp.sh("pwd; touch mine", user_id=one).prints(f"/workspaces/auth0_{mcp.user}\n")
    mcp.sh("pwd; ls", user_id=other).prints(f"/workspaces/auth0_{mcp.user}\n")


def test_a_guest_cannot_lock_itself_out(mcp):
    mcp.sh("echo 1 >f; chmod 0 .")
    mcp.call("stop_session")
    mcp.sh("cat f").prints("1\n")


def test_parallel_calls_keep_their_own_output(mcp):
    requests = [mcp.begin("run_shell_command", command=f"echo {n}", user_id=f"{mcp.user}{n % 3}") for n in range(30)]
    for n, request in enumerate(requests):
        mcp.finish(request).prints(f"{n}\n")


def test_an_idle_session_stops_and_releases_its_image():
    with Host("[limits]\nidle = 1") as host:
        mcp = host.mcp()
        mcp.sh("sleep 2.5; echo 1 >f").prints("")
        until(lambda: not host.loop_devices(), "the session to stop")
        mcp.read("f").has(content="1\n")


def test_a_crash_of_the_supervisor_ends_its_jails_and_loses_no_write():
    with Host() as host:
        mcp, command = host.mcp(), unique_sleep()
        mcp.write("keep", "acknowledged")
        request = mcp.begin("run_shell_command", command=command)
        until(lambda: pids_of(command))
        host.kill()
        mcp.finish(request).refused("may or may not", "sandbox_error")
        until(lambda: not pids_of(command), "the jail to die")
        mcp.sh("true").refused("jaild serve", "unavailable")
        host.start()
        mcp.read("keep").has(content="acknowledged")


def test_a_dead_launcher_costs_only_the_calls_in_progress():
    with Host() as host:
        mcp = host.mcp()
        mcp.sh("echo 1 >f").prints("")
        launcher = host.launcher()
        os.kill(launcher, signal.SIGKILL)
        until(lambda: not is_running(launcher))
        until(lambda: "[]" in host.cli("ps", "--all", "--json").stdout or not mcp.sh("true").is_error)
        mcp.sh("cat f").prints("1\n")


def test_one_supervisor_holds_a_state_directory(host):
    command = [*JAILD, "serve", "--state-dir", host.state, "--socket", host.dir / "second.sock"]
    second = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert second.returncode == 1 and "Another supervisor" in second.stderr


def test_a_damaged_image_is_never_reformatted():
    with Host('[limits]\nworkspace = "16MiB"') as host:
        mcp = host.mcp()
        mcp.write("keep", "precious")
        mcp.call("stop_session")
        until(lambda: not host.loop_devices())
        (image,) = (host.state / "workspaces").glob("*.img")
        shutil.copy(image, host.dir / "whole")
        with image.open("r+b") as file:
            file.write(bytes(8192))
        damaged = image.read_bytes()
        mcp.read("keep").refused("e2fsck", "sandbox_error")
        assert image.read_bytes() == damaged
        mcp.sh("echo 1", user_id=new_user()).prints("1\n")
        shutil.copy(host.dir / "whole", image)
        mcp.read("keep").has(content="precious")


def test_no_writer_is_admitted_without_room_for_its_quota():
    free = shutil.disk_usage("/tmp").free
    with Host('[limits]\nworkspace = "8GiB"', f"[host]\ndisk_reserve = {max(0, free - (4 << 30))}") as host:
        mcp = host.mcp()
        mcp.write("f", "x").refused("free disk space", "host_disk_full")
        mcp.sh("true").refused(code="host_disk_full")
        mcp.call("list_files").has(files=[])
        mcp.call("eval_code", language="sh", code="echo 1").prints("1\n")


def test_a_launcher_that_dies_just_after_a_fork_leaves_no_jail_waiting(tmp_path):
    for folder in ("jaild", "policies"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    launcher, marker = tmp_path / "jaild/jail/launcher.py", tmp_path / "die"
    fork = "                    return pid\n"
    die = f"                    os.path.exists({str(marker)!r}) and os._exit(1)\n"
    assert fork in launcher.read_text()
    launcher.write_text(launcher.read_text().replace(fork, die + fork))
    with Host(command=[*JAILD[:-1], str(tmp_path)]) as host:
        mcp = host.mcp()
        marker.touch()
        mcp.call("eval_code", language="sh", code="true").refused("launcher", "sandbox_error")
        marker.unlink()
        until(lambda: all("/jaild-" in path[path.rindex("/") :] for path in host.cgroups()), "its cgroup to go", 5)
        mcp.sh("echo 1").prints("1\n")
