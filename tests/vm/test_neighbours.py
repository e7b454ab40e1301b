"""Under systemd too, one user's ordinary load costs no other."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from tests.vm.machine import FrontEnd, Machine, Sleeper, printed, until

pytestmark = pytest.mark.vm

USERS = ("quiet", "hog", "capped")


@pytest.fixture(autouse=True)
def _stop_sessions(alice: FrontEnd) -> Iterator[None]:
    yield
    for user in USERS:
        alice.call("stop_session", user_id=user)


def start(alice: FrontEnd, user: str, command: str) -> str:
    job = str(alice.call("start_job", command=f"{command}; echo ready; sleep 280", user_id=user)["jobId"])

    def settled() -> bool:
        page = alice.call("read_job", job_id=job, user_id=user)
        return "ready" in page["output"] or page["status"] != "running"

    until(settled, "the job")
    return job


def ended(alice: FrontEnd, user: str, jobs: list[str]) -> list[dict[str, Any]]:
    return [page for job in jobs if (page := alice.call("read_job", job_id=job, user_id=user))["status"] != "running"]


def test_each_user_has_a_slice_that_goes_with_their_last_jail(service: Machine, alice: FrontEnd) -> None:
    calls = [Sleeper(service, alice, user_id=user) for user in ("hog", "hog", "quiet")]
    first, same, other = (Path(call.cgroup).parent for call in calls)
    assert first == same != other and str(first.parent) == "/jaild.slice"
    assert service.show(first.name, "CPUWeight", "IOWeight") == {"CPUWeight": "100", "IOWeight": "100"}
    assert {"cpu", "io"} <= set(service(f"cat /sys/fs/cgroup{first}/cgroup.controllers").split())
    for call in calls:
        printed(call.wake())
    alice.call("stop_session", user_id="hog")
    until(lambda: not service(f"systemctl list-units --all --no-legend {first.name}"), "the slice to go", 60)


def test_the_cpu_is_shared_by_user(service: Machine, alice: FrontEnd) -> None:
    def used() -> list[float]:
        jails = json.loads(service("jaild ps --all --json", "alice"))
        return [sum(jail["cpu_ms"] for jail in jails if jail["user"] == user) for user in ("hog", "quiet")]

    for user in ["hog"] * 6 + ["quiet"] * 2:
        alice.call("start_job", command="while ((SECONDS < 280)); do :; done", user_id=user)
    before = used()
    until(lambda: used()[0] > before[0] + 8000, "the CPU to be used")
    hog, quiet = (now - then for now, then in zip(used(), before, strict=True))
    assert quiet > 0.65 * hog


def test_the_memory_hog_is_the_one_that_is_stopped(alice: FrontEnd) -> None:
    printed(alice.sh("head -c 300M /dev/zero >/tmp/mine", context="c", user_id="quiet", timeout_seconds=200))
    jobs = [start(alice, "hog", "head -c 450M /dev/zero >/tmp/a") for _ in range(4)]
    (lost,) = until(lambda: ended(alice, "hog", jobs), "a job to be killed")
    assert lost["status"] == "out_of_memory" and "2 GiB" in " ".join(lost["notes"])
    assert printed(alice.sh("stat -c %s /tmp/mine", context="c", user_id="quiet")) == f"{300 << 20}\n"


def test_user_memory_bounds_a_users_jails_together(alice: FrontEnd) -> None:
    hold = 'exec python3 -c \'import time; x = b"x" * (150 << 20); print("ready"); time.sleep(280)\''
    jobs = [start(alice, "capped", hold) for _ in range(2)]
    (lost,) = until(lambda: ended(alice, "capped", jobs), "a job to be killed")
    assert lost["status"] == "out_of_memory" and "user_memory" in " ".join(lost["notes"])


def test_idle_contexts_claim_no_disk_and_eval_code_makes_no_workspace(service: Machine, alice: FrontEnd) -> None:
    for user in USERS[:2]:
        printed(alice.sh("x=1", context="c", user_id=user))
    service("fallocate -l $(($(df -B1 --output=avail /var/lib | tail -n 1) - (2 << 30))) /var/lib/filler")
    try:  # less than one quota is left
        assert printed(alice.sh("echo hi", user_id="capped")) == "hi\n"
        assert printed(alice.call("eval_code", language="sh", code="echo hi", user_id="episode")) == "hi\n"
        assert printed(alice.sh("echo $x", context="c", user_id="quiet")) == "1\n"
    finally:
        service("rm /var/lib/filler")
    assert "episode" not in service("jaild workspace list", "alice")


def test_a_job_is_paused_while_the_disk_is_nearly_full(service: Machine, alice: FrontEnd) -> None:
    job, doomed = (alice.call("start_job", command="read; echo on", user_id="hog")["jobId"] for _ in range(2))
    service("fallocate -l $(($(df -B1 --output=avail /var/lib | tail -n 1) - (400 << 20))) /var/lib/filler")
    try:
        frozen = "grep -l 'frozen 1' /sys/fs/cgroup/jaild.slice/*/*.scope/cgroup.events | wc -l"
        until(lambda: service(frozen) == "2", "the jobs to be paused", 60)
        assert "disk" in " ".join(alice.call("write_job", job_id=job, input="\n", user_id="hog")["notes"])
        assert alice.call("stop_job", job_id=doomed, user_id="hog")["status"] == "cancelled"
        assert not ended(alice, "hog", [job])
    finally:
        service("rm /var/lib/filler")
    assert until(lambda: ended(alice, "hog", [job]), "the job to go on")[0]["output"] == "on\n"


def test_a_finished_jobs_result_outlasts_its_session_and_a_restart(service: Machine, alice: FrontEnd) -> None:
    job = alice.call("start_job", command="echo 42; exit 3", user_id="capped")["jobId"]
    until(lambda: '"capped"' not in service("jaild ps --all --json", "alice"), "the session to idle out")
    service("systemctl restart jaild.service")
    (page,) = ended(alice, "capped", [job])
    assert (page["exitCode"], page["output"]) == (3, "42\n")
