"""The supervisor's end of the launcher. Its jails die with it, and the next request starts another."""

from functools import partial

from jaild.supervisor.base.helper import Helper
from jaild.supervisor.jails.parent import Parent


class Launcher(Helper):
    sends_descriptors = True

    def __init__(self) -> None:
        super().__init__("jaild.supervisor.launcher.process")
        self._parent: Parent | None = None

    async def parent(self) -> Parent:
        channel = await self.connect()
        if not self._parent or self._parent.channel is not channel:
            self._parent = Parent(channel, partial(self.kill, channel))
        return self._parent
