"""An image's name as a template."""

import pytest

from jaild.client import SyncClient
from tests.frontend.http.service import Service
from tests.support import Host

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def own_host(images):
    with Host("[system]\nwritable = true\nimage = 'debian'\n", images.config) as running:
        yield running


@pytest.fixture(scope="module")
def e2b_service(own_host):
    with Service(own_host.socket, "--e2b") as running:
        yield running


@pytest.fixture
def root(own_host):
    with SyncClient(own_host.socket) as client:
        yield client


def test_a_snapshot_keeps_its_image_and_what_sudo_changed(sdk):
    sdk("""
        box = await Sandbox.create("busybox")
        await box.commands.run("echo changed | sudo tee /etc/mark")
        copy = await Sandbox.create((await box.create_snapshot()).snapshot_id)
        assert (await copy.commands.run("echo $IMAGE; cat /etc/mark")).stdout == "busybox\\nchanged\\n"
        base = await Sandbox.create()
        assert (await base.commands.run("echo $IMAGE; ls /etc/mark; true")).stdout == "debian\\n"
    """)


def test_an_image_exists_is_forked_and_is_not_the_users_to_delete(newest):
    newest("""
        assert await (e2b.Template if SYNC else e2b.AsyncTemplate).exists("busybox")
        box = await Sandbox.create("busybox")
        (fork,) = await box.fork()
        assert (await fork.commands.run("echo $IMAGE")).stdout == "busybox\\n"
        with raises(e2b.TemplateException, "Only snapshots"):
            await Sandbox.delete_snapshot("busybox")
        await box.create_snapshot(name="debian")
        assert (await (await Sandbox.create("debian")).commands.run("echo $IMAGE")).stdout == "busybox\\n"
    """)
