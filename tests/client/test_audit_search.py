import json

import pytest

from tests.supervisor.helpers import refused
from tests.support import Host


@pytest.fixture(scope="module")
def long_log():
    """Many batches of entries, the last of them torn."""
    host = Host()
    (host.state / "audit").mkdir(0o700, parents=True)
    entries = ({"time": n, "event": f"e{n % 2}", "tenant": "t", "user": f"u{n % 3}"} for n in range(30_000))
    (host.state / "audit/audit.jsonl").write_text("\n".join(map(json.dumps, entries)) + '\n{"time": 1, "ev')
    with host:
        yield host


@pytest.mark.parametrize(
    ("wanted", "times"),
    [
        ({"limit": 2}, [29_998, 29_999]),
        ({"event": "e1", "user": "u0", "until": 20}, [3, 9, 15]),
        ({"since": 100, "until": 20_000, "limit": None}, range(100, 20_001)),
        ({"event": "e0", "until": 5000, "limit": 2}, [4998, 5000]),
        ({"event": "none"}, []),
    ],
)
async def test_a_search_gives_the_last_entries_that_match_and_leaves_the_client_usable(long_log, wanted, times):
    async with long_log.client() as client:
        assert [entry["time"] for entry in await client.audit(**wanted)] == list(times)
        assert (await client.identify()).user is None


async def test_a_limit_of_nothing_is_refused(client):
    with refused("invalid_argument", "at least 1"):
        await client.audit(limit=0)
