"""The queue alone, on a clock that jumps."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from jaild.policy.config import Host
from jaild.protocol.identity import Who
from jaild.supervisor.sessions import pacing
from jaild.supervisor.sessions.admission import MAX_WAITING_PER_USER, Admission, Queue
from tests.supervisor.helpers import refused

A, B, C = (Who("tenant", user) for user in "abc")


def queue(jails, cores=1000, cpu_of_calls=lambda who: {}):
    return Admission(Host(jails=jails, queue_timeout=45), pacing.Pacing(cpu_of_calls, cores))


async def ask_for(nursery, admission, users, granted, seconds=1, limit=8):
    async def call(who):
        ticket = await admission.enter(who, limit)
        granted.append(who.user)
        try:
            await trio.sleep(seconds)
        finally:
            admission.leave(ticket)

    for who in users:
        nursery.start_soon(call, who)
        await wait_all_tasks_blocked()


async def test_users_take_turns_however_much_each_asks_for(autojump_clock):
    admission, granted = queue(jails=1), []
    async with trio.open_nursery() as nursery:
        await ask_for(nursery, admission, [A] * 5 + [B] * 2 + [C], granted)
    assert "".join(granted) == "aabcabaa" and admission.total == 0


async def test_a_free_place_goes_to_whoever_holds_least(autojump_clock):
    admission, granted = queue(jails=3), []
    held = [await admission.enter(A, 8) for _ in range(3)]
    async with trio.open_nursery() as nursery:
        await ask_for(nursery, admission, [A, B], granted)
        admission.leave(held[0])
    assert granted == ["b", "a"]


async def test_a_user_at_their_limit_holds_nobody_else_up(autojump_clock):
    admission, granted = queue(jails=10), []
    async with trio.open_nursery() as nursery:
        await ask_for(nursery, admission, [A, A, A, B], granted, limit=2)
        assert (granted, admission.waiters()) == (["a", "a", "b"], [A])


async def test_a_cancelled_waiter_gives_its_turn_to_the_next(autojump_clock):
    admission, granted = queue(jails=1), []
    held = await admission.enter(A, 8)
    async with trio.open_nursery() as staying:
        async with trio.open_nursery() as leaving:
            await ask_for(leaving, admission, [B], granted)
            await ask_for(staying, admission, [B], granted)
            leaving.cancel_scope.cancel()
        admission.leave(held)
    assert (granted, admission.total, admission.waiters()) == (["b"], 0, [])


async def test_the_queue_is_bounded_in_length_and_time_and_says_when_to_retry(autojump_clock):
    admission = queue(jails=1)
    await admission.enter(A, 8)
    with refused("busy", "retry in 10 seconds"):
        await admission.enter(B, 8)
    async with trio.open_nursery() as nursery:
        await ask_for(nursery, admission, [B] * MAX_WAITING_PER_USER, [])
        with refused("busy", "calls waiting"):
            await admission.enter(B, 8)
        nursery.cancel_scope.cancel()


async def test_jobs_leave_a_quarter_of_the_places_to_calls(autojump_clock):
    admission = queue(jails=4)
    for who in (A, B, C):
        await admission.enter(who, 8, Queue.JOBS, lasting=True)
    with refused("busy", "jobs and contexts"):
        await admission.enter(A, 8, Queue.JOBS, lasting=True)
    await admission.enter(A, 8)


@pytest.mark.parametrize(
    ("company", "busy", "asked", "seconds", "running"),
    [
        pytest.param(False, True, 20, 0, 8, id="a user alone gets their whole limit at once"),
        pytest.param(True, True, 20, 8, 2, id="a flood of busy calls keeps to its share of the cores"),
        pytest.param(True, False, 20, 0.5, 8, id="calls that sleep are not held back"),
        pytest.param(True, True, 8, 6.5, 8, id="busy calls within the limit start a second apart"),
        pytest.param(True, True, 20, pacing.ACTIVE_SECONDS + 1, 8, id="the cores come back when the others leave"),
    ],
)
async def test_calls_are_paced_only_while_they_crowd_out_others(autojump_clock, company, busy, asked, seconds, running):
    granted = []
    admission = queue(100, 4, lambda who: {n: busy * trio.current_time() * 1e9 for n in range(len(granted))})
    if company:
        admission.leave(await admission.enter(B, 8))
    async with trio.open_nursery() as nursery:
        await ask_for(nursery, admission, [A] * asked, granted, seconds=40)
        await trio.sleep(seconds)
        assert len(granted) == running
        nursery.cancel_scope.cancel()


async def test_lasting_work_that_only_waits_takes_no_place_from_others(autojump_clock):
    admission = queue(jails=4)
    async with trio.open_nursery() as nursery:
        for _ in range(10):
            nursery.start_soon(lambda: admission.enter(A, 1, Queue.TRANSFERS, lasting=True))
        await wait_all_tasks_blocked()
        assert (admission.total, admission.waiters()) == (1, [A] * 9)
        asked = trio.current_time()
        for who in (B, C):
            await admission.enter(who, 8, Queue.JOBS, lasting=True)
        assert (trio.current_time(), admission.total, admission.waiters()) == (asked, 3, [A] * 9)
        nursery.cancel_scope.cancel()


async def test_lasting_work_that_waited_still_leaves_a_quarter_to_calls(autojump_clock):
    admission = queue(jails=4)
    held = [await admission.enter(A, 8) for _ in range(4)]
    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(lambda: admission.enter(B, 8, Queue.JOBS, lasting=True))
        await wait_all_tasks_blocked()
        for ticket in held:
            admission.leave(ticket)
        assert admission.total == 3
        nursery.cancel_scope.cancel()


async def test_the_last_places_are_kept_for_users_who_have_none(autojump_clock):
    admission = queue(jails=16)
    with trio.move_on_after(1):
        for _ in range(16):
            await admission.enter(A, 16)
    assert admission.total == 14
    assert (await admission.enter(B, 8)).granted.is_set()
