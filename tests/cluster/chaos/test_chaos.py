"""Real hosts behind HAProxy suffer seeded faults while clients write. The checker then judges what was recorded.

JAILD_TEST_SEED sets the seed, and JAILD_TEST_ROUNDS the long form's rounds: a number, or their names with commas.
The seed fixes the faults and their timing, but not the hosts' races. build/chaos/SEED keeps the history and the logs.
"""

import os
import random
import shutil
import time

import msgspec
import pytest

from tests.cluster.chaos import checker
from tests.cluster.chaos.faults import ROUNDS, Faults
from tests.cluster.chaos.history import History
from tests.cluster.chaos.traffic import USERS, Traffic
from tests.cluster.rig.cluster import Cluster
from tests.support import ROOT, until

LEASE = 5
POLICY = '[limits]\nworkspace = "64MiB"\n'


def survive(rounds, seed):
    print(f"\nseed {seed}", flush=True)
    history = History(LEASE)
    with Cluster(fake_clocks="abc", policy=POLICY, lease=LEASE, checkpoint_interval=8) as cluster:
        try:
            record(cluster, history, rounds, seed)
        finally:
            keep(cluster, history, ROOT / "build" / "chaos" / str(seed))
        counts = checker.counts(history)
        print(*(f"{count:6}  {what}" for what, count in counts.items()), sep="\n")
        found = [f"{clock(each.time)} {each.broken.value}: {each.detail}" for each in checker.violations(history)]
        assert not found, "\n".join([f"with seed {seed}:", *found[:30]])
    return counts


def record(cluster, history, rounds, seed):
    def checkpointed():
        return sum(bool(each["checkpoint"]) for each in cluster.status()["users"]) == len(USERS)

    with Traffic(cluster, history, seed) as traffic:
        until(lambda: not traffic.unwritten_since(0), "the first writes")
        until(lambda: time.sleep(0.5) or checkpointed(), "the first checkpoints", 90)  # or the sandbox could vanish
        faults = Faults(cluster, traffic, history, random.Random(seed))
        for number, name in enumerate(rounds, 1):
            played = faults.play(name)
            print(f"{number:3} {clock(played.start)} {played.end - played.start:5.1f} s  {played.name}", flush=True)
            if played.complaints:
                break
    traffic.collect()


def keep(cluster, history, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "history.json").write_bytes(msgspec.json.encode(history))
    for log in cluster.dir.glob("*.log"):
        shutil.copy(log, folder)


def clock(seconds):
    return time.strftime("%T", time.localtime(seconds))


def schedule(wanted, seed):
    """Every kind of round comes once before any comes again."""
    if not wanted.isdigit():
        return wanted.split(",")
    chance = random.Random(seed)
    return [name for _ in range(int(wanted)) for name in chance.sample(ROUNDS, len(ROUNDS))][: int(wanted)]


def test_a_drain_a_kill_and_an_outage_break_no_promise():
    counts = survive(["drain", "kill", "lose_etcd"], int(os.environ.get("JAILD_TEST_SEED", 1)))
    assert counts["moves by a drain"] and counts["fail-overs reported"]


@pytest.mark.long
@pytest.mark.timeout(7200)
def test_fifty_rounds_of_every_fault_break_no_promise():
    seed = int(os.environ.get("JAILD_TEST_SEED") or random.randrange(10**6))
    rounds = schedule(os.environ.get("JAILD_TEST_ROUNDS", "50"), seed)
    counts = survive(rounds, seed)
    assert counts["rounds"] == len(rounds)
    if set(rounds) == set(ROUNDS):
        assert counts["moves by a drain"] and counts["writes rolled back"] and counts["downloads"]
        assert counts["fail-overs reported"] > 4 * counts["reports that may have gone astray"]
