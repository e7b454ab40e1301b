"""What restic's standard error means. restic 0.14 has one exit code for every failure, so only its words tell."""

import re

_GO_FRAME = re.compile(r"^.*\n\t\S+:\d+.*$", re.MULTILINE)
_DAMAGE = re.compile(  # the store answered, with the wrong thing
    "ciphertext verification failed|(wrong|invalid) data returned|not found in (repository|index)|no matching ID found"
    "|specified key does not exist|wrong password or no key found|range is not satisfiable|is damaged"
    "|file is too short|packs from index missing|pack size does not match|index is not complete"
    "|config file has zero size|^Fatal: Unmarshal",  # the last is for a key file
    re.IGNORECASE,
)
_CUT_SHORT = re.compile(r"<data/([0-9a-f]+)>.*unexpected EOF$")


def last_words(said: bytes) -> list[str]:
    """The last lines, without Go's stack trace."""
    return [line for line in _GO_FRAME.sub("", said.decode(errors="replace")).splitlines() if line.strip()][-3:]


def damage_in(lines: list[str]) -> str | None:
    return next(filter(_DAMAGE.search, lines), None)


def short_pack_in(lines: list[str]) -> str | None:
    """The start of a pack's id. Either the pack is too short, or the connection broke."""
    return next((found[1] for found in map(_CUT_SHORT.search, reversed(lines)) if found), None)
