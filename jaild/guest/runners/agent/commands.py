"""Commands and terminals. Each outlives the connection that started it."""

import math
import os
import signal
from typing import Literal

from jaild.errors import JaildError, quote
from jaild.guest.terminal import Terminal
from jaild.protocol.orders import SUDO

from . import loop, messages, shells
from .children import NO_INPUT, Children, Pipes, starting
from .loop import Wait
from .messages import Done, Ended, Selector, Stream, Variables
from .outlet import Outlet
from .paths import absolute
from .peer import Peer

_SUDO = [SUDO, "-E", "--"]
_RETRY_SECONDS = 0.005  # nothing signals that a terminal's reader has caught up


class Command:
    def __init__(self, request: messages.Start, env: Variables, directory: str, children: Children) -> None:
        self.program = request.program
        self.ended: Ended | None = None
        self._cause: Literal["itself", "request", "timeout"] = "itself"
        self._cut_short = False  # so its end does not wait for others who hold its pipes
        self._writing = False
        argv, env = shells.adapted(self.program.argv, env | request.sandbox_env | self.program.env)
        with starting(argv[0]), Pipes() as pipes:
            self._terminal = Terminal(*request.terminal) if request.terminal else None
            outputs: dict[int, Stream]
            try:
                if self._terminal:
                    self._input: int | None = self._terminal.master
                    actions, outputs = self._terminal.actions(), {pipes.own(os.dup(self._input)): "pty"}
                else:
                    self._input = pipes.input() if request.stdin else None
                    outputs = {pipes.output(1): "stdout", pipes.output(2): "stderr"}
                    actions = pipes.actions + [NO_INPUT] * (not request.stdin)
                self.child = children.start(_SUDO * request.sudo + argv, env, directory, actions)
            except Exception:
                if self._terminal:
                    self._terminal.close()
                raise
        self._outlet = Outlet(outputs)

    async def live(self, seconds: float | None) -> None:
        await Wait(until=self._over, seconds=seconds or math.inf)
        if not self._over():
            if self.child.code is None:  # it alone: a server that it started is meant to stay
                os.kill(self.child.pid, signal.SIGKILL)
            self._cause, self._cut_short = "timeout", True
            await Wait(until=self._over)
        if self._terminal:
            self._outlet.close()
            self._terminal.close()
        elif self._input is not None:
            os.close(self._input)
        assert self.child.code is not None
        self._input, self.ended = None, Ended(self.child.code, self._cause)

    async def tell(self, peer: Peer) -> Ended:
        peer.post(messages.Started(self.child.pid))
        await self._outlet.tell(peer, lambda: self.ended)
        assert self.ended
        return self.ended

    async def feed(self, peer: Peer) -> None:
        self._open_input()
        async for data in peer.pieces():
            while self._writing:
                await peer.wait(until=lambda: not self._writing)
            self._writing = True
            try:
                await self._write(peer, data)
            finally:
                self._writing = False

    def close_input(self) -> None:
        if self._terminal:
            raise JaildError("invalid_argument", "A terminal's input cannot be closed. Send Ctrl-D (0x04) instead.")
        if self._input is not None:
            os.close(self._input)
            self._input = None

    def signal(self, number: int) -> None:
        self._cause = "request"
        self._cut_short |= number == signal.SIGKILL
        self.child.signal_group(number)

    def resize(self, rows: int, columns: int) -> None:
        if not self._terminal:
            raise JaildError("invalid_argument", f"Process {self.child.pid} has no terminal. Start one with a pty.")
        self._terminal.resize(rows, columns)

    def _over(self) -> bool:
        return self.child.code is not None and bool(self._cut_short or self._terminal or not self._outlet.pipes)

    def _open_input(self) -> int:
        if self._input is None:
            cure = "Start a command with stdin=True to send it input."
            raise JaildError("invalid_argument", f"The input of process {self.child.pid} is closed. {cure}")
        return self._input

    async def _write(self, peer: Peer, data: bytes) -> None:
        while data:
            fd = self._open_input()
            try:
                taken = self._terminal.type(data) if self._terminal else os.write(fd, data)
            except BlockingIOError:
                await peer.wait(write=fd, until=lambda: self._input is None)
            except BrokenPipeError:
                self.close_input()
            else:
                data = data[taken:]
                if not taken:
                    await peer.wait(seconds=_RETRY_SECONDS)


class Commands:
    def __init__(self, env: Variables, home: str, children: Children) -> None:
        self._env, self._home, self._children = env, home, children
        self._running: list[Command] = []

    async def answer(self, request: messages.CommandRequest, peer: Peer) -> messages.Message:
        match request:
            case messages.Start():
                directory = absolute(self._home, request.program.directory or "")
                command = Command(request, self._env, directory, self._children)
                self._running.append(command)
                loop.start(self._keep(command, request.seconds))
                return await command.tell(peer)
            case messages.Attach():
                return await self._find(request.command).tell(peer)
            case messages.ListCommands():
                for command in list(self._running):
                    await peer.send(messages.Running(command.child.pid, command.program))
            case messages.Feed():
                await self._find(request.command).feed(peer)
            case messages.CloseInput():
                self._find(request.command).close_input()
            case messages.Resize():
                self._find(request.command).resize(request.rows, request.columns)
            case messages.Signal():
                command = self._find(request.command)
                command.signal(request.number)
                if request.number == signal.SIGKILL.value:  # so that the caller's next request finds it gone
                    await peer.wait(until=lambda: command.ended)
        return Done()

    async def _keep(self, command: Command, seconds: float | None) -> None:
        try:
            await command.live(seconds)
        finally:
            self._running.remove(command)

    def _find(self, selector: Selector) -> Command:
        for command in reversed(self._running):
            if selector in (command.child.pid, command.program.tag):
                return command
        which = f"the tag {quote(selector)}" if isinstance(selector, str) else f"the pid {selector}"
        raise JaildError("not_found", f"No running command has {which}. List the commands to see which do run.")
