"""A jail, described by values."""

from dataclasses import dataclass

from jaild.errors import JaildError, quote
from jaild.policy.model import Policy
from jaild.policy.mounts import NEVER_AN_IMAGES, overlap
from jaild.protocol.identity import SANDBOX_FOLDER, Account, Who
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.launcher.spec import Role
from jaild.supervisor.storage.system import System


@dataclass(frozen=True)
class Outline:
    """The top-level names of an image that a jail shows. Root mounts on no path that leads through any of them."""

    folders: tuple[str, ...]
    files: tuple[str, ...]
    links: tuple[tuple[str, str], ...]
    sudo: str  # its path on the host, or ""

    @classmethod
    def of(cls, system: System, policy: Policy, sandbox: bool, sudo: str) -> "Outline":
        taken = {path.split("/")[1] for path in (*NEVER_AN_IMAGES, *policy.mounts, *policy.system.files)}
        if sandbox:
            taken |= {"home"} if system.base.has_project else {"home", SANDBOX_FOLDER[1:]}
        links = tuple(sorted(link for link in system.links.items() if link[0] not in taken))
        folders, files = tuple(sorted(system.folders - taken)), tuple(sorted(system.files - taken))
        return cls(folders, files, links, sudo if system.layered else "")

    def has(self, path: str) -> bool:
        return path.split("/")[1] in (*self.folders, *self.files, *dict(self.links))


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
    image: Outline | None = None  # then it has nothing of the host's, and only places for the image's trees
    sandbox: bool = False

    @classmethod
    def under(
        cls, settings: Settings, policy: Policy, system: str = "", image: Outline | None = None, sandbox: bool = False
    ) -> "Root":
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
            image=image,
            sandbox=sandbox,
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
    account: Account  # its home is an empty directory, unless it is a tree's target
    root: Root
    trees: tuple[HostTree, ...]
    overlays: tuple[str, ...]  # paths in the root that get a throwaway writable layer
    linked: bool  # to the relay
    database: bool  # it may reach the policy's SQL server

    def __post_init__(self) -> None:
        """A sandbox's folders are its guest's, so root can put nothing in them."""
        if self.root.sandbox and self.linked:
            for path in self.policy.system.files:
                _require_apart(path, "/home", SANDBOX_FOLDER)
            for path in self.policy.mounts:
                _require_apart(path, self.account.home, SANDBOX_FOLDER)


def _require_apart(path: str, *folders: str) -> None:
    for folder in folders:
        if overlap(path, folder):
            problem = f"Nothing ran, because the policy's {quote(path)} overlaps a sandbox's own {folder}"
            raise JaildError("invalid_config", f"{problem}. Ask the operator to move it to a place such as /data.")
