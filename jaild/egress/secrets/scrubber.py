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
_MOST_SHOWN = 3
_CONTROL = re.compile(rb"[\0-\x1f\x7f]")  # in no spelling


@lru_cache(maxsize=256)
def spellings_of(value: bytes, placeholder: bytes) -> Spellings:
    """A value that is itself Basic credentials, as npm keeps them, also counts by its password."""
    with suppress(ValueError):
        password = base64.b64decode(value, validate=True).decode().partition(":")[2]
        if password and password.isprintable():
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
    """With `same_length`, stars take a value's place. Case is ignored."""

    def __init__(self, spellings: Spellings, same_length: bool = False) -> None:
        self._spellings, self._same_length = spellings, same_length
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
        """Holds back the end of an unfinished line, whatever it says.

        Holding only what begins like a value would tell a guest, by where the pieces are cut, which guess was right.
        """
        data = self._held + data
        backwards = data[: -self._longest : -1]
        line_end = _CONTROL.search(backwards)
        return self._release(data, line_end.start() if line_end else len(backwards))

    def pause(self) -> bytes:
        """The sender has fallen silent, so only what may really be the start of a value waits any longer."""
        lower, keep = self._held.lower(), 0
        for text in self._spellings:
            start = lower.find(text[:1])
            while start >= 0 and not text.startswith(lower[start:]):
                start = lower.find(text[:1], start + 1)
            if start >= 0 and lower[start:] != text:
                keep = max(keep, len(lower) - start)
        return self._release(self._held, keep)

    def long_pause(self) -> bytes:
        """Many a message ends like the first bytes of some spelling, and its sender may be waiting for an answer."""
        if len(self._held) > _MOST_SHOWN:
            return b""
        data, self._shown = self._held[self._shown :], len(self._held)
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
                stars = self._same_length or start < done
                pieces += [data[done:start], b"*" * (end - max(start, done)) if stars else self._spellings[text]]
                done = end
        rest = max(limit, done if pieces else 0)
        self._held, self._shown = data[rest:], max(0, done - rest)
        return b"".join([*pieces, data[done:limit]])
