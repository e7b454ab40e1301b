"""The one way to start, watch and talk to a helper process.

A helper is a module of jaild with a `main`. It gets a clean environment and one socket, which carries typed frames
and descriptors, and it exits when that socket closes. Its own end is `framing.inherited_socket()`.
"""

import socket
import subprocess

import trio

from jaild import locations
from jaild.linux.sockets import guarded_pair
from jaild.protocol.channel import Channel
from jaild.protocol.framing import ProtocolError
from jaild.supervisor.base.tasks import log

LOST = (OSError, EOFError, ProtocolError, trio.ClosedResourceError)  # it did not start, or it has gone


class Helper:
    """Starts the process when it is first needed, and again once it has ended. Use it with `aclosing`."""

    sends_descriptors = False

    def __init__(self, module: str, env: dict[str, str] | None = None, least_life: float = 0) -> None:
        self._module, self._env, self._least_life = module, env or {}, least_life
        self._running: tuple[trio.Process, Channel] | None = None
        self._starting = trio.Lock()
        self._next_start = 0.0

    def channel(self) -> Channel | None:
        """None unless the process is alive. Each process has a channel of its own."""
        return self._running[1] if self._running and not self._running[1].hung_up() else None

    async def connect(self) -> Channel:
        if channel := self.channel():
            return channel
        async with self._starting:
            return self.channel() or await self._start()

    def kill(self, channel: Channel | None) -> None:
        """End the process behind `channel`, unless another has replaced it."""
        if self._running and self._running[1] is channel:
            self._running[0].kill()
            self._running[1].socket.shutdown(socket.SHUT_RDWR)

    async def aclose(self) -> None:
        if self._running:
            (process, channel), self._running = self._running, None
            trio.lowlevel.notify_closing(channel.socket)
            channel.close()
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()

    async def _start(self) -> Channel:
        if self._running:
            process = self._running[0]
            await self.aclose()
            log.warning("%s ended with status %s; starting it again", self._module, process.returncode)
        await trio.sleep_until(self._next_start)
        self._next_start = trio.current_time() + self._least_life
        ours, theirs = socket.socketpair() if self.sends_descriptors else guarded_pair()
        with ours, theirs:
            process = await trio.lowlevel.open_process(
                locations.python_command(self._module, str(theirs.fileno())),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env={"LC_ALL": "C.UTF-8"} | self._env,
                cwd="/",
                start_new_session=True,  # a Ctrl-C is for the supervisor, which needs its helpers to clean up
            )
            self._running = process, Channel(ours.dup())
        return self._running[1]
