"""One user's ordinary load costs no other."""

import json
import os

import pytest

from tests.security.harness import Blocking
from tests.support import Host, until

SMALL = '[limits]\nworkspace = "64MiB"\n'
SPIN = "while ((SECONDS < 60)); do :; done"
HOLD = {
    "files": "head -c {0}M /dev/zero >/tmp/a; echo ready; sleep 100",
    "programs": 'python3 -c \'import time; x = b"x" * ({0} << 20); print("ready"); time.sleep(100)\'',
}


def hold(mcp, user, mebibytes, kind="files"):
    return mcp.call("start_job", command=HOLD[kind].format(mebibytes), wait_for="ready", user_id=user)["jobId"]


def killed(mcp, user, jobs):
    results = (mcp.call("read_job", job_id=job, user_id=user) for job in jobs)
    return [result for result in results if result["status"] != "running"]


def test_the_cpu_is_shared_by_user_and_not_by_jail(host):
    """On one core, since with more the shares depend on where the kernel puts each process. By jail, it is 0.25."""

    def used():
        jails = client.jails()
        return {user: sum(each.cpu_ms for each in jails if each.user == user) for user in jobs}

    core = min(os.sched_getaffinity(0))
    jobs = {"many": 8, "few": 2}
    with Blocking(host, tenant="cpu") as client:
        for user, count in jobs.items():
            for _ in range(count):
                client.start_job(f"taskset -c {core} bash -c '{SPIN}'", user=user)
        before = used()
        until(lambda: used()["many"] > before["many"] + 1500, "the CPU to be used")
        after = used()
        for user in jobs:
            client.stop_session(user=user)
    assert after["few"] - before["few"] > 0.75 * (after["many"] - before["many"])


@pytest.fixture(scope="module")
def short_of_memory():
    with Host(SMALL, '[host]\nmemory = "1GiB"') as running:
        yield running.mcp()


@pytest.mark.parametrize("kind", HOLD)
@pytest.mark.parametrize("grows", ["hog", "quiet"])
def test_the_user_who_holds_most_loses_a_jail_and_is_told_of_the_hosts_limit(short_of_memory, kind, grows):
    def grow_the_quiet_user():
        mcp.python("x = b'x' * (280 << 20)", context="c", user_id="quiet").prints("")

    mcp = short_of_memory
    for user in ("hog", "quiet"):
        mcp.call("stop_session", user_id=user)
    if grows == "hog":
        grow_the_quiet_user()
    jobs = [hold(mcp, "hog", 150, kind) for _ in range(5)]
    if grows == "quiet":
        grow_the_quiet_user()
    lost = until(lambda: killed(mcp, "hog", jobs), "a job to be killed")
    mcp.python("len(x) >> 20", context="c", user_id="quiet").prints("280\n")
    for result in lost:
        result.has(status="out_of_memory").notes("1 GiB").notes("[host] memory")
    assert len(killed(mcp, "hog", jobs)) <= 2


def test_cached_files_are_not_mistaken_for_a_shortage_of_memory():
    with Host(config='[host]\nmemory = "256MiB"') as host:
        mcp = host.mcp()
        mcp.sh("head -c 400M /dev/zero >big; cat big big | wc -c", timeout_seconds=120).prints(f"{800 << 20}\n")


def test_user_memory_bounds_all_of_one_users_jails_and_nobody_elses():
    with Host(SMALL + 'user_memory = "256MiB"') as host:
        mcp = host.mcp()
        others = [hold(mcp, "other", 150, "programs")]
        jobs = [hold(mcp, "a", 150, "programs") for _ in range(2)]
        (lost,) = until(lambda: killed(mcp, "a", jobs), "a job to be killed")
        lost.has(status="out_of_memory").notes("256 MiB").notes("user_memory")
        assert not killed(mcp, "other", others)


@pytest.fixture(scope="module")
def few_places():
    with Host(SMALL, "[host]\njails = 2\nsessions = 3\nqueue_timeout = 20") as running:
        yield running


def test_idle_contexts_and_quiet_jobs_hold_no_place(few_places):
    mcp = few_places.mcp()
    for n in range(3):
        mcp.sh(f"x={n}", context=f"c{n}", user_id="a").prints("")
        mcp.call("start_job", command="sleep 100", user_id="b").has(status="running")
    mcp.sh("echo served", user_id="c").prints("served\n")
    mcp.sh("echo $x", context="c1", user_id="a").prints("1\n")
    for user in "abc":
        mcp.call("stop_session", user_id=user)


def test_eval_code_makes_no_workspace_and_evicts_no_session(few_places):
    mcp = few_places.mcp()
    for user in "abc":
        mcp.sh("x=1", context="c", user_id=user).prints("")
    code = "seq 3000; curl -sS localhost:9; python3 -c 'import absent'"  # its notes must not start a session either
    for request in [mcp.begin("eval_code", language="sh", code=code, user_id=f"episode{n}") for n in range(8)]:
        mcp.finish(request).has(status="error").notes("localhost")
    for user in "abc":
        mcp.sh("echo $x", context="c", user_id=user).prints("1\n")
        mcp.call("stop_session", user_id=user)
    listed = json.loads(few_places.cli("workspace", "list", "--json", check=True).stdout)
    assert not [each for each in listed if each["user"].startswith("episode")]
    few_places.cli("user", "purge", "episode0", check=True)


def test_eval_codes_long_output_can_still_be_read(mcp):
    saved = mcp.call("eval_code", language="sh", code="seq 200000")["stdout_file"]
    mcp.sh(f"wc -l <{saved}").prints("200000\n")


def test_stop_session_ends_eval_code_too(host, mcp):
    request = mcp.begin("eval_code", language="sh", code="sleep 25")
    with Blocking(host) as client:
        until(lambda: any((jail.user, jail.kind) == (mcp.user, "call") for jail in client.jails()), "the call")
    mcp.call("stop_session").has(stopped=True)
    mcp.finish(request).has(status="cancelled")


def test_a_backup_leaves_eval_code_running(few_places):
    mcp = few_places.mcp()
    mcp.write("f", "x")
    mcp.call("stop_session")
    request = mcp.begin("eval_code", language="sh", code="sleep 4; echo done")
    few_places.cli("backup", few_places.dir / "backup", check=True)
    mcp.finish(request).prints("done\n")


def test_the_hosts_limit_on_tasks_is_not_blamed_on_the_jail():
    with Host(SMALL, "[host]\ntasks = 30") as host:
        program = "import os, time\nfor _ in range(60):\n    if not os.fork(): time.sleep(20); os._exit(0)"
        host.mcp().python(program).has(status="error").notes("[host] tasks")
