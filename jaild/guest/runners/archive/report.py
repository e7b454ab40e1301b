"""What the archiver says: ASCII sentences on stderr, and an exit code that the supervisor turns into a refusal."""

import sys

BAD_ARCHIVE, OUTSIDE, FULL = 3, 4, 5
_MAX_NOTES = 20


class Failure(Exception):
    def __init__(self, code: int, sentence: str) -> None:
        super().__init__(sentence)
        self.code = code


def shown(name: str) -> str:
    return ascii(name)[:240]


class Notes:
    def __init__(self) -> None:
        self._count = 0

    def left_out(self, what: str) -> None:
        self._count += 1
        if self._count <= _MAX_NOTES:
            print(f"Left out {what}.", file=sys.stderr)

    def finish(self) -> None:
        if self._count > _MAX_NOTES:
            print(f"Left out {self._count - _MAX_NOTES} more special files or attributes.", file=sys.stderr)
