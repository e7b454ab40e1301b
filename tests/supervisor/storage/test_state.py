"""The state directory, its images and the disk below them."""

import shutil
import subprocess

from tests.crash.small_disk import on_a_small_disk
from tests.support import JAILD, Host, new_user, until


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


def test_a_quota_may_be_larger_than_the_disk():
    with Host(f"[limits]\nworkspace = {shutil.disk_usage('/tmp').free >> 20 << 21}") as host:
        host.mcp().sh("echo x >f; cat f").prints("x\n")


def test_no_writer_is_admitted_without_room_for_a_step(tmp_path):
    with on_a_small_disk(tmp_path, "200M", bounds="disk_reserve = 0") as host:
        mcp = host.mcp()
        mcp.write("f", "x").refused("free disk space", "host_disk_full")
        mcp.sh("true").refused(code="host_disk_full")
        mcp.call("list_files").has(files=[])
        mcp.call("eval_code", language="sh", code="echo 1").prints("1\n")
