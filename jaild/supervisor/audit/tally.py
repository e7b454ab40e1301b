"""Counts what has happened since the supervisor started. Labels never hold a user_id, which callers choose freely."""

import bisect
from collections import defaultdict
from collections.abc import Mapping

from jaild.protocol.results import RUN_SECONDS_BUCKETS, Usage

Tally = defaultdict[tuple[str, ...], float]  # each key is a name, a tenant and any further labels


def count(tally: Tally, event: str, tenant: str, details: Mapping[str, object]) -> None:
    if event == "job_end":
        tally["jobs", tenant, str(details["status"])] += 1
    elif event in ("run", "eval"):
        tally["runs", tenant, str(details["language"] or ""), str(details["status"])] += 1
        if isinstance(usage := details.get("usage"), Usage):
            tally["runs_in_bucket", tenant, str(bisect.bisect_left(RUN_SECONDS_BUCKETS, usage.wall_ms / 1000))] += 1
            tally["run_seconds", tenant] += usage.wall_ms / 1000
            tally["run_cpu_seconds", tenant] += usage.cpu_ms / 1000
