"""Init's children: starting them in a clean state, reaping them, and ending the ones left behind."""

import errno
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from jaild.errors import JaildError
from jaild.protocol.orders import SUDO, SYSTEM_PATH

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
        try:
            return self.start(find(argv[0], env), argv, env, actions)
        except OSError as error:
            if SYSTEM_PATH in env and error.errno not in (errno.EAGAIN, errno.ENOMEM, errno.E2BIG):
                raise _lacks(argv[0], f"cannot be started ({error.strerror})", env) from None
            message = f"{argv[0]} could not be started ({error.strerror}). Ask the operator to run `jaild doctor`."
            raise JaildError("sandbox_error", message) from None

    def start(self, program: str, argv: Sequence[str], env: dict[str, str], actions: Sequence[Action]) -> int:
        """As `spawn`, for a caller that finds the program and explains the OSError itself."""
        os.write(self._oom_score, b"1000")  # the child inherits this, which leaves init as the last OOM victim
        try:
            pid = os.posix_spawn(
                program, list(argv), env, file_actions=actions, setsid=True, setsigmask=(), setsigdef=_ALL_SIGNALS
            )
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

    def take_ended(self) -> dict[int, int]:
        """Exit codes by pid, each given once, for an init that lives long enough to see a pid again."""
        self.reap()
        ended, self._ended = self._ended, {}
        return ended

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


def find(name: str, env: dict[str, str]) -> str:
    """In an image, only on its own PATH, where a missing program is no fault of the host's."""
    if "/" in name:
        return name
    for directory in env.get(SYSTEM_PATH, env.get("PATH", "")).split(":"):
        if os.access(path := f"{directory}/{name}", os.X_OK):
            return path
    if SYSTEM_PATH in env:
        raise _lacks(name, "is missing", env)
    return name


def _lacks(name: str, problem: str, env: dict[str, str]) -> JaildError:
    cure = "list_languages shows what it has. Use one of those, or ask the operator for another image."
    if SUDO.rpartition("/")[0] in env.get("PATH", "").split(":"):
        cure = (
            "Install it with sudo and the image's package manager. If the system is broken, stop_session with "
            "reset_system=true renews it, and keeps the workspace's files."
        )
    return JaildError("language_unavailable", f"Nothing ran, because {name} {problem} in this jail's image. {cure}")
