"""Takes values out of a stream of bytes, however it is cut into pieces."""

import base64
import html
import json
import re
from contextlib import suppress
from functools import lru_cache
from urllib.parse import quote, quote_plus

Spellings = dict[bytes, bytes]  # what to look for, in lower case, and what to show in its place

_LEAST_DISTINCT = 8  # a shorter part of an encoding would be found in data that has nothing to do with it
_CONTROL = re.compile(rb"[\0-\x1f\x7f]")  # in no spelling


@lru_cache(maxsize=256)
def spellings_of(value: bytes, placeholder: bytes) -> Spellings:
    """A value that is itself Basic credentials, as npm keeps them, also counts by its password."""
    with suppress(ValueError):
        password = base64.b64decode(value, validate=True).decode().partition(":")[2]
        if len(password) >= _LEAST_DISTINCT and password.isprintable():  # many an API takes KEY:x
            return _spellings(password.encode(), placeholder) | _spellings(value, placeholder)
    return _spellings(value, placeholder)


def _spellings(value: bytes, placeholder: bytes) -> Spellings:
    """The value as servers repeat it: plain, escaped for a URL, JSON or HTML, or anywhere inside Base64 or hex."""
    text = value.decode()
    in_json = {
        json.dumps(each, ensure_ascii=only)[1:-1] for each in (text, value.decode("latin-1")) for only in (False, True)
    }
    escaped = {text, quote(text), quote(text, safe=""), quote_plus(text), html.escape(text), *in_json}
    escaped |= {each.replace("/", "\\/") for each in in_json}
    found = {each.encode(): placeholder for each in escaped}
    for shift in range(3):
        # Without the characters at either end that also depend on the neighbouring bytes.
        core = base64.b64encode(bytes(shift) + value)[(shift * 4 + 2) // 3 : (shift + len(value)) * 4 // 3]
        for each in (core, core.replace(b"+", b"-").replace(b"/", b"_"), core.replace(b"/", b"\\/")):
            if len(each) >= _LEAST_DISTINCT:
                found[each] = b"*" * len(each)
    if len(value) * 2 >= _LEAST_DISTINCT:
        found[value.hex().encode()] = placeholder.hex().encode()
    return {each.lower(): shown for each, shown in found.items()}


class Scrubber:
    """With `same_length`, stars take a value's place. Case is ignored.

    What is held back never depends on whether it begins like a value. If it did, a guest could have any server send
    its guesses, and learn the value a byte at a time from where the pieces are cut.
    """

    def __init__(self, spellings: Spellings, same_length: bool = False) -> None:
        self._spellings, self.same_length = spellings, same_length
        self.changed = False
        self._longest = max(map(len, spellings), default=1)
        self._held = b""
        self._shown = 0  # this much of it has been passed on already

    @property
    def waiting(self) -> int:
        return len(self._held) - self._shown

    def whole(self, data: bytes) -> bytes:
        """For the last piece of a stream, or for a text of its own."""
        return self._release(self._held + data, 0)

    def feed(self, data: bytes) -> bytes:
        """Holds back the end of an unfinished line."""
        data = self._held + data
        backwards = data[: -self._longest : -1]
        line_end = _CONTROL.search(backwards)
        return self._release(data, line_end.start() if line_end else len(backwards))

    def pause(self) -> bytes:
        """For a sender that may be waiting for an answer. If it stopped within a value, only the rest is hidden."""
        held = self._held
        data = self._release(held, 0)
        self._held, self._shown = held, len(held)
        return data

    def _release(self, data: bytes, keep: int) -> bytes:
        """All but the last `keep` bytes, or a few more if a value lies across that point."""
        lower, done, limit, pieces = data.lower(), self._shown, len(data) - keep, []
        found = []
        for text in self._spellings:
            start = lower.find(text)
            while 0 <= start < limit:
                found.append((start, -len(text), text))
                start = lower.find(text, start + len(text))
        for start, _, text in sorted(found):
            if (end := start + len(text)) > done:
                stars = self.same_length or start < done
                pieces += [data[done:start], b"*" * (end - max(start, done)) if stars else self._spellings[text]]
                done, self.changed = end, True
        rest = max(limit, done if pieces else 0)
        self._held, self._shown = data[rest:], max(0, done - rest)
        return b"".join([*pieces, data[done:limit]])
