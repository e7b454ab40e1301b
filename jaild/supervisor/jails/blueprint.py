"""A jail, described by values."""

from dataclasses import dataclass

from jaild.policy.model import Policy
from jaild.protocol.identity import Who
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.launcher.spec import Role


@dataclass(frozen=True)
class Root:
    """The read-only part. It is assembled once for each such value."""

    generation: int  # of the settings, since the files that it copies may have changed too
    system: str  # a folder whose usr/ replaces the host's, or ""
    paths: frozenset[str]  # globs of the host's paths that the languages need
    online: bool
    ca_bundle: str

    @classmethod
    def under(cls, settings: Settings, policy: Policy, system: str = "") -> "Root":
        network = policy.network
        return cls(settings.generation, system, settings.languages.paths, bool(network.allow), network.ca_bundle)


@dataclass(frozen=True)
class HostTree:
    source: str  # made by jaild, where no guest can replace it
    target: str
    writable: bool = False


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    who: Who
    policy: Policy
    role: Role
    uid: int | None  # None: one that is this jail's alone
    home: str  # an empty directory, unless it is a tree's target
    root: Root
    trees: tuple[HostTree, ...]
    overlays: tuple[str, ...]  # paths in the root that get a throwaway writable layer
    linked: bool  # to the relay
    database: bool  # it may reach the policy's SQL server
