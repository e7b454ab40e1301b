"""The rig's wrong clock, on which the chaos run relies."""

import subprocess
import sys
import time

from tests.cluster.rig.clock import Clock


def test_it_moves_the_wall_clock_and_no_other(tmp_path):
    clock = Clock(tmp_path)
    clock.set(-4000)
    code = "from time import *; sleep(0.01); print(time(), monotonic(), clock_gettime(CLOCK_BOOTTIME))"
    seen = map(float, subprocess.check_output(clock.shown_to([sys.executable, "-c", code])).split())
    true = time.time(), time.monotonic(), time.clock_gettime(time.CLOCK_BOOTTIME)
    assert [round(theirs - ours, -2) for theirs, ours in zip(seen, true, strict=True)] == [-4000, 0, 0]
