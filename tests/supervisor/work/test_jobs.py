"""Background jobs, through the MCP tools."""

import json

import pytest
import trio

from tests.support import Host, new_user, pids_of, unique_sleep, until

SMALL = '[limits]\njobs = 2\noutput = "1MiB"\ninline_output = "1KiB"\njob_timeout = 100\nmemory = "128MiB"\n'


@pytest.fixture(scope="module")
def _small_front_end():
    with Host(SMALL) as host:
        yield host.mcp("--max-output", "4096")


@pytest.fixture
def small(_small_front_end):
    _small_front_end.user = new_user()
    yield _small_front_end
    _small_front_end.call("stop_session")


def start(mcp, command, **arguments):
    return mcp.call("start_job", command=command, **arguments)


def finished(mcp, command, **arguments):
    return start(mcp, command, wait_for="\0never", wait_seconds=50, **arguments)


def pages(mcp, job):
    position = {}
    while True:
        page = mcp.call("read_job", job_id=job, wait_seconds=20, **position)
        yield page["output"]
        if page["status"] != "running" and not page["moreOutput"]:
            return
        position = {"cursor": page["nextCursor"]}


def test_a_job_reports_both_streams_in_order_and_its_exit_code(mcp):
    job = finished(mcp, "echo one; echo two >&2; echo three; exit 3")
    job.has(output="one\ntwo\nthree\n", status="error", exitCode=3, matched=False).notes("ended without")
    assert not job.is_error and "screen" not in job


def test_input_says_where_the_unread_output_before_it_is(mcp):
    job = start(mcp, "echo one; until [ -e go ]; do sleep .02; done; echo two; touch said; cat", wait_for="one")
    mcp.sh("touch go; until [ -e said ]; do sleep .02; done")
    mcp.call("write_job", job_id=job["jobId"], input="a\n", wait_for="a\n").has(output="a\n").notes(job["nextCursor"])
    mcp.call("write_job", job_id=job["jobId"], input="b\n", wait_for="b\n").has(output="b\n", notes=[])


def test_a_cursor_gives_only_what_is_new_and_can_be_used_again(mcp):
    job = start(mcp, "echo one; read; echo two; read", wait_for="one").has(status="running", exitCode=None)
    mcp.call("read_job", job_id=job["jobId"], cursor=job["nextCursor"]).has(output="", nextCursor=job["nextCursor"])
    mcp.call("write_job", job_id=job["jobId"], input="\n", wait_seconds=20).has(output="two\n")
    for _ in range(2):
        mcp.call("read_job", job_id=job["jobId"], cursor=job["nextCursor"]).has(output="two\n")


def test_wait_for_finds_text_that_arrives_in_pieces_and_in_colour(mcp):
    command = r"printf 'rea'; sleep .1; printf '\033[1'; sleep .1; printf ';32mdy\n'; sleep 60"
    start(mcp, command, wait_for="ready").has(matched=True, status="running")


def test_wait_for_gives_up_in_time_and_says_so(mcp):
    start(mcp, "sleep 60", wait_for="a.*", wait_seconds=0.1).has(matched=False, status="running").notes("nextCursor")


def test_a_long_wait_is_clamped(mcp):
    start(mcp, "echo hi", wait_seconds=600).has(output="hi\n").notes("clamped")


def test_wait_for_searches_past_the_first_page_and_shows_the_match(small):
    job = start(small, "seq 20000; echo READY; seq 2000; sleep 60", wait_for="READY").has(matched=True)
    assert "20000\nREADY" in job["output"] and len(job["output"]) <= 1024
    cursor = next(note for note in job["notes"] if "earlier bytes" in note).split("cursor ")[1].split()[0]
    assert small.call("read_job", job_id=job["jobId"], cursor=cursor)["output"].startswith("1\n2\n")


def test_wait_for_finds_text_that_straddles_two_pages(small):
    job = finished(small, "printf '%1021s' ''; echo READY; printf '%3000s' ''")["jobId"]
    assert "READY" in small.call("read_job", job_id=job, wait_for="READY", wait_seconds=0).has(matched=True)["output"]


def test_pages_lose_nothing_and_split_no_character(small):
    job = start(small, "for i in {1..900}; do printf 'é€😀'; done; printf '\\xff\\xe2'")["jobId"]
    found = list(pages(small, job))
    assert "".join(found) == "é€😀" * 900 + "\ufffd\ufffd"
    assert max(len(page.encode()) for page in found[:-1]) <= 1024


def test_the_front_end_s_flags_bind_jobs(host, mcp):
    job = start(mcp, "seq 1000; cat", wait_for="1000")["jobId"]
    limited = host.mcp("--max-output", "10", execution=False)
    limited.user = mcp.user
    limited.call("read_job", job_id=job).has(output="1\n2\n3\n4\n5\n", moreOutput=True)
    start(limited, "true").refused("--allow-execution")
    limited.call("write_job", job_id=job, input="x").refused("--allow-execution")
    limited.call("stop_job", job_id=job).has(status="cancelled", output="\n999\n1000\n")


def test_a_flood_drops_the_oldest_output_and_a_stale_cursor_is_refused(small):
    job = start(small, "echo first; read; seq 500000; echo last", wait_for="first")
    ended = small.call("write_job", job_id=job["jobId"], input="\n", wait_for="\0never").has(status="ok")
    assert ended["output"].endswith("500000\nlast\n")
    small.call("read_job", job_id=job["jobId"], cursor=job["nextCursor"]).refused("stale", "invalid_argument")
    whole = "first\n" + "".join(f"{n}\n" for n in range(1, 500001)) + "last\n"
    small.call("read_job", job_id=job["jobId"]).notes("output limit").has(output=whole[-(1 << 20) :][:1024])


def test_a_flooding_job_holds_up_neither_calls_nor_its_own_end(small):
    job = start(small, "timeout 60 yes", wait_for="n", wait_seconds=0.3).has(matched=False)["jobId"]
    small.sh("echo hi").prints("hi\n")
    small.call("stop_job", job_id=job).has(status="cancelled")


def test_a_cursor_serves_only_its_own_job(mcp):
    one, other = finished(mcp, "echo a"), finished(mcp, "echo bbbb")
    for cursor in (one["nextCursor"], "0", "c-1", "é", "c" + "f" * 99):
        mcp.call("read_job", job_id=other["jobId"], cursor=cursor).refused("nextCursor", "invalid_argument")


def test_input_arrives_verbatim_and_eof_ends_it(mcp):
    job = start(mcp, "od -An -c; read; sleep 60")["jobId"]
    mcp.call("write_job", job_id=job, input="a\r\n\x03", wait_seconds=0).has(output="")
    answer = mcp.call("write_job", job_id=job, input="", eof=True, wait_for="003")
    assert answer["output"].split() == ["a", "\\r", "\\n", "003"]
    mcp.call("write_job", job_id=job, input="more").refused("closed", "conflict")


def test_input_to_a_finished_job_is_refused(mcp):
    mcp.call("write_job", job_id=finished(mcp, "true")["jobId"], input="x").refused("finished", "conflict")


def test_a_job_that_never_reads_holds_up_only_its_writer(mcp):
    job = start(mcp, "sleep 60")["jobId"]
    writing = mcp.begin("write_job", job_id=job, input="x" * (1 << 20))
    mcp.sh("echo hi").prints("hi\n")
    mcp.call("read_job", job_id=job).has(status="running")
    mcp.finish(writing).refused("did not read", "busy")


def test_another_user_s_job_is_refused_like_an_unknown_one(mcp):
    job = start(mcp, "sleep 60")["jobId"]
    for tool, more in (("read_job", {}), ("write_job", {"input": "x"}), ("stop_job", {})):
        foreign = mcp.call(tool, job_id=job, user_id=new_user(), **more).refused(code="not_found")
        unknown = mcp.call(tool, job_id="job-0", **more).refused(code="not_found")
        assert foreign.text.replace(job, "job-0") == unknown.text


def test_one_job_too_many_is_refused_until_one_is_stopped(small):
    job = start(small, "sleep 60")["jobId"]
    small.code("bash", "true", context="c").prints("")
    start(small, "true").refused(job, "busy")
    small.code("bash", "true", context="d").refused("(jobs). End one with stop_job", "busy")
    small.call("stop_job", job_id=job)
    finished(small, "true").has(status="ok")


def test_a_job_that_cannot_start_takes_no_place(small):
    for _ in range(3):
        start(small, "true", working_directory="missing").refused("does not exist")
    small.sh("mkdir d")
    assert finished(small, "pwd", working_directory="d")["output"].endswith("/d\n")


def test_limits_end_a_job_and_keep_its_output(small):
    finished(small, "echo hi; sleep 60", timeout_seconds=0.5).has(status="timeout", output="hi\n").notes("0.5 s")
    finished(small, "true", timeout_seconds=1000).notes("clamped")
    finished(small, "python3 -c 'b\"x\" * (300 << 20)'").has(status="out_of_memory")


def test_stop_job_ends_every_process_and_may_be_repeated(mcp):
    sleep = unique_sleep()
    job = start(mcp, f"trap '' TERM; setsid {sleep} & echo up; wait", wait_for="up")["jobId"]
    until(lambda: pids_of(sleep))
    for _ in range(2):
        mcp.call("stop_job", job_id=job).has(status="cancelled", output="up\n")
        assert not pids_of(sleep)


def test_a_job_put_in_the_background_is_told_why_it_ended(mcp):
    finished(mcp, "sleep 60 &").has(status="ok").notes("drop the &")


def test_the_latest_finished_jobs_are_listed_and_older_ones_can_still_be_read(small):
    jobs = [finished(small, f"echo {n}")["jobId"] for n in range(19)]
    assert [job["jobId"] for job in small.call("get_session_info")["jobs"]] == jobs[2:]
    small.call("read_job", job_id=jobs[0]).has(status="ok", output="0\n")


async def test_a_job_survives_its_connection_and_ends_with_its_session(host, mcp):
    sleep = unique_sleep()
    async with host.client() as client:
        job = await client.start_job(f"read; echo up; {sleep}", user=mcp.user)
    mcp.call("write_job", job_id=job.id, input="\n", wait_for="up").has(matched=True)
    until(lambda: pids_of(sleep))
    mcp.call("stop_session")
    assert not pids_of(sleep)
    mcp.call("read_job", job_id=job.id).has(status="cancelled", output="up\n")


@pytest.mark.parametrize("how", ["cancelled", "killed"])
def test_nothing_is_left_of_a_job_whose_caller_never_got_its_id(host, mcp, how):
    sleep, caller = unique_sleep(), host.mcp()
    logs = set(host.state.glob("jobs/*/job-*"))
    request = caller.begin("start_job", command=sleep, ports=[8000], wait_for="never", user_id=mcp.user)
    until(lambda: pids_of(sleep))
    if how == "killed":
        caller.process.kill()
    else:
        caller.send({"method": "notifications/cancelled", "params": {"requestId": request}})
    until(lambda: not pids_of(sleep) and set(host.state.glob("jobs/*/job-*")) <= logs)
    mcp.call("get_session_info").has(jobs=[])
    start(mcp, "sleep 60", ports=[8000]).has(status="running")


async def test_a_start_that_is_cancelled_at_any_moment_leaves_no_job(host, mcp):
    sleep, cancelled = unique_sleep(), 0
    async with host.client() as client:
        for step in range(24):
            with trio.move_on_after(0.0005 * 1.3**step) as scope:
                job = await client.start_job(sleep, user=mcp.user)
            cancelled += scope.cancelled_caught
            if not scope.cancelled_caught:
                await client.stop_job(job.id, user=mcp.user)
    assert cancelled
    until(lambda: all(job["status"] != "running" for job in mcp.call("get_session_info")["jobs"]))
    until(lambda: not pids_of(sleep))


def test_jobs_and_contexts_are_listed_and_the_operator_can_kill_them(host, mcp):
    job = start(mcp, "sleep 60")["jobId"]
    mcp.python("x = 1", context="data")
    info = mcp.call("get_session_info")
    assert [(each["jobId"], each["command"]) for each in info["jobs"]] == [(job, "sleep 60")]
    [context] = info["contexts"]
    assert (context["name"], context["language"]) == ("data", "python")
    listed = [each for each in json.loads(host.cli("ps", "--json").stdout) if each["user"] == mcp.user]
    assert {each["id"]: each["kind"] for each in listed} == {job: "job", context["jobId"]: "context"}
    assert host.cli("kill", job, context["jobId"]).returncode == 0
    mcp.call("read_job", job_id=job).has(status="cancelled")
    mcp.python("'x' in dir()", context="data").prints("False\n").has(contextFresh=True)


def test_output_that_grows_while_it_is_read_is_not_taken_for_a_full_page(mcp):
    command = "for i in $(seq 60); do echo $i; sleep 0.001; done; echo end"
    for _ in range(10):
        assert mcp.call("start_job", command=command, wait_for="end")["output"].split()[:-1] == [
            *map(str, range(1, 61))
        ]
