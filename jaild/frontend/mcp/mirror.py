"""`--project`: a push before each call that follows an edit on the host, and with `--write-back` a pull after it."""

import logging
import shlex
import socket
from collections import defaultdict
from contextlib import closing

import msgspec
import trio

from jaild.client import Client, loops
from jaild.client.connection import Connection
from jaild.errors import JaildError, quote
from jaild.frontend.mcp.tool import Invocation, Outcome, Tool
from jaild.project import keeper
from jaild.project.sides import Project
from jaild.project.watch import Watch
from jaild.protocol.channel import Channel
from jaild.protocol.identity import DEFAULT_USER, MAIN, home_of

_NO_FILES = ("eval_code", "list_languages", "stop_session", "delete_snapshot", "delete_workspace")
_DONE = msgspec.msgpack.Decoder(keeper.Done)
_DIED = "The process that reads the host's folder has ended. Ask the person to restart this server."
log = logging.getLogger("jaild")

_Copy = tuple[str, str]  # a user and a workspace


class Mirror:
    def __init__(self, project: Project, supervisor: str, user: str | None, write_back: bool) -> None:
        self._project, self._supervisor, self._write_back = project, supervisor, write_back
        self._user, self._tenant = user or DEFAULT_USER, ""
        self._watch = Watch()
        self._keeper = Channel(keeper.start(project, self._watch))
        self._turn = trio.StrictFIFOLock()
        self._current: set[_Copy] = set()
        self._notes: dict[_Copy, list[str]] = defaultdict(list)  # until a result can carry them

    @property
    def instructions(self) -> str:
        name, flags = self._project.name, [] if self._user == DEFAULT_USER else ["--user", self._user]
        pull = shlex.join(["jaild", "project", "pull", "DIR", *flags])
        back = (
            "Your changes to its files in the main workspace are written back to their folder after each call"
            if self._write_back
            else f"Your changes stay in this copy until they take them with `{pull}`, adding `--workspace` for a fork"
        )
        return (
            f"The person's project is the folder {quote(name, 255)} in your workspace, "
            f"{quote(f'{home_of(self._user)}/{name}', 600)}. Their edits arrive there before each call. {back}. "
            "Files that git ignores, and your commits, do not travel."
        )

    async def start(self) -> None:
        async with Client(self._supervisor) as client:
            self._tenant = (await client.identify()).tenant
        await self._push((self._user, MAIN))

    def serves(self, tenant: str | None, user: str | None) -> bool:
        """Over HTTP, where there may be strangers."""
        return tenant in (None, self._tenant) and (user or DEFAULT_USER) == self._user

    async def around(self, tool: Tool, call: Invocation) -> Outcome:
        if tool.name in _NO_FILES:
            return await tool.handler(call)
        copy, failures = (call.user or DEFAULT_USER, call.workspace or MAIN), []
        if copy not in self._current or self._watch.stirred() or self._turn.locked():
            try:
                await self._push(copy)
            except JaildError as error:  # the call goes on, as it may be what makes room
                failures.append(f"The person's latest edits are not in the project's copy. {error.message}")
        try:
            outcome = await tool.handler(call)
        finally:
            if tool.name == "restore_snapshot":
                self._current.clear()
        if self._write_back and copy[1] == MAIN:  # a fork is for trying things
            try:
                async with self._turn:
                    await self._order(keeper.Order(*copy, pull=True))
            except JaildError as error:
                failures.append(f"Your changes were not written back to the person's folder. {error.message}")
        if notes := failures + self._notes.pop(copy, []):
            outcome.result["notes"] = [*outcome.result.get("notes", ()), *notes]
        return outcome

    async def _push(self, copy: _Copy) -> None:
        async with self._turn:
            if (stale := copy not in self._current) or self._watch.stirred():
                await self._order(keeper.Order(*copy, stale=stale))

    async def _order(self, order: keeper.Order) -> None:
        copy = order.user, order.workspace
        connection = await Connection.open(self._supervisor, loops.running())
        with closing(connection), trio.CancelScope(shield=True):  # an answer left unread would go to the next
            done = await self._exchange(order, connection.socket)
        self._watch.blind = done.blind
        if done.edited:
            self._current.clear()
        if done.refusal:
            self._current.discard(copy)
            raise JaildError(done.refusal.code, done.refusal.message)
        if not order.pull:
            self._current.add(copy)
        for note in done.notes:
            log.warning("%s", note)
            self._notes[copy].append(f"Project {quote(self._project.name)}: {note}")

    async def _exchange(self, order: keeper.Order, connection: socket.socket) -> keeper.Done:
        try:
            await self._keeper.send(order, [connection.fileno()])
            return await self._keeper.receive(_DONE)
        except EOFError:
            raise JaildError("sandbox_error", _DIED) from None
