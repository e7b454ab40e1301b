import sqlite3
from contextlib import closing

import trio

from jaild.admin.install.snapshot import IndexSnapshot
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


def test_a_first_install_has_no_index_to_put_back(tmp_path):
    assert not IndexSnapshot(tmp_path).was_migrated()
    assert not list(tmp_path.iterdir())
