"""What can be learned of a job or a context once its session, or its supervisor, is gone."""

import json
import os
import time

import pytest

from tests.support import Host, new_user, until

POLICY = '[limits]\nworkspace = "64MiB"\nmemory = "128MiB"\noutput = "300KiB"\n'
NEVER = "\0never"


@pytest.fixture(scope="module")
def own():
    with Host(POLICY, "[host]\nsessions = 2\n") as running:
        yield running, running.mcp()


@pytest.fixture
def mcp(own):
    own[1].user = new_user()
    yield own[1]
    own[1].call("stop_session")


def cell(mcp, code="true", **arguments):
    return mcp.code("bash", code, context="c", **arguments)


def active(host):
    return {each["user"] for each in json.loads(host.cli("workspace", "list", "--json").stdout) if each["active"]}


def context_id(mcp):
    return mcp.call("get_session_info")["contexts"][0]["jobId"]


def test_results_and_reasons_outlast_idling():
    with Host(POLICY + "idle = 1\n") as host:
        mcp = host.mcp()
        job = mcp.call("start_job", command="printf 'a\\rb'; exit 3", pty=True, wait_for=NEVER)["jobId"]
        cell(mcp)
        until(lambda: not active(host))
        mcp.call("read_job", job_id=job).has(status="error", exitCode=3, output="a\rb", screen="b")
        mcp.call("stop_job", job_id=job).has(exitCode=3)
        mcp.call("write_job", job_id=job, input="x").refused("finished", "conflict")
        mcp.call("read_job", job_id=job, user_id="another").refused(code="not_found")
        assert not active(host) and "another" not in host.cli("workspace", "list").stdout
        cell(mcp).has(contextFresh=True).notes("(idle)")


def test_a_restart_keeps_results_and_says_what_it_ended(own, mcp):
    host, _ = own
    done = mcp.call("start_job", command="seq 100000; exit 3", wait_for=NEVER)["jobId"]
    before = mcp.call("read_job", job_id=done).notes("output limit")
    running = mcp.call("start_job", command="echo up; sleep 60", wait_for="up")["jobId"]
    cell(mcp)
    host.stop()
    host.start()
    assert mcp.call("read_job", job_id=done) == before
    mcp.call("read_job", job_id=running).has(status="cancelled", output="up\n").notes("service")
    cell(mcp).has(contextFresh=True).notes("service")
    cell(mcp).has(contextFresh=False, notes=[])


def test_what_ran_at_a_crash_is_reported_as_lost(own, mcp):
    host, _ = own
    done = mcp.call("start_job", command="echo 42", wait_for=NEVER)["jobId"]
    running = mcp.call("start_job", command="echo up; sleep 60", wait_for="up")["jobId"]
    cell(mcp)
    host.kill()
    host.start()
    mcp.call("read_job", job_id=done).has(status="ok", output="42\n")
    mcp.call("read_job", job_id=running).has(status="error", exitCode=None, output="up\n").notes("lost")
    cell(mcp).has(contextFresh=True).notes("crashed")


def test_a_result_expires_an_hour_after_the_job_s_end_however_old_its_output(own, mcp):
    host, _ = own
    old, recent = (mcp.call("start_job", command="echo 42", wait_for=NEVER)["jobId"] for _ in range(2))
    host.stop()
    for path in [*host.state.glob(f"jobs/*/{old}/*"), *host.state.glob(f"jobs/*/{recent}/0")]:
        os.utime(path, (time.time() - 3601,) * 2)
    host.start()
    until(lambda: not list(host.state.glob(f"jobs/*/{old}")))
    mcp.call("read_job", job_id=old).refused("60 minutes", "not_found")
    mcp.call("read_job", job_id=recent).has(output="42\n")


def test_a_disabled_user_s_results_are_closed_and_a_purged_one_s_are_gone(own, mcp):
    host, _ = own
    job = mcp.call("start_job", command="echo up; sleep 60", wait_for="up")["jobId"]
    cell(mcp)
    (folder,) = host.state.glob(f"jobs/*/{job}")
    host.cli("user", "disable", mcp.user, check=True)
    mcp.call("read_job", job_id=job).refused(code="not_allowed")
    host.cli("user", "enable", mcp.user, check=True)
    mcp.call("read_job", job_id=job).has(status="cancelled", output="up\n")
    host.cli("user", "purge", mcp.user, check=True)
    assert not folder.parent.exists()
    mcp.call("read_job", job_id=job).refused(code="not_found")
    cell(mcp).has(contextFresh=True, notes=[])


def test_a_context_that_made_room_for_other_sessions_says_so(mcp):
    cell(mcp)
    others = [new_user(), new_user()]
    for user in others:
        cell(mcp, user_id=user)
    cell(mcp).has(contextFresh=True).notes("[host] sessions")
    for user in others:
        mcp.call("stop_session", user_id=user)


def test_a_context_that_the_operator_killed_says_so_even_after_a_refused_call(own, mcp):
    cell(mcp)
    own[0].cli("kill", context_id(mcp), check=True)
    cell(mcp, working_directory="missing").refused("missing")
    mcp.call("stop_session")
    cell(mcp).has(contextFresh=True).notes("operator")


@pytest.mark.parametrize(
    ("code", "words"),
    [("kill -9 $$", "between calls"), ("head -c 200M /dev/zero | tail -c 200M; kill -9 $$", "128 MiB memory limit")],
)
def test_a_context_that_died_between_calls_says_how(mcp, code, words):
    cell(mcp, f"(until [ -e go ]; do sleep .02; done; {code}) &")
    mcp.write("go", "")
    until(lambda: not mcp.call("get_session_info")["contexts"])
    cell(mcp).has(contextFresh=True).notes(words)


def test_a_context_that_its_user_stopped_needs_no_reason(mcp):
    cell(mcp)
    mcp.call("stop_job", job_id=context_id(mcp))
    cell(mcp).has(contextFresh=True, notes=[])
    mcp.call("stop_session")
    cell(mcp).has(contextFresh=True, notes=[])
