"""Cuts a listing into pages. A token is the place of the last entry, so changes meanwhile repeat or skip none."""

from collections.abc import Iterable
from typing import Annotated, Literal, Protocol, TypeVar

from msgspec import Meta, Struct


class Page(Struct, rename="camel"):
    limit: Annotated[int, Meta(ge=1)] = 100
    next_token: Annotated[str, Meta(pattern=r"\A([0-9]{20}-[A-Za-z0-9._-]+)?\Z")] = ""
    order: Literal["asc", "desc"] = "desc"


class _Entry(Protocol):
    name: str
    created: float


E = TypeVar("E", bound=_Entry)


def cut(entries: Iterable[E], page: Page) -> tuple[list[E], dict[str, str]]:
    """The page, and the header that leads to the next."""
    descending, last, limit = page.order == "desc", page.next_token, min(page.limit, 100)
    rest = sorted(entries, key=_place, reverse=descending)
    if last:
        rest = [each for each in rest if (_place(each) < last if descending else _place(each) > last)]
    return rest[:limit], {"X-Next-Token": _place(rest[limit - 1])} if len(rest) > limit else {}


def _place(entry: _Entry) -> str:
    return f"{int(entry.created * 1e6):020}-{entry.name}"
