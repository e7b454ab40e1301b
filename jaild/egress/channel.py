"""The relay's end of one jail's socket pair with the supervisor."""

import errno
import os
import socket
from contextlib import suppress

import msgspec
import trio
from trio.socket import SocketType

from jaild.protocol import relay as messages
from jaild.protocol.channel import Channel

_MESSAGE: msgspec.msgpack.Decoder[messages.ToRelay] = msgspec.msgpack.Decoder(messages.ToRelay)


class JailChannel:
    def __init__(self, end: socket.socket) -> None:
        self._end = Channel(end)
        self._sending, self._asking = trio.Lock(), trio.Lock()
        self._answers, self._answered = trio.open_memory_channel[tuple[int, list[SocketType]]](1)
        self._noted: set[str] = set()

    async def receive(self) -> tuple[messages.Door | messages.Flush | messages.Keyring, list[SocketType]] | None:
        """The next order, or None once the jail has ended. Answers go to the task that asked."""
        with suppress(EOFError):
            while True:
                message, fds = await self._end.receive_with_fds(_MESSAGE)
                if isinstance(message, messages.Keys):
                    [fd] = fds  # without it, the jail is given up: its secrets may have been taken back
                    with open(fd, "rb") as file:
                        file.seek(0)
                        return msgspec.msgpack.decode(file.read(), type=messages.Keyring), []
                sockets = [trio.socket.from_stdlib_socket(socket.socket(fileno=fd)) for fd in fds]
                if not isinstance(message, messages.Answer):
                    return message, sockets
                self._answers.send_nowait((message.errno, sockets))
        return None

    def stop_answering(self) -> None:
        """Once nobody calls `receive` any more."""
        self._answers.close()

    async def ask(self, request: messages.Listen | messages.Dial) -> list[SocketType]:
        """Have the supervisor make sockets in a jail, which the relay cannot enter. Raises OSError."""
        error, sockets = await self._answer_to(request)
        if not sockets:
            error = error or errno.EMFILE  # the kernel drops descriptors that don't fit
            raise OSError(error, os.strerror(error))
        return sockets

    async def recorded(self, secret: str, host: str, port: int) -> bool:
        """Whether the audit log has this use. It takes none from a jail that has ended."""
        error, _ = await self._answer_to(messages.Used(secret, host, port))
        return not error

    async def _answer_to(self, request: messages.ToSupervisor) -> tuple[int, list[SocketType]]:
        async with self._asking:
            with trio.CancelScope(shield=True), suppress(trio.EndOfChannel):  # or the next to ask would get this answer
                await self._send(request)
                return await self._answered.receive()
        return errno.ESRCH, []

    async def note(self, text: str) -> None:
        if text not in self._noted and len(self._noted) <= messages.MAX_NOTES:
            self._noted.add(text)
            await self._send(messages.Note(text[: messages.MAX_NOTE]))

    async def flushed(self) -> None:
        self._noted.clear()
        await self._send(messages.Flushed())

    async def _send(self, message: messages.ToSupervisor) -> None:
        async with self._sending:
            with suppress(EOFError):  # the jail has ended, as `receive` will find
                await self._end.send(message)
