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
    mounts: tuple[tuple[str, str], ...]  # a glob of targets, and the host path shown there
    folders: tuple[str, ...]  # the targets of the policy's [mounts]
    state_dir: str  # where their overlays find an empty layer
    online: bool
    ca_bundle: str
    secret_names: tuple[str, ...]  # the hosts for which it trusts the relay
    files: tuple[tuple[str, str], ...]  # the policy's, each with its text
    memory: int  # as /proc/meminfo tells it

    @classmethod
    def under(cls, settings: Settings, policy: Policy, system: str = "") -> "Root":
        languages, unwanted = settings.languages, policy.system.host_packages
        return cls(
            generation=settings.generation,
            system=system,
            paths=languages.paths,
            mounts=tuple((target, source) for name, target, source in languages.mounts if name not in unwanted),
            folders=tuple(policy.mounts),
            state_dir=settings.state_dir,
            online=bool(policy.network.allow),
            ca_bundle=policy.network.ca_bundle,
            secret_names=policy.secret_names(),
            files=tuple((path, policy.filled(text)) for path, text in policy.system.files.items()),
            memory=policy.limits.memory,
        )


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
