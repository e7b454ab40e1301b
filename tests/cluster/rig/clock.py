"""A wall clock that can be set wrong, through libfaketime. Monotonic clocks and files' times stay true.

Only the programs that the rig starts see it. Their helpers, jails and restic keep the true time.
"""

import glob
import subprocess

from tests.cluster.rig.process import with_own_folder

# Keeps libfaketime 0.9.10 from the other clocks. It shifts the deadline of a monotonic sleep, which breaks Python's
# time.sleep, and takes a lock for each reading, which costs a supervisor a third of its time.
_ONLY_THE_WALL_CLOCK = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *until, struct timespec *left) {
    return syscall(SYS_clock_nanosleep, clock, flags, until, left) ? errno : 0;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*faked)(clockid_t, struct timespec *);
    if (clock != CLOCK_REALTIME) return syscall(SYS_clock_gettime, clock, now);
    if (!faked) faked = dlsym(RTLD_NEXT, "clock_gettime");
    return faked(clock, now);
}
"""


class Clock:
    def __init__(self, folder):
        self._dir = folder
        (folder / "shm").mkdir(parents=True)
        compiler = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "filter.so"]
        subprocess.run(compiler, input=_ONLY_THE_WALL_CLOCK, text=True, check=True)
        self.set(0)

    def set(self, seconds_ahead):
        """Running programs follow within two seconds."""
        (self._dir / "new").write_text(f"{seconds_ahead:+}\n")
        (self._dir / "new").replace(self._dir / "offset")

    def shown_to(self, command):
        (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        variables = [
            f"LD_PRELOAD={self._dir}/filter.so:{library}",
            f"FAKETIME_TIMESTAMP_FILE={self._dir}/offset",
            "FAKETIME_CACHE_DURATION=1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
            "NO_FAKE_STAT=1",
        ]
        return with_own_folder("/dev/shm", self._dir / "shm", ["env", *variables, *command])
