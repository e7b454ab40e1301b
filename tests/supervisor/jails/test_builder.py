import sqlite3
from contextlib import closing
from pathlib import Path

from tests.supervisor.helpers import refused
from tests.support import Host

FIRST, LAST = 0x7100_0000, 0x7100_03FF


async def test_a_jail_that_gets_no_uid_leaves_nothing_behind():
    with Host(config=f"[host]\nuid_range = [{FIRST}, {LAST}]") as host:
        with closing(sqlite3.connect(host.state / "index.sqlite")) as index, index:
            index.executemany("INSERT INTO used_uids VALUES (?)", zip(range(FIRST + 512, LAST + 1)))
        async with host.client() as client:
            await client.identify()
            descriptors = Path(f"/proc/{host.process.pid}/fd")
            before = host.cgroups(), len(list(descriptors.iterdir()))
            for _ in range(3):
                with refused("busy", "no uid left"):
                    await client.run("true", scratch=True)
            assert (host.cgroups(), len(list(descriptors.iterdir()))) == before
            assert (await client.run("echo served")).stdout.text == "served\n"
