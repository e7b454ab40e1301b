import sqlite3
from contextlib import closing

import pytest
import trio

from jaild.admin.install.snapshot import IndexSnapshot
from tests.compat import stored_state
from tests.supervisor.owner import Owner
from tests.support import Host


def test_a_migrated_index_goes_back_and_a_later_user_gets_nobody_elses_files():
    with Host() as host:

        def sh(user, command):
            async def run():
                async with host.client() as client:
                    return (await client.run(command, user=user)).stdout.text

            return trio.run(run)

        sh("early", "echo kept >note")
        snapshot = IndexSnapshot(host.state)
        sh("meanwhile", "touch private")
        assert not snapshot.was_migrated()
        host.stop()
        with closing(sqlite3.connect(host.state / "index.sqlite")) as index:
            index.executescript("ALTER TABLE workspaces RENAME user TO person; PRAGMA user_version = 1000")
        assert snapshot.was_migrated()
        snapshot.restore()
        host.start()
        assert sh("early", "cat note") == "kept\n"
        assert sh("later", "ls") == ""


@pytest.mark.long
def test_a_workspace_that_was_rolled_back_meanwhile_keeps_its_files_under_the_old_index():
    host = Host()
    stored_state.unpack(stored_state.STATES / "format-1.tar.xz", host)
    snapshot = IndexSnapshot(host.state)
    with host:
        owner = Owner(host, "default")
        owner.snapshot("first")
        for _ in range(2):  # the second deletes the image that the old index names
            owner.restore("first")
        files = owner.sh("touch latest; ls")
        host.stop()
        assert len(snapshot.restore()) == len(["first", "before-restore"])
        host.start()
        assert owner.sh("ls") == files and "run.sh" in files


def test_a_first_install_has_no_index_to_put_back(tmp_path):
    assert not IndexSnapshot(tmp_path).was_migrated()
    assert not list(tmp_path.iterdir())
