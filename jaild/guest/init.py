"""The jail's PID 1: it takes one order, writes the source, runs the steps, reaps and reports."""

import os
import select
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from typing import NoReturn

import msgspec

from jaild.errors import JaildError
from jaild.guest import source
from jaild.guest.leavings import Leavings
from jaild.guest.paths import Location, explained, open_home
from jaild.guest.processes import Action, Processes, find
from jaild.guest.streams import Streams
from jaild.protocol import orders
from jaild.protocol.envelope import Refusal, Resize
from jaild.protocol.framing import BlockingChannel

_CELL_INPUT = f"{orders.CODE_DIRECTORY}/stdin"
_CELL_DIRECTORY = f"{orders.CODE_DIRECTORY}/.directory"
_ORDER: msgspec.msgpack.Decoder[orders.Order] = msgspec.msgpack.Decoder(orders.Order)
_NO_INPUT: Action = (os.POSIX_SPAWN_OPEN, 0, "/dev/null", os.O_RDONLY, 0)
_REAP_INTERVAL_MS = 50  # a SIGCHLD handler would let guests signal init, so orphans are reaped by the clock
_IDLE_REAP_SECONDS = 1


def main(control: BlockingChannel, home: str, oom_score: int, forks: bool = False) -> NoReturn:
    """With `forks`, this process came from a template, and forks the program instead of executing it."""
    init = Init(control, home, Processes(oom_score), forks)
    while True:  # after its report init stays, because a cgroup's counters may vanish with its last process
        init.rest()
        try:
            init.obey(control.receive(_ORDER))
        except JaildError as error:
            control.send(Refusal(error.code, error.message))


class Init:
    def __init__(self, control: BlockingChannel, home: str, processes: Processes, forks: bool) -> None:
        self._forks = forks
        self._control = control
        self._home = home
        self._processes = processes
        self._streams = Streams()
        self._leavings = Leavings(home)
        self._interpreter: tuple[int, socket.socket] | None = None
        self._cells = 0
        self._between_cells = False

    def rest(self) -> None:
        """Until the next order. An interpreter that dies between cells takes its jail along, so the next is fresh."""
        if not (self._between_cells and self._interpreter):
            return
        pid = self._interpreter[0]
        if self._processes.exit_code(pid) is None:
            control, ended = self._control.socket.fileno(), os.pidfd_open(pid)
            while self._processes.exit_code(pid) is None:
                if control in select.select([control, ended], [], [], _IDLE_REAP_SECONDS)[0]:
                    os.close(ended)
                    return
        os._exit(1)

    def obey(self, order: orders.Order) -> None:
        match order:
            case orders.Start():
                self._control.send(self._run(order))
            case orders.Cell():
                self._control.send(self._run_cell(order))
            case orders.Prestart():
                self._enter(None)
                self._interpreter = self._start_interpreter(order.argv, order.env)
            case orders.Serve():
                self._enter(None)
                _become_agent(order, self._home, self._processes, self._control)

    def _enter(self, directory: str | None) -> None:
        if directory is None:
            open_home(self._home)
            os.chdir(self._home)
            return
        with explained(directory), Location(self._home, directory).directory() as fd:
            os.fchdir(fd)

    def _place(self, code: orders.Source, name: str) -> str:
        path, saved = source.place(self._home, code, name)
        self._leavings.overlook(path)
        if code.save_as is not None:
            self._control.send(orders.Saved(saved))
        return path

    def _start_interpreter(self, argv: orders.Argv, env: dict[str, str]) -> tuple[int, socket.socket]:
        ours, theirs = socket.socketpair()
        with theirs:
            actions = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 3), *self._streams.actions()]
            return self._processes.spawn(argv, env, actions), ours

    def _run(self, order: orders.Start) -> orders.Finished:
        for program in order.requires:
            find(program, order.env)
        self._enter(order.working_directory)
        path = self._place(order.source, order.source.name)
        env = order.env
        if "{source}" in "".join(env.values()):
            env = {name: value.replace("{source}", path) for name, value in env.items()}
        if order.merge_output:
            self._streams.merge()
        if order.terminal:
            self._streams.open_terminal(*order.terminal)
        for argv in order.compile:
            if code := self._wait(self._processes.spawn(_naming(path, argv), env, [_NO_INPUT])):
                return self._finish(code, compiling=True)
            self._leavings.new_files()
        if self._forks:
            pid = self._processes.fork(path, env)
        elif order.path_on_fd3:
            pid = self._release_interpreter(order, env, path)
        else:
            pid = self._processes.spawn(_naming(path, order.run), env, self._streams.actions())
        if order.acknowledge:
            self._control.send(orders.Ready())
        return self._finish(self._wait(pid))

    def _release_interpreter(self, order: orders.Start, env: dict[str, str], path: str) -> int:
        if self._interpreter is None or self._processes.exit_code(self._interpreter[0]) is not None:
            self._interpreter = self._start_interpreter(_naming(path, order.run), env)
        pid, channel = self._interpreter
        with channel, suppress(ConnectionError):
            channel.sendall(os.fsencode(path))
        return pid

    def _run_cell(self, order: orders.Cell) -> orders.Finished:
        """The interpreter reads a line with the cell's path, and answers with a line that holds its exit code."""
        if self._interpreter is None:
            raise JaildError("sandbox_error", "The context's interpreter did not start. Try again.")
        pid, channel = self._interpreter
        self._cells += 1
        stem, extension = os.path.splitext(order.source.name)
        with explained(_CELL_INPUT):
            self._direct_cell(order.working_directory)
            copy = msgspec.structs.replace(order.source, extensions=())  # the cell's own copy keeps the line simple
            path = self._place(copy, f"{stem}{self._cells}{extension}")
            source.write_scratch(_CELL_INPUT, order.stdin)
        self._between_cells = False
        with suppress(ConnectionError):
            channel.sendall(f"{path}\n".encode())
        code = self._wait(pid, channel.fileno())
        if code is None:
            with suppress(ConnectionError, ValueError):
                code = int(channel.recv(16)) & 255
                self._between_cells = True
                return self._report(code, interpreter_alive=True)
            code = self._wait(pid)
        return self._finish(code)

    def _direct_cell(self, directory: str | None) -> None:
        """The interpreter moves to where this link leads, if there is one."""
        with suppress(FileNotFoundError):
            os.unlink(_CELL_DIRECTORY)
        if directory is not None:
            self._enter(directory)
            os.symlink(os.getcwd(), _CELL_DIRECTORY)

    def _wait(self, pid: int, answer: int | None = None) -> int | None:
        """Until the process ends, or (returning None) until `answer` is readable."""
        if (code := self._processes.exit_code(pid)) is not None:
            return code
        control, ended = self._control.socket.fileno(), os.pidfd_open(pid)
        awaited = (control, ended) if answer is None else (control, ended, answer)
        try:
            while True:
                ready = self._streams.relay(_REAP_INTERVAL_MS, awaited)
                if (code := self._processes.exit_code(pid)) is not None or answer in ready:
                    return code
                if control in ready:
                    self._steer(self._control.receive(_ORDER), pid)
        finally:
            os.close(ended)

    def _steer(self, order: orders.Order, pid: int) -> None:
        if isinstance(order, orders.Interrupt):
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGINT)
        elif isinstance(order, Resize) and self._streams.terminal:
            self._streams.terminal.resize(order.rows, order.columns)

    def _finish(self, code: int | None, compiling: bool = False) -> orders.Finished:
        assert code is not None
        return self._report(code, compiling=compiling, left_behind=self._processes.end_the_rest(self._streams.relay))

    def _report(
        self, code: int, *, compiling: bool = False, left_behind: bool = False, interpreter_alive: bool = False
    ) -> orders.Finished:
        self._streams.drain()
        figures, notes = ([], []) if compiling else self._leavings.collect(interpreter_alive)
        return orders.Finished(
            code=code,
            compiling=compiling,
            left_behind=left_behind,
            interpreter_alive=interpreter_alive,
            tmp_full=not os.statvfs("/tmp").f_bavail,
            notes=notes,
            figures=figures,
        )


def _become_agent(order: orders.Serve, home: str, processes: Processes, control: BlockingChannel) -> None:
    """Its code is loaded only now, so root never holds it."""
    sys.meta_path.append(PathFinder)
    sys.path.append("/jaild")
    import_module("agent.main").serve(order, home, processes, lambda: control.send(orders.Ready()))


def _naming(path: str, argv: orders.Argv) -> orders.Argv:
    return tuple(argument.replace("{source}", path) for argument in argv)
