"""One program of many: how it is described, and how it is run so that its refusal is only its own."""

import time
from collections.abc import Mapping
from typing import Any, Required, TypedDict, TypeVar

from jaild.client.user import UserMethods
from jaild.errors import JaildError, quote
from jaild.protocol.results import RunResult

T = TypeVar("T")

_PATIENCE_SECONDS = 60
_RETRY_SECONDS = 1


class Defaults(TypedDict, total=False):
    user: str | None
    workspace: str | None
    filename: str | None
    working_directory: str | None
    stdin: str | bytes
    timeout: float | None
    max_timeout: float | None
    max_inline: int | None
    save_over: int | None
    scratch: bool


class Program(Defaults, total=False):
    """Arguments of `run`."""

    code: Required[str | bytes]
    language: str | None


_KEYS = Program.__annotations__.keys()


class Runner:
    def __init__(self, client: UserMethods, language: str | None, defaults: Defaults) -> None:
        if unknown := defaults.keys() - _KEYS:
            raise TypeError(f"run_many() got an unexpected keyword argument {min(unknown)!r}")
        self._client, self._defaults = client, {"language": language, **defaults}
        self._last_result = time.monotonic()

    async def run(self, program: str | bytes | Program) -> RunResult | JaildError:
        """A `busy` program has not run. It is sent again for as long as the batch is getting anywhere."""
        while True:
            patient = time.monotonic() < self._last_result + _PATIENCE_SECONDS
            try:
                result = await self._client.run(**self._arguments(program))
            except JaildError as error:
                if error.code != "busy" or not patient:
                    return error.with_traceback(None)
                await self._client._loop().sleep(_RETRY_SECONDS)
            else:
                self._last_result = time.monotonic()
                return result

    def _arguments(self, program: object) -> dict[str, Any]:
        arguments = self._defaults | (dict(program) if isinstance(program, Mapping) else {"code": program})
        if unknown := arguments.keys() - _KEYS:
            problem = f"A program has no key {quote(str(unknown.pop()), 40)}. Use {', '.join(_KEYS)}."
        elif not all(isinstance(each, str | bytes) for each in (arguments.get("code"), arguments.get("stdin", ""))):
            problem = "A program needs `code`, and that and `stdin` must be str or bytes. Correct it."
        else:
            return arguments
        raise JaildError("invalid_argument", problem)


def size_of(result: RunResult | JaildError) -> int:
    if isinstance(result, JaildError):
        return len(result.message)
    streams = result.stdout.head, result.stdout.tail, result.stderr.head, result.stderr.tail
    return sum(map(len, (*streams, *result.figures, *(result.files_changed or ()))))


def several(programs: T) -> T:
    """One program is iterable too, and each of its letters or keys would be run."""
    if isinstance(programs, str | bytes | Mapping):
        raise TypeError("run_many() takes an iterable of programs. Put this one in a list, or use run().")
    return programs
