"""The index across its formats."""

from contextlib import closing
from sqlite3 import connect

import trio

from jaild.admin.install.snapshot import IndexSnapshot
from jaild.protocol.identity import Who
from jaild.supervisor.storage.database import Database
from jaild.supervisor.storage.index import Index
from jaild.supervisor.storage.schema import MIGRATIONS
from tests.supervisor.helpers import refused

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


async def test_a_users_first_calls_at_once_share_one_workspace(tmp_path):
    with closing(Index(str(tmp_path / "index.sqlite"), UIDS)) as index:
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(index.find_or_add, who := Who("t", "u"), 1)
        assert len(index.workspaces_of(who)) == 1


async def test_a_copy_that_ends_after_its_user_was_set_aside_leaves_nothing_under_the_users_name(tmp_path):
    with closing(Index(str(tmp_path / "index.sqlite"), UIDS)) as index:
        main = await index.find_or_add(who := Who("t", "u"), 9)
        await index.add_snapshot(who, "s", main, *await index.reserve(1))
        snapshot = index.require_snapshot(who, "s")
        await index.users.retire(who, "aside")
        for add, source in (index.add_fork, snapshot), (index.add_snapshot, main):
            with refused("conflict", "moved meanwhile"):
                await add(who, "late", source, *await index.reserve(1))
