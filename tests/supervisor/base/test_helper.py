import os
import subprocess
import threading
from contextlib import aclosing

import pytest
import trio
import trio.testing

from jaild.protocol.channel import Channel
from jaild.supervisor.base.helper import LOST, Helper
from jaild.supervisor.jails.launcher import Launcher
from jaild.supervisor.storage import guard


async def test_the_event_loop_runs_on_while_the_launcher_starts(monkeypatch):
    starting, loop_ran, waits = threading.Event(), threading.Event(), []

    class SlowStart(subprocess.Popen):
        def __init__(self, *arguments, **options):
            starting.set()
            waits.append(loop_ran.wait(5))
            super().__init__(*arguments, **options)

    async def other_work():
        while not starting.is_set():
            await trio.sleep(0.01)
        loop_ran.set()

    monkeypatch.setattr(subprocess, "Popen", SlowStart)
    async with aclosing(Launcher()) as launcher, trio.open_nursery() as nursery:
        nursery.start_soon(other_work)
        os.close(await (await launcher.parent()).assemble([]))
    assert waits == [True]


async def test_many_who_need_a_helper_share_one_process_and_its_successor():
    async def connect():
        channels.append(await helper.connect())

    channels: list[Channel] = []
    async with aclosing(Helper(guard.__name__)) as helper:
        for _ in range(2):
            async with trio.open_nursery() as nursery:
                for _ in range(5):
                    nursery.start_soon(connect)
            helper.kill(channels[0])  # the second time, that process has been replaced
        assert channels == [channels[0]] * 5 + [channels[5]] * 5 and channels[0] is not channels[5]
        assert helper.channel() is channels[5]


async def test_whoever_waits_for_a_helper_learns_of_its_end():
    async def wait(channel):
        with pytest.raises(LOST):
            await channel.receive(guard.WORD)

    async with aclosing(Helper(guard.__name__)) as helper:
        with trio.fail_after(30):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(wait, await helper.connect())
                await trio.testing.wait_all_tasks_blocked()
                helper.kill(helper.channel())
        assert helper.channel() is None
