"""Where a call's output goes: into the result and the store, or straight on to the client."""

import os
from collections.abc import Awaitable, Callable

import trio

from jaild.errors import JaildError
from jaild.policy.sizes import Size
from jaild.protocol.channel import Channel
from jaild.protocol.envelope import Chunk
from jaild.protocol.orders import OUTPUT_DIRECTORY
from jaild.protocol.results import Output
from jaild.supervisor.storage.outputs import KEEP_SECONDS, OutputStore, SavedFile

_BATCH = 512 << 10

Owner = Callable[[], Awaitable[int]]  # a workspace's id, asked for only when there is something to save


class _Stream:
    def __init__(self, store: OutputStore, owner: Owner, name: str, inline: int, save_over: int) -> None:
        self._store, self._owner, self._name, self._inline = store, owner, name, inline
        self._save_over, self._half = save_over, (inline + 1) // 2
        self._head = self._tail = b""
        self._file: SavedFile | None = None
        self._refusal = ""
        self.unsaved = bytearray()
        self.size = 0

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self.unsaved += data

    async def save(self) -> None:
        if self.size <= self._save_over or not self.unsaved:
            return
        data, self.unsaved = self.unsaved, bytearray()
        self._head += data[: self._inline - len(self._head)]
        self._tail = (self._tail + data[-self._half :])[-self._half :]
        if not self._file and not self._refusal:
            try:
                self._file = SavedFile(self._store, await self._owner(), self._name)
            except JaildError as error:
                self._refusal = error.message
        if self._file:
            await self._file.append(data)

    def result(self) -> Output:
        if self.size <= self._save_over:
            return Output(bytes(self.unsaved), size=self.size)
        file = f"{OUTPUT_DIRECTORY}/{self._name}" if self._file and not self._file.dropped else None
        if self.size <= self._inline:
            return Output(self._head, b"", self.size, file)
        return Output(self._head[: self._inline - self._half], self._tail, self.size, file)

    def note(self, name: str) -> str | None:
        if not (output := self.result()).truncated:
            return None
        if output.file:
            rest = f"All of it is in {output.file} for up to {KEEP_SECONDS // 60} minutes: use read_file or grep."
        elif self._file:
            rest = f"The rest was not kept, because {self._file.dropped}; print less, or write it to a file."
        else:
            rest = f"The rest was not kept, as that takes a workspace. {self._refusal}"
        return f"{name} was {Size(output.size)}, so it is shortened here. {rest}"

    def close(self) -> None:
        if self._file:
            self._file.close()


class Capture:
    def __init__(self, store: OutputStore, owner: Owner, inline: int, save_over: int, limit: int) -> None:
        name = os.urandom(4).hex()
        self._streams = [_Stream(store, owner, f"{name}.{kind}", inline, save_over) for kind in ("stdout", "stderr")]
        self._limit = limit

    def write(self, stream: int, data: bytes) -> bool:
        target = self._streams[stream - 1]
        room = self._limit - target.size
        target.write(data[:room])
        return len(data) <= room

    async def flush(self) -> None:
        for stream in self._streams:
            if len(stream.unsaved) >= _BATCH:
                await stream.save()

    async def finish(self) -> list[Output]:
        for stream in self._streams:
            await stream.save()
        return [stream.result() for stream in self._streams]

    def notes(self) -> list[str]:
        return [note for note in map(_Stream.note, self._streams, ("stdout", "stderr")) if note]

    def close(self) -> None:
        for stream in self._streams:
            stream.close()


class Forward:
    def __init__(self, client: Channel, limit: int | None) -> None:
        self._client, self._limit = client, limit
        self._sizes = [0, 0]

    def write(self, stream: int, data: bytes) -> bool:
        room = len(data) if self._limit is None else self._limit - self._sizes[stream - 1]
        if kept := data[:room]:
            self._sizes[stream - 1] += len(kept)
            self._client.post(Chunk(kept, stream))
        return len(data) <= room

    async def flush(self) -> None:
        try:
            await self._client.flush()
        except EOFError:
            await trio.sleep_forever()  # the connection's reader sees that too, and cancels the call

    async def finish(self) -> list[Output]:
        return [Output(), Output()]

    def notes(self) -> list[str]:
        return []

    def close(self) -> None:
        pass
