"""The freeze itself, in a process with a mount namespace of its own."""

import subprocess
import sys

import pytest

from tests.support import ROOT

PROGRAM = """
import contextlib, sys, trio
from jaild.linux import syscalls as linux
from jaild.protocol.channel import Channel
from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.storage import ext4, freezer, guard
from jaild.supervisor.storage.volume import Volume

real_thaw, real_send, left_frozen, words = linux.thaw, Channel.send, [], []

def thaw(root):
    try:
        linux.freeze(root)
    except OSError:
        left_frozen.append(root)
    real_thaw(root)

def send(channel, word, *rest):
    words.append(word)
    return real_send(channel, word, *rest)

async def main():
    holder = freezer.Freezer(lasting=sys.argv[2] == "True")
    for cancel in (False, False, True, True) * 2:
        with trio.CancelScope() as scope:
            async with holder.frozen(volume, contextlib.nullcontext) as heartbeat:
                await in_thread(lambda: [heartbeat() for _ in range(1000)])
                if cancel:
                    scope.cancel()
                    await trio.lowlevel.checkpoint()

linux.thaw, Channel.send = thaw, send
ext4.create(f"{sys.argv[1]}/image", 16 << 20)
volume = Volume(f"{sys.argv[1]}/image", f"{sys.argv[1]}/mount", 65534)
try:
    trio.run(main)
finally:
    volume.unmount()
print(len(left_frozen), words.count(guard.Word.FREEZE), words.count(guard.Word.HOLD) < 100)
"""


@pytest.mark.parametrize("lasting", [False, True])
def test_the_guard_thaws_before_it_is_killed_and_a_copys_steps_seldom_reach_the_event_loop(tmp_path, lasting):
    command = ["unshare", "--mount", "--propagation", "private", sys.executable, "-c", PROGRAM, tmp_path, str(lasting)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("0 8 True\n", "")
