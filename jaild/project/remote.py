"""Talks to the workspace's end, which is a program in an ordinary call.

It blocks, and uses one connection from first to last, so its process can give up the right to make another.
"""

import errno
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from jaild.errors import JaildError, quote
from jaild.guest.runners.project import frames
from jaild.protocol import envelope, framing
from jaild.protocol import operations as op
from jaild.protocol.envelope import Chunk, Refusal, Reply
from jaild.protocol.results import RunResult, SessionInfo

T = TypeVar("T")

_LOADER = "import sys; sys.path.append('/jaild'); from project.main import main; main()"
_VARIABLES = "PATH=/usr/bin:/bin:/usr/local/bin GIT_CONFIG_GLOBAL=/dev/null"  # nothing of the workspace's
_COMMAND = f'{_VARIABLES} exec /usr/bin/python3 -I -S -X utf8 -c "{_LOADER}"'.encode()
_MESSAGE: msgspec.msgpack.Decoder[Chunk | Reply | Refusal] = msgspec.msgpack.Decoder(Chunk | Reply | Refusal)
_CHUNK = 192 << 10
_BATCH_BYTES, _BATCH_FILES = 4 << 20, 2000
_AGAIN = "No file is damaged; run this again."


@dataclass(frozen=True)
class Place:
    tenant: str | None = None
    user: str | None = None
    workspace: str | None = None


class State(msgspec.Struct):
    present: bool
    signature: str  # of the base
    free_bytes: int
    free_files: int


class Remote:
    def __init__(self, connection: socket.socket, place: Place, name: str) -> None:
        connection.setblocking(True)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        self._channel, self.place, self._name = framing.BlockingChannel(connection), place, name
        self._began: float | None = None  # of the call that is running
        self._outgoing: list[bytes] = []
        self._incoming, self._said, self._unsent, self._received = bytearray(), b"", 0, 0
        self._request(op.GetSession(user=place.user, workspace=place.workspace))
        self.session = self._result(self._next(), SessionInfo)
        self.path = f"{self.session.workspace}/{name}"
        self.state: State | None = None

    def begin(self, step: str, **arguments: object) -> None:
        """A call has only so much time and output, so a step gets a new one if much of either is gone."""
        limits = self.session.limits
        if self._began and (
            time.monotonic() - self._began > limits["max_timeout"] / 10 or self._received > limits["output"] / 2
        ):
            self.finish()
        if not self._began:
            self._start()
        self.send(frames.message([step, arguments]))

    def open(self) -> State:
        self._start()
        assert self.state
        return self.state

    def _start(self) -> None:
        user, workspace, timeout = self.place.user, self.place.workspace, self.session.limits["max_timeout"]
        self._request(
            op.Run(
                user=user,
                workspace=workspace,
                code=_COMMAND,
                timeout=timeout,
                stream=True,
                more_stdin=True,
                host_system=True,
            )
        )
        self._began, self._received, self._said = time.monotonic(), 0, b""
        self.send(frames.message(self._name) + frames.message(["describe", {}]))
        before, self.state = self.state, self.answer(State)
        if before and before.signature != self.state.signature:
            raise JaildError("conflict", f"The workspace was rolled back or pushed to meanwhile. {_AGAIN}")

    def ask(self, step: str, kind: type[T], **arguments: object) -> T:
        self.begin(step, **arguments)
        return self.answer(kind)

    def each(self, step: str, kind: Any, paths: Sequence[str], **arguments: object) -> dict[str, Any]:
        """For a step that has one answer to each path."""
        answers = self.ask(step, list[kind], paths=paths, **arguments) if paths else []
        with _understood():
            return dict(zip(paths, answers, strict=True))

    def send(self, data: bytes) -> None:
        self._outgoing.append(data)
        self._unsent += len(data)
        if self._unsent >= _CHUNK:
            self._flush()
            with suppress(BlockingIOError):  # nothing comes unasked but the news that the program has ended
                self._channel.socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
                self._read(1)
                raise _nonsense()

    def answer(self, kind: type[T]) -> T:
        with _understood():
            return msgspec.convert(frames.take_message(self._read), kind)

    def piece(self) -> bytes:
        return frames.take(self._read)

    def fetch(self, sizes: dict[str, int]) -> Iterator[bytes]:
        """The files in order, each in pieces and then an empty one."""
        most = min(_BATCH_BYTES, int(self.session.limits["output"]) // 4)
        batch: list[tuple[str, int, int]] = []
        room = most
        for path, size in sizes.items():
            for offset in range(0, size or 1, most):
                length = min(most, size - offset)
                if length > room or len(batch) == _BATCH_FILES:
                    yield from self._fetch_batch(batch, sizes)
                    batch, room = [], most
                batch.append((path, offset, length))
                room -= length + 4
        yield from self._fetch_batch(batch, sizes)

    def _fetch_batch(self, batch: list[tuple[str, int, int]], sizes: dict[str, int]) -> Iterator[bytes]:
        self.begin("fetch", ranges=batch)
        for (path, offset, length), piece in [(each, self.piece()) for each in batch]:
            if piece := piece[:length]:
                yield piece
            if offset + length == sizes[path]:
                yield b""

    def finish(self) -> None:
        if self._began:
            self._began = None
            self._post(Chunk(b""))
            while isinstance(self._next(), Chunk):
                pass
            self._incoming.clear()

    def _request(self, operation: op.Operation) -> None:
        try:
            encoded = msgspec.Raw(msgspec.msgpack.encode(operation))
            self._post(envelope.Request(envelope.VERSION, encoded, self.place.tenant))
        except UnicodeEncodeError:
            raise JaildError(
                "invalid_argument", "A name is not valid Unicode. Correct it, and run this again."
            ) from None

    def _post(self, message: object) -> None:
        with suppress(ConnectionError):  # the reason is waiting to be read
            self._channel.send(message)

    def _flush(self) -> None:
        data, self._outgoing, self._unsent = b"".join(self._outgoing), [], 0
        for start in range(0, len(data), 2 * _CHUNK):
            self._post(Chunk(data[start : start + 2 * _CHUNK]))

    def _next(self) -> Chunk | Reply:
        try:
            message = self._channel.receive(_MESSAGE)
        except (EOFError, ConnectionError, framing.ProtocolError):
            raise JaildError("unavailable", f"The supervisor stopped. {_AGAIN}") from None
        if isinstance(message, Refusal):
            self._began = None
            raise JaildError(message.code, message.message)
        return message

    def _result(self, message: Chunk | Reply, kind: type[T]) -> T:
        assert isinstance(message, Reply)
        return msgspec.msgpack.decode(message.result, type=kind)

    def _read(self, size: int) -> bytes:
        self._flush()
        while len(self._incoming) < size:
            if isinstance(message := self._next(), Reply):
                self._began = None
                raise self._failure(self._result(message, RunResult))
            self._received += len(message.data)
            if message.stream == 1:
                self._incoming += message.data
            else:
                self._said = (self._said + message.data)[-1000:]
        data = bytes(self._incoming[:size])
        del self._incoming[:size]
        return data

    def _failure(self, run: RunResult) -> JaildError:
        if run.exit_code == errno.ENOSPC:
            cure = "Delete files there, or raise its quota with `jaild workspace resize`."
            return JaildError("workspace_full", f"The workspace is full. {cure} {_AGAIN}")
        said = self._said.decode(errors="replace").strip().rpartition("\n")[2]
        cause = " ".join([quote(said, 400) if said else run.status, *run.notes])
        return JaildError("sandbox_error", f"Work on the workspace's copy stopped: {cause}. {_AGAIN}")


def _nonsense() -> JaildError:
    return JaildError("sandbox_error", f"The workspace's answer made no sense. {_AGAIN}")


@contextmanager
def _understood() -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError, msgspec.ValidationError):
        raise _nonsense() from None
