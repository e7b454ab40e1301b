"""Lists a directory in pages, depth first and by name, so that a cursor stays valid while files change.

A recursive listing goes over the tree twice: for the project's own files, and then for what lies in tools' folders.
"""

import heapq
import os
import stat
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import Literal, NamedTuple

import msgspec

from jaild.errors import JaildError
from jaild.guest import caches
from jaild.guest.paths import Location, printable
from jaild.protocol.files import MAX_LISTING, Entry, ListFiles, Listing

_MAX_DEPTH = 200
_MAX_PATH = 4096
_ENTRY_TEXT = 105  # an entry's JSON, apart from its path
_OWN, _TOOLS = "c", "t"  # how a cursor begins in each pass
_TYPES: dict[int, Literal["file", "directory", "symlink", "other"]] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "symlink",
}


class _Found(NamedTuple):
    parts: list[str]
    info: os.stat_result
    unlisted: bool  # a directory whose contents no page will have


def list_files(home: str, request: ListFiles) -> Listing:
    location = Location(home, request.directory, reading=True)
    prefix = location.parts if location.root == home else [location.absolute]
    listing = Listing(printable("/".join(prefix)), [], None)
    turn, after = _parse_cursor(request.cursor)
    walk, room = _Walk(location, request.recursive), request.max_text
    with location.directory() as fd:
        os.stat(".", dir_fd=fd)  # refuses a directory whose names can be read, but nothing else about them
        with closing(walk.below(fd, [], after, turn)) as found:
            for parts, info, unlisted in found:
                entry = _entry(prefix + parts, info)
                room -= len(msgspec.json.encode(entry.path)) * (1 + unlisted) + _ENTRY_TEXT
                cursor = turn + os.fsencode("/".join(parts)).hex()
                if len(listing.entries) == request.limit or (listing.entries and room < len(cursor)):
                    return listing
                listing.entries.append(entry)
                listing.unlisted += [entry.path] * unlisted
                listing.next_cursor = cursor
        listing.next_cursor = None
        if request.recursive and turn == _OWN and (after or walk.passed_over):
            with closing(walk.below(fd, [], [], _TOOLS)) as found:
                if any(found):
                    listing.next_cursor, listing.only_caches_remain = _TOOLS, True
    return listing


def _parse_cursor(cursor: str | None) -> tuple[str, list[str]]:
    if not cursor:
        return _OWN, []
    with suppress(ValueError):
        if cursor[0] in (_OWN, _TOOLS):
            return cursor[0], os.fsdecode(bytes.fromhex(cursor[1:])).split("/") if cursor[1:] else []
    raise JaildError("invalid_argument", "That cursor is not one that list_files gave. Pass nextCursor, or omit it.")


class _Walk:
    def __init__(self, top: Location, recursive: bool) -> None:
        self._top, self._recursive = top.absolute, recursive
        above = ("/".join([top.root, *top.parts[: n + 1]]) for n in range(len(top.parts)))
        self._one_pass = recursive and any(map(_is_a_tools, above))  # such a folder was asked for by name
        self.passed_over = False

    def below(
        self, fd: int, parts: list[str], after: list[str], turn: str, whose: str = _OWN
    ) -> Generator[_Found, None, None]:
        for name in _names(fd, after[0] if after else "", only_directories=whose != turn):
            path, resuming, child = [*parts, name], after[:1] == [name], None
            try:
                info = os.stat(name, dir_fd=fd, follow_symlinks=False)
            except (FileNotFoundError, PermissionError):
                continue
            if descend := self._recursive and stat.S_ISDIR(info.st_mode):
                child = _enter(fd, path, info)
            try:
                if whose == turn and not resuming:
                    yield _Found(path, info, descend and child is None)
                if child is None:
                    continue
                inside = _TOOLS if whose == _TOOLS or self._is_put_off(path) else _OWN
                if (turn, inside) == (_OWN, _TOOLS):
                    self.passed_over = True
                else:
                    yield from self.below(child, path, after[1:] if resuming else [], turn, inside)
            finally:
                if child is not None:
                    os.close(child)

    def _is_put_off(self, path: list[str]) -> bool:
        return not self._one_pass and _is_a_tools("/".join([self._top, *path]))


def _is_a_tools(path: str) -> bool:
    return caches.is_cache(path) or caches.is_build_output(path)


def _enter(parent: int, path: list[str], info: os.stat_result) -> int | None:
    searchable = info.st_mode & stat.S_IXUSR
    if searchable and len(path) <= _MAX_DEPTH and len(os.fsencode("/".join(path))) < _MAX_PATH:
        with suppress(FileNotFoundError, PermissionError, NotADirectoryError):
            return os.open(path[-1], os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    return None


def _names(fd: int, first: str, only_directories: bool) -> Iterator[str]:
    """In order from `first`, and in batches, so that a huge directory takes little memory."""
    while True:
        with os.scandir(fd) as entries:
            wanted = (each.name for each in entries if not only_directories or each.is_dir(follow_symlinks=False))
            batch = heapq.nsmallest(2 * MAX_LISTING, (name for name in wanted if name >= first))
        yield from batch
        if len(batch) < 2 * MAX_LISTING:
            return
        first = batch[-1] + "\0"


def _entry(parts: list[str], info: os.stat_result) -> Entry:
    kind = _TYPES.get(stat.S_IFMT(info.st_mode), "other")
    return Entry(printable("/".join(parts)), kind, info.st_size, info.st_mtime, stat.S_IMODE(info.st_mode))
