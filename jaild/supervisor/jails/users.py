"""Each user's cgroup, which lasts for as long as it holds a jail."""

import secrets
from dataclasses import dataclass, field

from jaild.protocol.identity import Who
from jaild.supervisor.cgroups.interface import Backend, UserGroup
from jaild.supervisor.cgroups.memory import Meter


@dataclass(eq=False)
class User:
    who: Who
    memory: int
    group: UserGroup
    jails: set[str] = field(default_factory=set)


class Users:
    """A user whose limit is changed gets another cgroup, since a reload never touches a jail that is running."""

    def __init__(self, backend: Backend, meter: Meter) -> None:
        self._backend, self._meter = backend, meter
        self.all: dict[tuple[Who, int], User] = {}

    def join(self, who: Who, memory: int, jail: str) -> User:
        if (who, memory) not in self.all:
            self.all[who, memory] = User(who, memory, self._backend.create(secrets.token_hex(6), memory or None))
            self._meter.users.add(self.all[who, memory].group.directory)
        self.all[who, memory].jails.add(jail)
        return self.all[who, memory]

    async def leave(self, user: User, jail: str) -> None:
        user.jails.remove(jail)
        if not user.jails:
            del self.all[user.who, user.memory]
            self._meter.users.remove(user.group.directory)
            await user.group.remove()
