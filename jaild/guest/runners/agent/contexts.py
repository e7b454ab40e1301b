"""Interpreters that keep their state between cells. They are the runners of jaild's own contexts.

Each has a folder, which it finds in JAILD_CONTEXT, for its cells, their variables and its notes. It takes a cell's
path and gives its exit code on descriptor 3, and writes results and errors to descriptor 4.
"""

import os
import signal
import socket
from collections import deque
from contextlib import suppress

from jaild.errors import JaildError, quote
from jaild.guest.source import write_scratch
from jaild.protocol import orders

from . import changing, loop, messages
from .children import NO_INPUT, Children, Pipes, check_variables, find, starting
from .loop import Wait
from .messages import Done, Finished, Stream, Variables
from .outlet import Outlet
from .paths import absolute, explained
from .peer import Peer

MAX_CONTEXTS = 64
MAX_WAITING = 64  # cells, in one context
_FOLDERS = f"{orders.CODE_DIRECTORY}/.contexts"
_RUNNERS = {  # the language of each one's runner, and its cells' extension
    "python": ("python", ".py"),
    "javascript": ("node", ".js"),
    "typescript": ("node", ".ts"),
    "bash": ("bash", ".sh"),
}
_INTERRUPT_SECONDS = 1.5
_INTERRUPTS = 3  # then it is killed, if another cell is waiting
_MAX_NOTES = 4096


class Interpreter:
    def __init__(self, runner: orders.Interpreter, env: Variables, directory: str, children: Children) -> None:
        with starting(runner.argv[0]), Pipes() as pipes:
            outputs: dict[int, Stream] = {pipes.output(1): "stdout", pipes.output(2): "stderr"}
            self._channel = pipes.add(3, *(end.detach() for end in socket.socketpair()))
            outputs[pipes.output(4)] = "results"
            program = find(runner.argv[0], runner.env.get(orders.SYSTEM_PATH, runner.env["PATH"]))
            self.child = children.start(
                [program, *runner.argv[1:]], runner.env | env, directory, [*pipes.actions, NO_INPUT]
            )
        self.outlet = Outlet(outputs)
        self.outcome: Finished | None = None  # of the last cell
        self.stopped = False
        self.count = 0
        loop.start(self._listen())

    def begin(self, path: str) -> None:
        self.outcome = None
        self.count += 1
        with suppress(OSError):  # it has ended, which `_listen` is about to learn
            os.write(self._channel, f"{path}\n".encode())

    def kill(self) -> None:
        if self.child.code is None:
            self.child.signal_group(signal.SIGKILL)

    async def _listen(self) -> None:
        with suppress(OSError, ValueError):
            while await Wait(read=[self._channel], until=lambda: self.child.code is not None):
                self.outcome = Finished(int(os.read(self._channel, 16)) & 255, "alive")
        await Wait(until=lambda: self.child.code is not None)
        os.close(self._channel)
        assert self.child.code is not None
        self.outcome = Finished(self.child.code, "stopped" if self.stopped else "ended")


class Context:
    def __init__(self, language: str, directory: str, runner: orders.Interpreter, children: Children) -> None:
        self.info = messages.Context(os.urandom(8).hex(), language, directory)
        self._runner, self._children = runner, children
        self._folder = f"{_FOLDERS}/{self.info.id}"
        self._interpreter: Interpreter | None = None
        self._queue: deque[Peer] = deque()  # the first one's cell runs
        self._removed = False
        self.had_state = False  # and lost it, which the next cell is told

    def awake(self, sandbox_env: Variables) -> Interpreter:
        old = self._interpreter
        if old and old.child.code is None:
            return old
        with explained(self._folder):
            os.makedirs(self._folder, exist_ok=True)
        env = sandbox_env | {"JAILD_CONTEXT": self._folder}
        self._interpreter = Interpreter(self._runner, env, self.info.directory, self._children)
        if old or self.had_state:
            self.had_state = False
            self._interpreter.outlet.remark("The interpreter had ended, so this is a new one, without its variables.")
        return self._interpreter

    async def execute(self, request: messages.Execute, peer: Peer) -> Finished:
        check_variables(request.env)
        if len(self._queue) > MAX_WAITING:
            raise JaildError("busy", f"{MAX_WAITING} cells are waiting for this context. Retry when some have run.")
        if not self._queue:
            self.awake(request.sandbox_env)
        peer.post(self.info)
        self._queue.append(peer)
        try:
            await peer.attend(lambda: self._queue[0] is peer)
            if self._removed:
                return Finished(0, "stopped")
            return await self._run(self.awake(request.sandbox_env), request, peer)
        finally:
            self._queue.remove(peer)

    def restart(self) -> None:
        if self._interpreter:
            self._interpreter.stopped = True
            self._interpreter.kill()
            self._interpreter = None

    def remove(self) -> None:
        self._removed = True
        self.restart()
        with suppress(OSError):
            changing.remove(self._folder)

    async def _run(self, interpreter: Interpreter, request: messages.Execute, peer: Peer) -> Finished:
        path = f"{self._folder}/main{interpreter.count + 1}{_RUNNERS[self.info.language][1]}"
        variables = "".join(f"{name}={value}\0" for name, value in request.env.items())
        with explained(path):
            os.makedirs(self._folder, exist_ok=True)
            for name, text in {path: request.code, "variables": variables, "stdin": "", ".notes": ""}.items():
                write_scratch(os.path.join(self._folder, name), text.encode())
        interpreter.begin(path)
        peer.post(messages.Began(interpreter.count))
        try:
            await interpreter.outlet.tell(peer, lambda: interpreter.outcome)
        except EOFError:
            await self._interrupt(interpreter)
            raise
        finally:
            with suppress(OSError):
                os.unlink(path)
        for note in self._notes():
            peer.post(messages.Output("stderr", b"jaild: %b\n" % note))
        assert interpreter.outcome
        if interpreter.outcome.interpreter != "alive" and self._interpreter is interpreter:
            self._interpreter = None  # the caller is told now
        return interpreter.outcome

    async def _interrupt(self, interpreter: Interpreter) -> None:
        sent = 0
        while not interpreter.outcome:
            if sent >= _INTERRUPTS and len(self._queue) > 1:
                interpreter.kill()
            else:
                interpreter.child.signal_group(signal.SIGINT)
            sent += 1
            await Wait(until=lambda: interpreter.outcome, seconds=_INTERRUPT_SECONDS)
        interpreter.outlet.drain()
        interpreter.outlet.forget()  # it was for the caller who left

    def _notes(self) -> list[bytes]:
        with suppress(OSError), open(os.open(f"{self._folder}/.notes", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
            return list(dict.fromkeys((file.read(_MAX_NOTES) or b"").splitlines()))
        return []


class Contexts:
    def __init__(self, runners: dict[str, orders.Interpreter], home: str, children: Children) -> None:
        self._runners = {language: runners[name] for language, (name, _) in _RUNNERS.items() if name in runners}
        self._home, self._children = home, children
        self._all: dict[str, Context] = {}
        self._defaults: dict[str, Context] = {}
        self._used: set[str] = set()  # the languages whose default context has had a cell
        for language in ("python", "javascript"):
            if language in self._runners:
                self._default(language)

    async def answer(self, request: messages.ContextRequest, peer: Peer) -> messages.Message:
        match request:
            case messages.Execute():
                context = self._default(request.language) if request.context is None else self._find(request.context)
                if request.context is None and request.language not in self._used:
                    self._used.add(request.language)
                    context.had_state = self._used_by_an_earlier_jail(request)
                return await context.execute(request, peer)
            case messages.MakeContext():
                context = self._make(request.language, absolute(self._home, request.directory or ""))
                with suppress(OSError):  # starting there says what is wrong
                    os.makedirs(context.info.directory, exist_ok=True)
                try:
                    context.awake(request.sandbox_env)
                except JaildError:
                    self._all.pop(context.info.id).remove()
                    raise
                return context.info
            case messages.ListContexts():
                for context in self._all.values():
                    peer.post(context.info)
            case messages.RestartContext():
                self._find(request.context).restart()
            case messages.RemoveContext():
                self._find(request.context).remove()
                del self._all[request.context]
        return Done()

    def _used_by_an_earlier_jail(self, request: messages.Execute) -> bool:
        """A mark on the home directory outlasts the jail. It names the sandbox, since a copy has it too."""
        mark, sandbox = f"user.jaild.context.{request.language}", request.sandbox.encode()
        with suppress(OSError):
            if os.getxattr(self._home, mark) == sandbox:
                return True
        with suppress(OSError):
            os.setxattr(self._home, mark, sandbox)
        return False

    def _default(self, language: str) -> Context:
        if language not in self._defaults or self._defaults[language].info.id not in self._all:
            self._defaults[language] = self._make(language, self._home)
        return self._defaults[language]

    def _make(self, language: str, directory: str) -> Context:
        if language not in self._runners:
            cure = f"It has {', '.join(self._runners) or 'none'}; run other languages as commands."
            raise JaildError("invalid_argument", f"This sandbox has no interpreter for {quote(language)}. {cure}")
        if len(self._all) >= MAX_CONTEXTS:
            raise JaildError("busy", f"A sandbox has at most {MAX_CONTEXTS} contexts. Remove one, then retry.")
        context = Context(language, directory, self._runners[language], self._children)
        self._all[context.info.id] = context
        return context

    def _find(self, name: str) -> Context:
        if name not in self._all:
            raise JaildError("not_found", f"There is no context {quote(name)}. List the contexts, or create one.")
        return self._all[name]
