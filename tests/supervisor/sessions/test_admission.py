"""The queue alone, on a clock that jumps."""

import msgspec
import trio
from trio.testing import wait_all_tasks_blocked

from jaild.policy.config import Host
from jaild.policy.load import load_policy
from jaild.protocol.identity import Who
from jaild.supervisor.sessions.admission import Admission, Queue
from tests.supervisor.helpers import refused

A, B, C = (Who("tenant", user) for user in "abc")
LIMITS = load_policy("default").limits


def queue(jails):
    return Admission(Host(jails=jails, queue_timeout=45))


def limits(**changes):
    return msgspec.structs.replace(LIMITS, **changes)


async def ask_for(nursery, admission, users, granted, seconds=1, limit=8):
    async def call(who):
        ticket = await admission.enter(who, limits(calls=limit))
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
    held = [await admission.enter(A, LIMITS) for _ in range(3)]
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
    held = await admission.enter(A, LIMITS)
    async with trio.open_nursery() as staying:
        async with trio.open_nursery() as leaving:
            await ask_for(leaving, admission, [B], granted)
            await ask_for(staying, admission, [B], granted)
            leaving.cancel_scope.cancel()
        admission.leave(held)
    assert (granted, admission.total, admission.waiters()) == (["b"], 0, [])


async def test_a_refusal_names_the_bound_that_was_hit(autojump_clock):
    admission = queue(jails=2)
    await admission.enter(A, LIMITS)
    with refused("busy", r"1 run at once (calls)"):
        await admission.enter(A, limits(calls=1))
    await admission.enter(B, LIMITS)
    with refused("busy", r"2 places (jails)"):
        await admission.enter(C, LIMITS)
    async with trio.open_nursery() as nursery:
        await ask_for(nursery, admission, [B] * 3, [])
        asked = trio.current_time()
        with refused("busy", r"3 calls waiting, which is the limit (queue)"):
            await admission.enter(B, limits(queue=3))
        assert trio.current_time() == asked
        nursery.cancel_scope.cancel()
    assert (admission.total, admission.waiters()) == (2, [])


async def test_work_that_rests_holds_no_place_and_still_counts_for_its_user(autojump_clock):
    admission = queue(jails=1)
    for _ in range(10):
        admission.rest(await admission.enter(A, LIMITS, Queue.RESIDENTS))
    admission.rest(transfer := await admission.enter(A, LIMITS, Queue.TRANSFERS))
    with refused("busy", "other export or import"):
        await admission.enter(A, LIMITS, Queue.TRANSFERS)
    admission.leave(transfer)
    assert admission.total == 0
    await admission.enter(A, LIMITS, Queue.TRANSFERS)


async def test_closing_tells_waiters_and_newcomers_to_retry(autojump_clock):
    async def wait():
        with refused("unavailable", "Retry"):
            await admission.enter(B, LIMITS)

    admission = queue(jails=1)
    held = await admission.enter(A, LIMITS)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(wait)
        await wait_all_tasks_blocked()
        admission.close()
        admission.leave(held)
    await wait()
    assert (admission.total, admission.waiters(), trio.current_time()) == (0, [], 0)


async def test_the_last_places_are_kept_for_users_who_have_none(autojump_clock):
    admission = queue(jails=16)
    with trio.move_on_after(1):
        for _ in range(16):
            await admission.enter(A, limits(calls=16))
    assert admission.total == 14
    assert (await admission.enter(B, LIMITS)).granted
