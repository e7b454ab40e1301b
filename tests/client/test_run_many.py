import itertools
from functools import partial

import anyio
import pytest

from jaild.client import Client, JaildError, SyncClient, in_order
from tests.support import Host, pids_of, unique_sleep, until

AWAIT_GO = "for _ in $(seq 600); do [ -e go ] && exit; sleep 0.05; done; exit 1"


@pytest.fixture(params=["asyncio", "trio", "threads"])
def consume(request, host, user):
    """Hands each result to `take` until that returns true, and then calls `afterwards` while the loop still runs."""

    def in_threads(programs, take, afterwards=lambda: None, socket=host.socket, **options):
        with SyncClient(socket) as client:
            for result in client.run_many(programs, user=user, **options):
                if take(result):
                    break
            afterwards()

    async def main(programs, take, afterwards=lambda: None, socket=host.socket, **options):
        async with Client(socket) as client:
            async for result in client.run_many(programs, user=user, **options):
                if take(result):
                    break
            await anyio.to_thread.run_sync(afterwards)

    if request.param == "threads":
        return in_threads
    return lambda *arguments, **options: anyio.run(partial(main, *arguments, **options), backend=request.param)


def test_results_keep_their_order_and_a_refusal_takes_only_its_own_place(consume):
    results = []
    wrong = [{"code": "", "language": "klingon"}, {"code": "", "langauge": "python"}, None]
    consume(["sleep 0.1; cat", *wrong, {"code": "cat", "stdin": "own"}, b"exit 3"], results.append, stdin="default")
    seen = [each.code if isinstance(each, JaildError) else (each.exit_code, each.stdout.text) for each in results]
    assert seen[0] == (0, "default") and seen[2:] == ["invalid_argument"] * 2 + [(0, "own"), (3, "")]
    assert "klingon" in results[1].message


def test_a_slow_program_does_not_idle_the_others(consume):
    results = []
    consume([AWAIT_GO, *["true"] * 10, "touch go"], results.append, concurrency=2)
    assert [each.status for each in results] == ["ok"] * 12


def test_no_more_run_at_once_than_were_asked_for(consume):
    results = []
    consume(["mkdir alone && sleep 0.02 && rmdir alone"] * 4, results.append, concurrency=1)
    assert [each.status for each in results] == ["ok"] * 4


def test_results_that_wait_for_a_slow_one_are_bounded(consume, monkeypatch):
    monkeypatch.setattr(in_order, "MAX_HELD", 50_000)
    numbers = itertools.count()
    consume(("head -c 20000 /dev/zero" if n else "sleep 0.4" for n in numbers), lambda _: True, concurrency=2)
    assert next(numbers) < 12


def test_leaving_the_loop_kills_what_still_runs(consume):
    sleep = unique_sleep()
    programs = itertools.chain([AWAIT_GO], itertools.repeat(f"touch go; {sleep}"))
    consume(programs, lambda _: until(lambda: pids_of(sleep)), lambda: until(lambda: not pids_of(sleep)))


def test_an_error_in_the_input_comes_after_the_results_before_it(consume):
    results = []
    with pytest.raises(ZeroDivisionError):
        consume((f"echo {6 // n}" for n in (2, 1, 0)), results.append)
    assert [each.stdout.text for each in results] == ["3\n", "6\n"]


@pytest.mark.long
def test_more_concurrency_than_the_policy_queues_loses_no_program(consume):
    results = []
    with Host("[limits]\ncalls = 1\nqueue = 1") as small:
        consume(["true"] * 6, results.append, socket=small.socket, concurrency=6)
    assert [each.status for each in results] == ["ok"] * 6


async def test_the_next_program_may_depend_on_the_last_result(client, user):
    send, receive = anyio.create_memory_object_stream(1)
    with send, receive:
        await send.send("echo 1")
        async with client.run_many(receive, user=user) as results:
            await send.send(f"echo $((1 + {(await anext(results)).stdout.text}))")
            assert (await anext(results)).stdout.text == "2\n"
