"""Commands, terminals and files where a sandbox's system is a writable image."""

import pytest

from jaild.client import SyncClient
from jaild.frontend.token_spelling import for_e2b
from tests.frontend.e2b.sdks import PythonSdk, variables
from tests.frontend.http.service import Service
from tests.support import Host


@pytest.fixture(scope="module")
def sdk(images, drivers):
    policy = '[system]\nimage = "busybox"\nwritable = true\n'
    with Host(policy, images.config) as host, Service(host.socket, "--e2b") as service, SyncClient(host.socket) as root:
        key = for_e2b(root.create_token("ada"))
        yield PythonSdk(drivers["newest"], "newest", True, variables(f"http://127.0.0.1:{service.port}", key))


@pytest.mark.parametrize("image", ["busybox", "debian"])
def test_an_image_keeps_the_sandboxs_path_and_has_a_root(sdk, image):
    sdk(
        r"""
        box = Sandbox.create(image)
        path = box.commands.run("echo $PATH", shell=["/bin/sh", "-c"]).stdout.strip()
        assert "/opt/tools/bin" in path
        box.files.write("/etc/profile", "PATH=/usr/bin:/bin:/usr/games", user="root")
        box.files.write(".profile", "PATH=/added:$PATH")
        expected = f"/added:{path}:/usr/games\n"
        assert box.commands.run("echo $PATH$JAILD_PATH").stdout == expected
        shell = box.pty.create(e2b.PtySize(rows=24, cols=80))
        box.pty.send_stdin(shell.pid, b"echo $PATH$JAILD_PATH$ENV$PROMPT_COMMAND >seen; exit\n")
        shell.wait()
        assert box.files.read("seen") == expected

        box.files.write("/usr/local/bin/who-am-i", "#!/bin/sh\necho $(id -u) $A $PWD")
        done = box.commands.run("chmod +x /usr/local/bin/*; who-am-i", user="root", envs={"A": "a"})
        assert done.stdout == "0 a /home/user\n"
        assert box.commands.run("who-am-i; sudo who-am-i").stdout == "1000 /home/user\n0 /home/user\n"
        box.files.rename("/etc/group", "/opt/moved")
        box.files.remove("/opt/moved")
        assert not box.files.exists("/etc/group")
        """,
        image=image,
    )


def test_an_image_has_its_own_interpreters_and_one_that_it_lacks_is_named(sdk):
    sdk(
        r"""
        box = Interpreter.create("busybox")
        with raises(e2b.SandboxException, "'python3' was not started: this sandbox has no such program"):
            box.run_code("1")
        with raises(e2b.SandboxException, "'node' was not started"):
            box.create_code_context(language="javascript")
        assert len(box.list_code_contexts()) == 2
        box = Interpreter.create("debian")
        assert box.run_code("echo $IMAGE", language="bash").logs.stdout == ["debian\n"]
        assert box.run_code("import os; [os.environ['IMAGE']]").results[0].json == ["debian"]
        """
    )
