"""The service filesystem.Filesystem: all about files but their content."""

import posixpath
import stat
from datetime import datetime, timedelta
from typing import Annotated

import msgspec

from jaild.frontend.e2b.inside import connect
from jaild.frontend.e2b.inside.connect import Events, Request
from jaild.frontend.e2b.inside.door import Door, Visit
from jaild.frontend.e2b.inside.replies import gathered
from jaild.frontend.http.api import Handler
from jaild.guest.runners.agent import messages
from jaild.guest.runners.agent.messages import Change, Done, Entry, Watching

_TYPES = {"file": "FILE_TYPE_FILE", "folder": "FILE_TYPE_DIRECTORY", "other": "FILE_TYPE_SYMLINK"}
_EPOCH = datetime(1970, 1, 1)
_EARLIEST, _LATEST = -62135596800, 253402300799  # a Timestamp holds the years 1 to 9999


class Path(Request):
    path: str = ""


class Move(Request):
    source: Annotated[str, msgspec.Meta(min_length=1)]
    destination: Annotated[str, msgspec.Meta(min_length=1)]


class Remove(Request):
    path: Annotated[str, msgspec.Meta(min_length=1)]  # an empty one would mean the home directory


class ListDir(Path):
    depth: Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)] = 1


class Watch(Path):
    recursive: bool = False
    include_entry: bool = False


class Watcher(Request):
    watcher_id: str = ""


def methods(door: Door) -> dict[str, Handler]:
    return {
        "Stat": connect.unary(door, Path, _stat),
        "MakeDir": connect.unary(door, Path, _make_folder),
        "Move": connect.unary(door, Move, _move),
        "Remove": connect.unary(door, Remove, _remove),
        "ListDir": connect.unary(door, ListDir, _list),
        "WatchDir": connect.streaming(door, _watch),
        "CreateWatcher": connect.unary(door, Watch, _create_watcher),
        "GetWatcherEvents": connect.unary(door, Watcher, _take_changes),
        "RemoveWatcher": connect.unary(door, Watcher, _remove_watcher),
    }


async def _stat(visit: Visit, request: Path) -> object:
    return {"entry": shown_entry(await visit.ask("read", messages.Stat(request.path), Entry))}


async def _make_folder(visit: Visit, request: Path) -> object:
    return {"entry": shown_entry(await visit.ask("write", messages.MakeFolder(request.path), Entry))}


async def _move(visit: Visit, request: Move) -> object:
    return {"entry": shown_entry(await visit.ask("write", messages.Move(request.source, request.destination), Entry))}


async def _remove(visit: Visit, request: Remove) -> object:
    await visit.ask("write", messages.Remove(request.path), Done)
    return {}


async def _list(visit: Visit, request: ListDir) -> object:
    async with visit.enter("read") as (_, agent):
        await agent.send(messages.ListFolder(request.path, request.depth))
        return {"entries": await gathered(visit, agent.series(Entry), shown_entry)}


async def _watch(visit: Visit, events: Events) -> None:
    request = await connect.only_message(visit, Watch)
    async with visit.enter("read") as (_, agent):
        await agent.ask(messages.Watch(request.path, request.recursive, request.include_entry, kept=False), Watching)
        events.post({"start": {}})
        while True:
            events.post({"filesystem": shown_change(await events.next_from(agent, {"keepalive": {}}, Change))})


async def _create_watcher(visit: Visit, request: Watch) -> object:
    order = messages.Watch(request.path, request.recursive, request.include_entry, kept=True)
    return {"watcherId": (await visit.ask("read", order, Watching)).watcher}


async def _take_changes(visit: Visit, request: Watcher) -> object:
    async with visit.enter("read") as (_, agent):
        await agent.send(messages.TakeChanges(request.watcher_id))
        return {"events": await gathered(visit, agent.series(Change), shown_change)}


async def _remove_watcher(visit: Visit, request: Watcher) -> object:
    await visit.ask("control", messages.Unwatch(request.watcher_id), Done)
    return {}


def shown_entry(entry: Entry) -> object:
    seconds, nanoseconds = entry.modified
    modified = _EPOCH + timedelta(seconds=min(max(seconds, _EARLIEST), _LATEST))
    return {
        "name": posixpath.basename(entry.path) or "/",
        "type": _TYPES[entry.kind],
        "path": entry.path,
        "size": str(entry.size),
        "mode": entry.mode & 0o777,
        "permissions": stat.filemode(entry.mode),
        "owner": entry.owner,
        "group": entry.group,
        "modifiedTime": f"{modified.isoformat()}.{nanoseconds:09}Z",
        "metadata": entry.metadata,
    } | ({} if entry.target is None else {"symlinkTarget": entry.target, "isSymlink": True})


def shown_change(change: Change) -> object:
    entry = {"entry": shown_entry(change.entry)} if change.entry else {}
    return {"name": change.name, "type": f"EVENT_TYPE_{change.event.upper()}", **entry}
