"""Init's children: starting them in a clean state, reaping them, and ending the ones left behind."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from jaild.errors import JaildError

Action = tuple[object, ...]

_ALL_SIGNALS = tuple(int(number) for number in signal.valid_signals())
_GRACE_SECONDS = 0.05  # for helpers that exit by themselves just after the program: `>(tee log)`, a resource tracker


class Program(BaseException):
    """Raised in the process that a template's init forks for the call, which so leaves init's frames behind."""

    def __init__(self, path: str, env: dict[str, str]) -> None:
        self.path, self.env = path, env


class Processes:
    def __init__(self, oom_score: int) -> None:
        self._oom_score = oom_score
        self._ended: dict[int, int] = {}
        self._watched: set[int] = set()

    def spawn(self, argv: Sequence[str], env: dict[str, str], actions: Sequence[Action] = ()) -> int:
        os.write(self._oom_score, b"1000")  # the child inherits this, which leaves init as the last OOM victim
        try:
            program = _find(argv[0], env.get("PATH", ""))
            pid = os.posix_spawn(
                program, list(argv), env, file_actions=actions, setsid=True, setsigmask=(), setsigdef=_ALL_SIGNALS
            )
        except OSError as error:
            message = f"{argv[0]} could not be started ({error.strerror}). Ask the operator to run `jaild doctor`."
            raise JaildError("sandbox_error", message) from None
        finally:
            os.write(self._oom_score, b"0")
        self._watched.add(pid)
        return pid

    def fork(self, path: str, env: dict[str, str]) -> int:
        """For an init that is itself the language's interpreter."""
        os.write(self._oom_score, b"1000")
        try:
            pid = os.fork()
        except OSError as error:
            raise JaildError(
                "sandbox_error", f"The program could not be started ({error.strerror}). Try again."
            ) from None
        if not pid:
            os.setsid()
            raise Program(path, env)
        os.write(self._oom_score, b"0")
        self._watched.add(pid)
        return pid

    def reap(self) -> bool:
        """Collect every child that has ended. Returns whether any is still running."""
        try:
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return True
                if pid in self._watched:
                    self._watched.remove(pid)
                    self._ended[pid] = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            return False

    def exit_code(self, pid: int) -> int | None:
        """Negative after a signal; None while it runs."""
        self.reap()
        return self._ended.get(pid)

    def end_the_rest(self, pause: Callable[[int], object]) -> bool:
        """Returns whether any process had to be killed. `pause` takes milliseconds."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while self.reap():
            if time.monotonic() > deadline:
                with suppress(ProcessLookupError):
                    os.kill(-1, signal.SIGKILL)
                with suppress(ChildProcessError):
                    while True:
                        os.wait()
                return True
            pause(2)
        return False


def _find(name: str, search_path: str) -> str:
    candidates = () if "/" in name else (f"{directory}/{name}" for directory in search_path.split(":"))
    return next((path for path in candidates if os.access(path, os.X_OK)), name)
