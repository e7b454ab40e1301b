"""Keeps started interpreters that fork a tenant's jails, under a policy that asks for it."""

import importlib.util
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import trio
from msgspec.structs import replace

from jaild import locations
from jaild.errors import JaildError
from jaild.linux.files import write
from jaild.policy.config import Host
from jaild.policy.languages import Language
from jaild.policy.model import Limits, Policy
from jaild.policy.sizes import Size
from jaild.protocol.framing import ProtocolError
from jaild.protocol.identity import SCRATCH_ACCOUNT, Who
from jaild.protocol.orders import Prestart, Ready
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.base.tasks import contained, log
from jaild.supervisor.cgroups.memory import memory_of
from jaild.supervisor.jails.blueprint import Blueprint, HostTree, Root
from jaild.supervisor.jails.builder import Jails
from jaild.supervisor.jails.environment import Environment
from jaild.supervisor.jails.jail import REPORT, Jail, Kind
from jaild.supervisor.jails.parent import Parent
from jaild.supervisor.launcher.spec import LIBRARY, Role
from jaild.supervisor.sessions.presence import Presence

MOST_FORKS, MOST_SECONDS = 2000, 300  # and then another takes over, with a new hash seed and address layout
_IDLE_SECONDS = 120
_START_SECONDS = 120
_GUESSES = (24 << 20, 128 << 20)  # without libraries and with them, until it is measured
_LEFT_BY_A_JAIL = 8 << 20  # at most; it is about 2 MiB with pandas


class _Key(NamedTuple):
    tenant: str
    generation: int
    policy: int  # by identity, which holds within a generation
    command: tuple[str, ...]


@dataclass(eq=False)
class _Template:
    memory: int
    began: float = field(default_factory=trio.current_time)
    last_used: float = field(default_factory=trio.current_time)
    settled: trio.Event = field(default_factory=trio.Event)
    jail: Jail | None = None
    parent: Parent | None = None  # if it is settled without one, it does not work here
    forks: int = 0
    building: int = 0


class Templates:
    def __init__(self, settings: Settings, jails: Jails, nursery: trio.Nursery) -> None:
        self._settings, self._jails, self._nursery = settings, jails, nursery
        self._current: dict[_Key, _Template] = {}
        self._retired: list[_Template] = []  # each must outlive its jails
        self._budget = settings.host.standby_memory * 3 // 4

    @property
    def memory(self) -> int:
        return sum(each.memory for each in (*self._current.values(), *self._retired))

    async def build(
        self,
        user: Presence,
        language: Language,
        libraries: frozenset[str],
        build: Callable[[Parent | None], Awaitable[Jail]],
    ) -> Jail:
        """Where no template is to be had, the launcher forks the jail, which differs only in being slower."""
        command = (*language.template, *sorted(libraries))
        key = _Key(user.who.tenant, self._settings.generation, id(user.policy), command)
        template = self._in_force(language) and self._find(key, language, user.policy, _GUESSES[bool(libraries)])
        if not template:
            return await build(None)
        template.building += 1
        try:
            if not template.settled.is_set():
                with user.until_stopped():
                    await template.settled.wait()
            if template.parent:
                jail = await build(template.parent)
                if template.parent and self._in_force(language):
                    template.forks += 1
                    return jail
                self._jails.discard(jail)
        except JaildError as error:
            user.require_running()
            jail = await build(None)  # if this fails too, the template was not at fault
            log.warning("a template could not fork a jail: %r", error.message)
            if not template.forks:
                self._end(template)
            return jail
        finally:
            template.building -= 1
            template.last_used = trio.current_time()
        return await build(None)

    def _in_force(self, language: Language) -> bool:
        """A reload replaces every language. The policy that came with it may have another root, or no templates."""
        return self._settings.languages.all.get(language.name) is language

    def _find(self, key: _Key, language: Language, policy: Policy, memory: int) -> _Template | None:
        if template := self._current.get(key):
            died = template.parent and template.parent.channel.hung_up()
            worn = template.forks >= MOST_FORKS or trio.current_time() - template.began > MOST_SECONDS
            if not (died or worn):
                return template
            self._retired.append(self._current.pop(key))
        if self.memory + memory > self._budget:
            return None
        self._current[key] = _Template(memory)
        self._nursery.start_soon(contained, self._start, self._current[key], key, language, policy)
        return self._current[key]

    def review(self, budget: int) -> None:
        """The most recently used stay, as far as `budget` goes."""
        self._budget, now = budget, trio.current_time()
        for key, template in sorted(self._current.items(), key=lambda pair: -pair[1].last_used):
            if template.jail and template.parent:
                with suppress(OSError):
                    template.memory = memory_of(template.jail.group.directory).held
            stale = key.generation != self._settings.generation or now - template.last_used > _IDLE_SECONDS
            if stale or template.memory > budget:
                self._retired.append(self._current.pop(key))
            else:
                budget -= template.memory
        for template in list(self._retired):
            if template.settled.is_set() and not (template.building or (template.parent and template.parent.children)):
                self._retired.remove(template)
                self._end(template)

    def waits_for(self, jail: Jail) -> bool:
        return any(template.parent is jail.parent for template in self._retired)

    async def keep(self) -> None:
        """Until the service stops."""
        try:
            await trio.sleep_forever()
        finally:
            self._budget = -1
            for template in [*self._current.values(), *self._retired]:
                self._end(template)

    def _end(self, template: _Template) -> None:
        template.parent, template.memory = None, 0
        if template.jail:
            self._jails.discard(template.jail)

    async def _start(self, template: _Template, key: _Key, language: Language, policy: Policy) -> None:
        blueprint = Blueprint(
            who=Who(key.tenant, ""),
            policy=replace(policy, limits=_with_room(policy.limits, self._settings.host), mounts={}),
            role=Role.TEMPLATE,
            uid=None,
            account=SCRATCH_ACCOUNT,
            root=Root.under(self._settings, policy, language.root),
            trees=tuple(HostTree(path, f"{LIBRARY}{number}") for number, path in enumerate(_CODE)),
            overlays=(),
            linked=False,
            database=False,
        )
        variables = Environment(language, self._settings.languages, policy, SCRATCH_ACCOUNT).variables
        try:
            jail = await self._jails.build(blueprint, lambda jail: setattr(template, "jail", jail))
            jail.assign(Kind.TEMPLATE, " ".join([language.name, *key.command[len(language.template) :]]))
            _map_uids(jail, *self._settings.host.uid_range)
            await jail.tell(Prestart(key.command, variables))
            with trio.move_on_after(_START_SECONDS), suppress(EOFError, ProtocolError):
                if isinstance(await jail.control.receive(REPORT), Ready):
                    template.parent = Parent(jail.control, jail.kill, nested=True)
            if not template.parent:
                raise OSError(b"".join(map(jail.pipes.read, list(jail.pipes.outputs)))[-500:] or "it died or hung")
        except (JaildError, OSError, trio.ClosedResourceError) as error:
            log.warning("the %s template did not start, so its calls are slower: %s", language.name, error)
        finally:
            if not template.parent or self._budget < 0:
                self._end(template)
            template.settled.set()


def _with_room(limits: Limits, host: Host) -> Limits:
    """Each jail begins in its template's cgroup, and leaves some pages there. Running out would end them all."""
    jails = host.jails + host.standby_memory // (4 << 20)  # at work, and standing by
    memory, tasks = Size(limits.memory + jails * _LEFT_BY_A_JAIL), min(limits.tasks + jails, host.tasks)
    return replace(limits, memory=memory, tasks=tasks, cpus=max(limits.cpus, 1), user_memory=Size(0))


def _map_uids(jail: Jail, first: int, last: int) -> None:
    """Its own uid is its namespace's root. The other jails' uids are there for its children to take."""
    spans = [(0, jail.uid, 1), (first, first, jail.uid - first), (jail.uid + 1, jail.uid + 1, last - jail.uid)]
    for name in ("uid_map", "gid_map"):
        write(f"/proc/{jail.pid}/{name}", "".join("{} {} {}\n".format(*span) for span in spans if span[2]))


def _folder_of(module: str) -> str:
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin
    return os.path.dirname(os.path.dirname(spec.origin) if spec.submodule_search_locations else spec.origin)


_CODE = (locations.PACKAGE, *{_folder_of("msgspec"), _folder_of("prctl")})  # from which a template imports jaild
