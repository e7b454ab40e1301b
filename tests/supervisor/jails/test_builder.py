import sqlite3
from contextlib import closing
from pathlib import Path

from tests.security.harness import Edit, altered_jaild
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


async def test_a_build_that_a_slow_folder_makes_late_ends_no_other_jail(tmp_path):
    slow, start = tmp_path / "slow", "    def _open(self, trees: dict[str, int]) -> None:\n"
    fork = "        request, fds = self._channel.receive_with_fds(_REQUEST)\n"
    wait = f"        __import__('time').sleep({{}} * os.path.exists('{slow}'))\n"
    limit = f"trio.move_on_after(0.2 if os.path.exists('{slow}') else 90, shield=True)"
    edits = [
        Edit("supervisor/jails/builder.py", "trio.move_on_after(_BUILD_SECONDS, shield=True)", limit),
        Edit("supervisor/jails/folders.py", start, start + wait.format(0.3)),
        Edit("supervisor/launcher/forking.py", fork, fork + wait.format(0.1)),
    ]
    with Host('mounts."/data" = "/usr/share"', command=altered_jaild(tmp_path, edits)) as host:
        async with host.client() as client:
            job = await client.start_job("read -t 60; echo served", user="other")
            slow.touch()
            with refused("sandbox_error", "was not ready within 90 s"):
                await client.run("true", scratch=True)
            await client.write_job(job.id, "\n", user="other")
            assert (await client.read_job(job.id, user="other", wait=30)).data == b"served\n"
