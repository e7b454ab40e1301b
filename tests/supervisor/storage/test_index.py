"""The index across its formats."""

from contextlib import closing
from sqlite3 import connect

from jaild.admin.install.snapshot import IndexSnapshot
from jaild.protocol.identity import Who
from jaild.supervisor.storage.database import Database
from jaild.supervisor.storage.index import Index
from jaild.supervisor.storage.schema import MIGRATIONS

UIDS, ADD = range(1000, 1002), "INSERT INTO workspaces VALUES (NULL, 't', ?, ?, 0)"


async def test_no_number_names_a_second_image_across_an_upgrade_or_its_undoing(tmp_path):
    (tmp_path / "workspaces").mkdir()
    Database(path := str(tmp_path / "index.sqlite"), MIGRATIONS[:1]).close()
    with closing(connect(path, isolation_level=None)) as first:
        first.executemany(ADD, [("kept", 1), ("purged", 2)])
        first.executescript("DELETE FROM workspaces WHERE id = 2; INSERT INTO discarded VALUES (2)")
    before = IndexSnapshot(tmp_path)
    with closing(Index(path, UIDS)) as index:
        assert (index.require(Who("t", "kept")).image, index.discarded(), index.discarded_output()) == (1, [2], [2])
        assert (await index.find_or_add(Who("t", "new"), 9)).image == 3 and await index.reserve(2) == [4, 5]
    before.restore()
    with closing(connect(path, isolation_level=None)) as first:
        assert first.execute(ADD, ("later", 3)).lastrowid == 6


async def test_forking_and_deleting_does_not_use_up_the_uids(tmp_path):
    with closing(Index(str(tmp_path / "index.sqlite"), UIDS)) as index:
        main = await index.find_or_add(who := Who("t", "u"), 9)
        await index.add_snapshot(who, "s", main, *await index.reserve(1))
        for _ in range(3):
            await index.add_fork(who, "f", index.require_snapshot(who, "s"), *await index.reserve(1))
            fork = index.require(who, "f")
            assert fork.uid != main.uid and index.main_of(fork.id) == main.id
            await index.delete_workspace(fork)
