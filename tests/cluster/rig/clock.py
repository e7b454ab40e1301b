"""A wall clock that can be set wrong, through libfaketime. Monotonic clocks and files' times stay true.

Only the programs that the rig starts see it. Their helpers, jails and restic keep the true time.
"""

import glob
import subprocess

from tests.cluster.rig.process import with_own_folder

# libfaketime 0.9.10 shifts the deadline of a monotonic sleep too, which breaks Python's time.sleep.
_TRUE_SLEEP = """
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_nanosleep(clockid_t clock, int flags, const struct timespec *until, struct timespec *left) {
    return syscall(SYS_clock_nanosleep, clock, flags, until, left) ? errno : 0;
}
"""


class Clock:
    def __init__(self, folder):
        self._dir = folder
        (folder / "shm").mkdir(parents=True)
        compiler = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "sleep.so"]
        subprocess.run(compiler, input=_TRUE_SLEEP, text=True, check=True)
        self.set(0)

    def set(self, seconds_ahead):
        """Running programs follow within two seconds."""
        (self._dir / "new").write_text(f"{seconds_ahead:+}\n")
        (self._dir / "new").replace(self._dir / "offset")

    def shown_to(self, command):
        (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        variables = [
            f"LD_PRELOAD={self._dir}/sleep.so:{library}",
            f"FAKETIME_TIMESTAMP_FILE={self._dir}/offset",
            "FAKETIME_CACHE_DURATION=1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
            "NO_FAKE_STAT=1",
        ]
        return with_own_folder("/dev/shm", self._dir / "shm", ["env", *variables, *command])
