"""Snapshots, rollbacks and forks that are killed at a seeded moment or meet a full disk, with reflinks and without."""

import os
import random
import signal
import socket
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from jaild.protocol import operations as op
from jaild.supervisor.storage import guard
from tests.crash.small_disk import full, on_a_small_disk
from tests.security.harness import Blocking, refusal, request_frame
from tests.supervisor.owner import Owner
from tests.support import children_of, descendants_of, is_running, until

POLICY, BOUNDS = '[limits]\nworkspace = "64MiB"\n', 'disk_reserve = "4MiB"\nqueue_timeout = 2'
VICTIMS = ("supervisor", "supervisor", "guard", "supervisor and guard", "client")
WHOLE = "sha256sum --quiet -c sum && cat mark"
on_both = pytest.mark.parametrize("kind", ["ext4", "xfs"])


def fill(owner, size):
    owner.sh(f"head -c {size} /dev/urandom >data; sha256sum data >sum; echo first >mark; sync -f .")


def folder_of(host):
    return host.filler.with_name("workspaces")


def observe(owner):
    """The mark in each workspace and each snapshot."""
    found = {("workspace", name): owner.sh(WHOLE, name) for name in owner.workspaces()}
    for name in owner.snapshots():
        found["snapshot", name] = owner.sh(WHOLE, owner.restore(name, into="peek"))
        owner.ask(op.DeleteWorkspace, name="peek")
    return found


def choose(dice, state, user):
    """A change, and the state after it."""
    after = dict(state)
    workspace = dice.choice([name for kind, name in state if kind == "workspace"])
    snapshot = dice.choice([name for kind, name in state if kind == "snapshot"])
    match dice.choice(["snapshot", "snapshot", "rollback", "fork"]):
        case "snapshot" if ("snapshot", "new") not in state:
            after["snapshot", "new"] = state["workspace", workspace]
            return op.CreateSnapshot(user=user, workspace=workspace, name="new"), after
        case "snapshot":
            del after["snapshot", "new"]
            return op.DeleteSnapshot(user=user, name="new"), after
        case "fork" if ("workspace", "side") not in state:
            after["workspace", "side"] = state["snapshot", snapshot]
            return op.RestoreSnapshot(user=user, name=snapshot, into="side"), after
        case "fork" if dice.random() < 0.5:
            del after["workspace", "side"]
            return op.DeleteWorkspace(user=user, name="side"), after
    after["snapshot", "before-restore"] = state["workspace", workspace]
    after["workspace", workspace] = state["snapshot", snapshot]
    return op.RestoreSnapshot(user=user, workspace=workspace, name=snapshot), after


def kill(host, victim):
    doomed = descendants_of(host.process.pid)
    if "guard" in victim:
        host.process.send_signal(signal.SIGSTOP)
        for pid in children_of(host.process.pid):
            with suppress(FileNotFoundError, ProcessLookupError):
                if guard.__name__.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                    os.kill(pid, signal.SIGKILL)
        if victim == "guard":
            host.process.send_signal(signal.SIGCONT)
    if "supervisor" in victim:
        host.kill()
        host.start()
        until(lambda: not any(map(is_running, doomed)), "all that it owned to end")


def attempt(host, change, victim=None, delay=0):
    """Returns how long that took."""
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(host.socket)
        began = time.monotonic()
        sock.sendall(request_frame(change))
        if victim:
            time.sleep(delay)
            kill(host, victim)
        if victim in (None, "guard"):
            answer = sock.recv(65536)
            assert victim or b"Reply" in answer, answer
        return time.monotonic() - began


def survive(folder, kind, kills, seed):
    dice, outcomes, took = random.Random(seed), Counter(), {}
    with on_a_small_disk(folder, "700M", POLICY, BOUNDS, kind) as host:
        owner = Owner(host)
        fill(owner, "8M")
        took[None] = attempt(host, op.CreateSnapshot(user=owner.user, name="first"))
        state = observe(owner)
        for number in range(kills):
            for name in owner.workspaces():
                state["workspace", name] = owner.sh(f"echo {name}{number} | tee mark; sync -f .", name)
                owner.job("for n in $(seq 3000); do echo $n >>noise; sleep 0.01; done", name, timeout=60)
            change, after = choose(dice, state, owner.user)
            sort = type(change), getattr(change, "into", None)
            attempt(host, change, VICTIMS[number % len(VICTIMS)], dice.uniform(0, 1.2) * took.get(sort, took[None]))
            assert refusal(owner.snapshot, "first") == "conflict"  # which waits for the user's turn
            found = observe(owner)
            assert found in (state, after), change
            outcomes["done" if found == after else "not done"] += 1
            if found != after:
                took[sort] = attempt(host, change)
                assert observe(owner) == after, change
            state = after
            assert [path.suffix for path in folder_of(host).iterdir()] == [".img"] * len(state)
            for name in owner.workspaces():
                owner.ask(op.StopSession, workspace=name)
        until(lambda: not host.loop_devices(), "the images to be let go")
        for image in folder_of(host).iterdir():
            checked = subprocess.run(["/sbin/e2fsck", "-p", "-f", image], capture_output=True, text=True)
            assert checked.returncode == 0, checked.stdout
    print(f"{kind}: {dict(outcomes)}")
    return outcomes


@pytest.mark.long
@pytest.mark.timeout(1800)
@on_both
def test_a_killed_change_is_made_whole_or_not_at_all_and_can_be_made_again(tmp_path, kind):
    assert len(survive(tmp_path, kind, kills=40, seed=2)) == 2, "every kill came on the same side of the change"


@pytest.mark.long
@on_both
def test_a_full_disk_refuses_every_copy_and_still_lets_snapshots_be_deleted(tmp_path, kind):
    with on_a_small_disk(tmp_path, "400M", POLICY, BOUNDS, kind) as host:
        owner = Owner(host)
        fill(owner, "8M")
        owner.fork("side")
        owner.snapshot("spare")
        owner.sh("echo second >mark; sync -f .")
        job, state = owner.job("read -t 60"), observe(owner)
        with full(host, but=6 << 20):
            codes = refusal(owner.snapshot), refusal(owner.restore, "side"), refusal(owner.restore, "side", into="x")
            assert set(codes) == {"host_disk_full"}
            owner.ask(op.DeleteSnapshot, name="spare")
        del state["snapshot", "spare"]
        assert observe(owner) == state and owner.read_job(job).job.status == "running"
        owner.restore("side")
        assert owner.sh(WHOLE) == "first\n"


@pytest.mark.long
def test_a_disk_that_fills_during_a_copy_leaves_no_part_of_it(tmp_path):
    with on_a_small_disk(tmp_path, "400M", POLICY, BOUNDS) as host:
        owner = Owner(host)
        fill(owner, "50M")
        owner.snapshot("first")
        owner.sh("echo second >mark; sync -f .")
        with socket.socket(socket.AF_UNIX) as sock:
            sock.connect(host.socket)
            sock.sendall(request_frame(op.CreateSnapshot(user=owner.user, name="cut")))
            while not any(folder_of(host).glob("*.frozen")):  # it has been promised its room
                assert len(list(folder_of(host).glob("*.img"))) == 2
            host.process.send_signal(signal.SIGSTOP)
            with full(host, but=6 << 20):
                host.process.send_signal(signal.SIGCONT)
                assert b"host_disk_full" in sock.recv(65536)
        assert observe(owner) == {("workspace", "main"): "second\n", ("snapshot", "first"): "first\n"}
        assert len(os.listdir(folder_of(host))) == 2 and owner.snapshot("cut")


def test_shared_blocks_take_no_room_until_they_are_overwritten_and_then_none_is_lost(tmp_path):
    """The image has nearly all its blocks, so by their count it could grow by far less than the disk has left."""
    overwrite = "head -c 50M /dev/urandom | dd of=data bs=1M conv=notrunc,fsync status=none && sha256sum data >sum"
    with on_a_small_disk(tmp_path, "300M", POLICY, BOUNDS, "xfs") as host, Blocking(host) as client:
        assert client.identify().reflinks
        owner = Owner(host)
        fill(owner, "50M")
        with full(host, but=42 << 20):
            owner.fork("side")
            assert refusal(owner.sh, overwrite) == refusal(owner.sh, overwrite, "side") == "host_disk_full"
            os.truncate(host.filler, host.filler.stat().st_size - (32 << 20))
            owner.sh(overwrite)
            owner.sh(overwrite)  # they are its own now
            assert refusal(owner.sh, overwrite, "side") == "host_disk_full"
        owner.ask(op.StopSession)
        assert owner.sh(WHOLE) == owner.sh(WHOLE, "side") == "first\n"
        assert owner.sh("cat sum") != owner.sh("cat sum", "side")


@pytest.mark.long
def test_scattered_overwrites_of_shared_blocks_take_only_their_own_size(tmp_path):
    scatter = "seq 0 32 12000 | xargs -I N dd if=/dev/zero of=data bs=4k seek=N count=1 conv=notrunc; sync -f ."
    with on_a_small_disk(tmp_path, "300M", POLICY, BOUNDS, "xfs") as host:
        owner = Owner(host)
        fill(owner, "50M")
        owner.snapshot()
        before = os.statvfs(folder_of(host)).f_bavail
        owner.sh(scatter)
        assert (before - os.statvfs(folder_of(host)).f_bavail) * 4096 < 8 << 20
