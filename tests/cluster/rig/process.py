"""One program on one machine of the rig, and what can be done to it."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.support import descendants_of, until


class Process:
    """`is_ready` is called inside the machine. The log is kept across restarts.

    `nice` is for those that must renew a lease of a few seconds on time, while other tests share the processors.
    """

    def __init__(self, sweeper, machine, log, command, is_ready=lambda: True, nice=0, **options):
        self.machine, self.log, self.command = machine, log, command
        self._sweeper, self._is_ready, self._options, self._child = sweeper, is_ready, options, None
        self._nice = nice

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    def start(self):
        self.launch()
        self.wait_until_ready()

    def launch(self):
        if self.running:
            return
        with self.machine.inside(), self.log.open("ab") as log:
            # In a session of its own, so that Ctrl-C leaves the order of stopping to the sweeper.
            self._child = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **self._options
            )
        self._sweeper.watch(self.pid)
        os.setpriority(os.PRIO_PROCESS, self.pid, self._nice)
        with suppress(FileNotFoundError):  # most kernels share the processors among sessions first
            Path(f"/proc/{self.pid}/autogroup").write_text(str(self._nice))

    def wait_until_ready(self):
        until(self._answers, self.log.stem, 90)

    def _answers(self):
        assert self.running, f"{self.log.stem} exited: {self.log.read_text()[-2000:]}"
        with self.machine.inside(), suppress(OSError):
            return self._is_ready()

    def stop(self):
        """Returns the exit code."""
        if self.running:
            self.resume()
            self._child.terminate()
        try:
            return self._child.wait(60)
        finally:
            self.kill()

    def kill(self, family=False):
        """With `family`, as in the next two, all that it has started as well: for a supervisor, that is its jails."""
        if self._signal(signal.SIGKILL, family):
            self._child.wait()

    def pause(self, family=False):
        stopped = set()
        while (found := self._signal(signal.SIGSTOP, family)) - stopped:  # one may have forked meanwhile
            stopped |= found

    def resume(self):
        self._signal(signal.SIGCONT, family=True)

    def _signal(self, number, family):
        if not self.running:
            return set()
        pids = [self.pid, *(descendants_of(self.pid) if family else ())]
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return set(pids)


def with_own_folder(place, folder, command):
    """The command, seeing `folder` at `place`. It is for programs that leave files under fixed names."""
    return ["unshare", "--mount", "sh", "-c", f'mount --bind "$0" {place} && exec "$@"', folder, *command]
