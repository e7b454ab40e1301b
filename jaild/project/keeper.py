"""The process that pushes and pulls for `jaild mcp --project`.

It has the rights to the folder, which a front end that was started as root gives up, and it never sees MCP. Each order
comes with a connection to the supervisor, so it acts there as the front end does.
"""

import logging
import os
import signal
import socket
from collections import defaultdict
from contextlib import suppress

import msgspec

from jaild.errors import JaildError
from jaild.project.base import WrittenBack
from jaild.project.memory import Memory
from jaild.project.owner import become_owner
from jaild.project.pull import pull
from jaild.project.push import push
from jaild.project.remote import Place
from jaild.project.sides import Project, Report, both_sides, explained
from jaild.project.watch import Watch
from jaild.protocol.envelope import Refusal
from jaild.protocol.framing import BlockingChannel

_MOST_NOTES = 10


class Order(msgspec.Struct):
    user: str
    workspace: str
    pull: bool = False
    stale: bool = False  # push even if the host has no new edit


class Done(msgspec.Struct):
    edited: bool = False  # on the host, so every other workspace is stale now
    blind: bool = False
    notes: list[str] = []
    refusal: Refusal | None = None


def start(project: Project, watch: Watch) -> socket.socket:
    """Forks, so call it before any thread is started. The keeper ends when the socket closes."""
    with explained():
        Memory().close()
    ours, theirs = socket.socketpair()
    if os.fork():
        theirs.close()
        return ours
    try:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for fd in (0, 1):
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
        ours.close()
        memory = Memory()
        become_owner(project.root)
        with suppress(EOFError, ConnectionError):
            _Keeper(project, watch, memory).serve(BlockingChannel(theirs))
    except Exception:
        logging.exception("the project's keeper failed")
    finally:
        os._exit(0)


class _Keeper:
    def __init__(self, project: Project, watch: Watch, memory: Memory) -> None:
        self._project, self._watch, self._memory = project, watch, memory
        self._written: dict[tuple[str, str], WrittenBack] = defaultdict(WrittenBack)
        self._said: dict[tuple[str, str, bool], set[str]] = {}

    def serve(self, channel: BlockingChannel) -> None:
        decoder = msgspec.msgpack.Decoder(Order)
        while True:
            order, (fd,) = channel.receive_with_fds(decoder)
            done = Done(edited=not order.pull and self._watch.take_edits())
            with socket.socket(fileno=fd) as connection:
                try:
                    if order.pull or order.stale or done.edited:
                        done.notes = self._news(order, self._obey(order, connection))
                except JaildError as error:
                    done.refusal = Refusal(error.code, error.message)
            done.blind = self._watch.blind
            channel.send(done)

    def _obey(self, order: Order, connection: socket.socket) -> Report:
        place, written = Place(None, order.user, order.workspace), self._written[order.user, order.workspace]
        with both_sides(self._project, self._memory, connection, place, written) as sides:
            if order.pull:
                return pull(sides)
            if self._watch.follow(sides.folder, everything=bool(self._project.globs)):
                sides.folder.list_again()
            return push(sides)

    def _news(self, order: Order, report: Report) -> list[str]:
        """A conflict is told once, and not again with every call."""
        key, lines = (order.user, order.workspace, order.pull), report.problems + report.notes
        news = [line[:1000] for line in lines if line not in self._said.get(key, ())]
        self._said[key] = set(lines)
        more = [f"and {len(news) - _MOST_NOTES} more such notes."] if news[_MOST_NOTES:] else []
        return news[:_MOST_NOTES] + more
