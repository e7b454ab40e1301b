"""What earlier releases promised and stored still holds. generate.py makes the fixtures."""

import hashlib
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from jaild.cli import _manifest
from jaild.supervisor.storage.schema import FORMAT
from tests.compat import stored_state, surface
from tests.security.harness import Blocking, refusal
from tests.supervisor.owner import Owner
from tests.support import Host

ARCHIVES = sorted(stored_state.STATES.glob("*.tar.xz"))
BACKUPS = sorted(stored_state.BACKUPS.glob("*.tar.xz"))


def test_tools_commands_keys_and_client_names_only_grow():
    assert sorted(surface.recorded() - surface.current()) == []


def assert_whole(host, facts):
    for tenant, user in stored_state.OWNERS:
        with Blocking(host, tenant=tenant) as client:
            assert client.read_file("owner", user=user).data.decode() == f"{tenant} {user}"
            assert client.read_file("link", user=user).data == stored_state.BINARY
            used = client.run("./run.sh && echo >> owner && stat -c '%a %s' run.sh sparse", user=user)
            assert used.stdout.text == f"ran\n750 19\n644 {1 << 30}\n"
            assert client.session(user=user).disk_quota == 16 << 20
    with Blocking(host) as client:
        assert refusal(client.read_file, "file", user="disabled") == "not_allowed"
        assert client.list_files(user="newcomer").entries == []
    with Blocking(host, token=facts["pinned token"]) as client:
        assert client.identify().user == stored_state.OWNERS[1][1]
    with Blocking(host, token=facts["revoked token"]) as client:
        assert refusal(client.identify) == "unauthenticated"
    if "forks" in facts:
        forker = Owner(host, stored_state.FORKER)
        forker.restore("before-restore", into="again")
        assert [forker.sh("cat f", name) for name in forker.workspaces()] == ["first\n", "side\n", "second\n"]
        assert forker.snapshots() == ["side", "before-restore"]
    owner = Owner(host, "default")
    owner.fork("new")
    owner.sh("rm run.sh")
    owner.restore("new")
    assert owner.sh("./run.sh") == owner.sh("./run.sh", "new") == "ran\n"


def assert_systems_whole(host, facts, images):
    """Today's busybox stands in for the one that the layer was made on."""
    if "sandbox" not in facts:
        return
    store = host.dir / "images"
    (store / "names").mkdir(parents=True)
    shutil.copy(images.path / "sudo", store)
    folder = store / facts["image"].replace(":", "/")
    shutil.copytree(images.root("busybox").parent, folder, symlinks=True)
    (store / "names/busybox").symlink_to(folder)
    host.config.write_text('policy = "policy.toml"\nimages = "images"\n')
    host.policy.write_text(stored_state.WRITABLE)
    installer, (name, key) = Owner(host, stored_state.INSTALLER), facts["sandbox"]
    with Blocking(host) as client:
        client.reload()
        assert installer.sh("cat /opt/f; ls /bin/yes /etc/hosts /etc/moved || :") == "installed\n/etc/moved\n"
        found = client.find_sandbox(name, key)
        assert (found.ends, found.allow, found.note) == (None, (), b"a note")
        assert client.resume_sandbox(name, 60, user=installer.user).boot
        assert installer.sh("cat /workspace/f", name) == "lasting\n"


def test_every_format_so_far_has_its_fixture():
    assert {path.name for path in ARCHIVES} == {f"format-{n + 1}.tar.xz" for n in range(FORMAT)}
    assert {path.name for path in BACKUPS} == {f"format-{n + 1}.tar.xz" for n in range(_manifest.FORMAT)}


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_state_directory_of_an_earlier_release_opens_with_everything_in_it(archive, images):
    host = Host()
    facts = stored_state.unpack(archive, host)
    with host, Blocking(host) as client:
        assert_whole(host, facts)
        assert client.read_file(facts["saved output"]).data.endswith(b"\n10000\n")
        assert any(entry["user"] == "disabled" for entry in client.audit(until=facts["stored"]))
        assert_systems_whole(host, facts, images)


@pytest.mark.parametrize("archive", BACKUPS, ids=lambda path: path.name)
def test_a_backup_of_an_earlier_release_is_restored_with_everything_in_it(archive, images):
    with Host() as host:
        facts = stored_state.unpack(archive, host)
        done = host.cli("restore", host.dir / "backup")
        assert done.returncode == 0, done.stderr
        assert_whole(host, facts)
        assert_systems_whole(host, facts, images)


def fingerprint(folder):
    return {
        path: (path.stat().st_ctime_ns, path.is_file() and hashlib.sha256(path.read_bytes()).digest())
        for path in (folder, *folder.rglob("*"))
    }


def test_a_state_directory_of_a_newer_release_is_refused_untouched():
    host = Host()
    try:
        stored_state.unpack(ARCHIVES[-1], host)
        with closing(sqlite3.connect(host.state / "index.sqlite")) as index:
            index.execute(f"PRAGMA user_version = {FORMAT + 1}")
        (host.state / "workspaces/9.img.new").touch()  # this release would sweep it away
        before = fingerprint(host.state)
        done = host.cli("serve", "--config", host.config, "--state-dir", host.state, "--socket", host.socket)
        assert done.returncode == 1 and "from a newer jaild" in done.stderr
        assert fingerprint(host.state) == before and not os.path.exists(host.socket)
    finally:
        shutil.rmtree(host.dir)
