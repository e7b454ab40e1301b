"""jaild.toml: the bounds of the whole service, and who gets which policy."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct, field

from jaild import locations
from jaild.errors import JaildError, quote
from jaild.policy import files, mounts, tomlfile
from jaild.policy.cluster import Cluster
from jaild.policy.images import Store
from jaild.policy.languages import Language
from jaild.policy.load import load_policy
from jaild.policy.model import Count, Policy, Seconds
from jaild.policy.sizes import Size

Uid = Annotated[int, Meta(ge=65536, lt=1 << 31)]


def _ram() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _half_the_pids() -> int:
    with open("/proc/sys/kernel/pid_max") as pids, open("/proc/sys/kernel/threads-max") as threads:
        return min(int(pids.read()), int(threads.read())) // 2


class Host(Struct, frozen=True):
    memory: Size = field(default_factory=lambda: Size(_ram() * 3 // 4 >> 20 << 20))
    tasks: Count = field(default_factory=_half_the_pids)
    jails: Count = field(default_factory=lambda: max(16, min(256, _ram() >> 28)))
    sessions: Count = field(default_factory=lambda: max(32, min(1024, _ram() >> 26)))
    workspaces_per_tenant: Count = 10_000
    output_store: Size = Size(2 << 30)
    disk_reserve: Size = Size(512 << 20)
    queue_timeout: Seconds = 45.0
    drain_timeout: Annotated[float, Meta(ge=0, le=86400)] = 15.0  # many process managers kill after 20 or 30 s
    # systemd's register of uid ranges leaves this one unused.
    uid_range: tuple[Uid, Uid] = (0x7000_0000, 0x7FFD_FFFF)
    standby_memory: Size = field(default_factory=lambda: Size(_ram() // 8 >> 20 << 20))
    audit_log: Size = Size(256 << 20)

    def __post_init__(self) -> None:
        if self.uid_range[1] - self.uid_range[0] < 1023:
            raise ValueError("uid_range must be [first, last], and hold at least 1024 uids")
        if self.memory < 64 << 20:
            raise ValueError(f"memory must be at least 64 MiB, not {self.memory}")


class _Tenant(Struct, frozen=True):
    policy: str = ""
    users: dict[str, str] = {}


class _File(Struct, frozen=True):
    socket: str = locations.SOCKET
    state_dir: str = locations.STATE
    policy: str = "default"
    languages: str = locations.OPERATOR_LANGUAGES
    images: str = locations.IMAGES
    host: Host = field(default_factory=Host)
    tenants: dict[str, _Tenant] = {}
    cluster: Cluster | None = None


@dataclass(frozen=True)
class Config:
    path: str | None
    socket: str
    state_dir: str
    languages: str  # a folder of the operator's own language files
    images: str  # the store of container images
    host: Host
    policy: Policy
    assigned: dict[tuple[str, str | None], Policy]
    cluster: Cluster | None = None

    def __post_init__(self) -> None:
        private = {self.state_dir: f"the state directory, {self.state_dir}", self.socket: f"the socket {self.socket}"}
        if self.cluster:
            private |= {path: f"the cluster's {path}" for path in (self.cluster.key, self.cluster.secrets)}
        with _in_a_policy():
            for policy in self.policies():
                mounts.check_apart(policy.mounts, private)

    def policies(self) -> list[Policy]:
        return [self.policy, *self.assigned.values()]

    def policy_for(self, tenant: str, user: str) -> Policy:
        return self.assigned.get((tenant, user)) or self.assigned.get((tenant, None)) or self.policy

    def check_images(self) -> None:
        for name in filter(None, {policy.system.image for policy in self.policies()}):
            if not Store(self.images).digest_of(name):
                cure = f"Run `jaild image pull REF --name {name}` or `jaild image bootstrap {name}`"
                raise JaildError("invalid_config", f"A policy's system.image: {self.images} has no {name}. {cure}.")

    def check_names(self, languages: Mapping[str, Language]) -> None:
        needed = [path for each in languages.values() for path in (*each.paths, *each.mounts)]
        for policy in self.policies():
            with _in_a_policy():
                mounts.check_targets(policy.mounts, needed)
                files.check(policy.system.files, needed)
            for key in ("host_packages", "preload"):
                for name in set(getattr(policy.system, key)).difference(languages):
                    problem = f"no language is called {quote(name)}; {tomlfile.suggestion(name, languages)}"
                    raise JaildError("invalid_config", f"A policy's system.{key}: {problem}")


@contextmanager
def _in_a_policy() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise JaildError("invalid_config", f"A policy's {error}") from None


def load_config(
    path: str | None = None, policy: str | None = None, *, socket: str | None = None, state_dir: str | None = None
) -> Config:
    """Load jaild.toml and every policy that it names. The other arguments replace the file's values."""
    if path is None and os.path.exists(locations.CONFIG):
        path = locations.CONFIG
    file = tomlfile.convert(path, tomlfile.read(path), _File) if path else _File()
    directory = os.path.dirname(os.path.abspath(path)) if path else "."
    names: dict[tuple[str, str | None], str] = {}
    for tenant, table in file.tenants.items():
        if table.policy:
            names[tenant, None] = table.policy
        names.update({(tenant, user): name for user, name in table.users.items()})
    loaded = {name: load_policy(name, directory) for name in set(names.values())}
    return Config(
        path=path,
        socket=socket or os.path.join(directory, file.socket),
        state_dir=state_dir or os.path.join(directory, file.state_dir),
        languages=os.path.join(directory, file.languages),
        images=os.path.join(directory, file.images),
        host=file.host,
        policy=load_policy(policy) if policy else load_policy(file.policy, directory),
        assigned={who: loaded[name] for who, name in names.items()},
        cluster=file.cluster and file.cluster.relative_to(directory),
    )
