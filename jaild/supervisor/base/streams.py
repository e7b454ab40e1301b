"""What flows to and from a client while its request is served."""

import trio

from jaild.errors import JaildError
from jaild.protocol.channel import Channel
from jaild.protocol.envelope import Chunk, Resize

STALL_SECONDS = 120


class Stream:
    """`send` and `receive` cut a stalled client off, as a long stream holds a place and room on the disk."""

    def __init__(self, channel: Channel, incoming: trio.MemoryReceiveChannel[Chunk | Resize]) -> None:
        self.channel, self.incoming = channel, incoming
        self._unread = b""

    async def send(self, data: bytes = b"") -> None:
        """Also sends whatever was posted to the channel."""
        if data:
            self.channel.post(Chunk(data))
        with trio.move_on_after(STALL_SECONDS):
            await self.channel.flush()
            return
        raise _stalled()

    async def receive(self, most: int = 1 << 30) -> bytes:
        """Empty once the client says that the stream is whole. A client that vanishes cancels the request instead."""
        with trio.move_on_after(STALL_SECONDS):
            while not self._unread:
                if isinstance(message := await self.incoming.receive(), Chunk):
                    self._unread = message.data
                    break
            data, self._unread = self._unread[:most], self._unread[most:]
            return data
        raise _stalled()


def _stalled() -> JaildError:
    message = f"No data moved for {STALL_SECONDS} s, so the transfer was given up and nothing changed. Start it again."
    return JaildError("invalid_argument", message)
