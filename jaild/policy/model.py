"""What a policy holds. The values are in policies/default.toml."""

import re
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from jaild.errors import quote
from jaild.policy import files, images, secrets
from jaild.policy.mounts import tidied
from jaild.policy.network import NetworkPolicy, SqlPolicy
from jaild.policy.secrets import Secret
from jaild.policy.sizes import Size
from jaild.policy.tomlfile import expect

Seconds = Annotated[float, Meta(gt=0, le=366 * 86400)]
Count = Annotated[int, Meta(ge=1, le=1 << 22)]

_SMALLEST = {"memory": 16 << 20, "tmp": 1 << 20, "workspace": 16 << 20, "inline_output": 256, "output": 1024}
_SMALLEST_USER_MEMORY = Size(64 << 20)
MAX_INLINE_OUTPUT = Size(2 << 20)


class Limits(Struct, frozen=True):
    timeout: Seconds
    max_timeout: Seconds
    job_timeout: Seconds
    memory: Size
    cpus: Annotated[float, Meta(ge=0.01, le=4096)]
    tasks: Annotated[int, Meta(ge=4, le=1 << 22)]
    tmp: Size
    workspace: Size
    inline_output: Size
    output: Size
    calls: Count
    jobs: Annotated[int, Meta(ge=0, le=4096)]
    idle: Seconds
    queue: Annotated[int, Meta(ge=0, le=1 << 22)]
    user_memory: Size  # 0: only the host's total binds
    snapshots: Annotated[int, Meta(ge=0, le=4096)]
    workspaces: Annotated[int, Meta(ge=0, le=4096)]  # named ones, beside the main one
    sandboxes: Annotated[int, Meta(ge=0, le=4096)]  # running or paused

    def __post_init__(self) -> None:
        for key, smallest in _SMALLEST.items():
            if getattr(self, key) < smallest:
                raise ValueError(f"{key} must be at least {Size(smallest)}, not {getattr(self, key)}")
        if 0 < self.user_memory < _SMALLEST_USER_MEMORY:
            raise ValueError(f"user_memory must be 0 or at least {_SMALLEST_USER_MEMORY}, not {self.user_memory}")
        if self.inline_output > MAX_INLINE_OUTPUT:
            raise ValueError(f"inline_output must be at most {MAX_INLINE_OUTPUT}")


class SystemPolicy(Struct, frozen=True):
    image: str = ""  # its name; "" is the host's /usr
    writable: bool = False
    debuggers: bool = False
    templates: bool = False  # fork jails from a started interpreter, where the language has one
    preload: dict[str, tuple[str, ...]] = {}  # by language, libraries to import ahead beside its own
    host_packages: tuple[str, ...] = ()  # the languages whose `mounts` are left out
    files: dict[str, str] = {}  # a path of every jail, and the text of a read-only file there

    def __post_init__(self) -> None:
        expect("image", [self.image], f"({images.NAME})?", "a name that `jaild image list` shows")
        for libraries in self.preload.values():
            expect("preload", libraries, r"\w+(\.\w+)*", "a name as it is imported, such as scipy.stats")


class Policy(Struct, frozen=True):
    seccomp: str
    limits: Limits
    env: dict[str, str]
    network: NetworkPolicy
    sql: SqlPolicy
    system: SystemPolicy
    mounts: dict[str, str]  # a path of every jail, and the host's folder that is shown there
    secrets: dict[str, Secret]  # by the variable that holds the placeholder
    isolated: bool = False  # refuses whatever widens a jail's reach, here and in each policy that extends this one

    def __post_init__(self) -> None:
        for name, value in self.env.items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in value or len(value) > 65536:
                raise ValueError(f"env.{name:.60}: needs a name of letters, digits and _, and text of at most 64 KiB")
        if self.isolated and self.secrets:
            raise ValueError('secrets: the strict policy allows none; remove them, or use extends = "default"')
        if self.isolated and (self.network.allow or not self.sql.url.startswith("sqlite:")):
            key = "network.allow" if self.network.allow else "sql.url"
            raise ValueError(f'{key}: the strict policy allows no host; remove it, or use extends = "default"')
        if self.isolated and self.mounts:
            raise ValueError('mounts: the strict policy shows no host folder; remove it, or use extends = "default"')
        force_setattr(self, "mounts", tidied(self.mounts))
        files.check(self.system.files, list(self.mounts))
        secrets.check(self.secrets, self.network.rules(), self.env, [*self.env.values(), *self.system.files.values()])
        for key in ("debuggers", "templates", "writable"):
            if self.isolated and getattr(self.system, key):
                raise ValueError(f'system.{key}: the strict policy allows none; remove it, or use extends = "default"')
        if self.system.writable and not self.system.image:
            raise ValueError("system.writable: needs system.image; `jaild policy allow-registry apt` sets up both")
        for path in (*self.mounts, *self.system.files) if self.system.image else ():
            if (top := path.split("/")[1]) in ("var", "opt", "root", "home", "run"):
                raise ValueError(
                    f"system.image: {quote(path)} would hide the image's /{top}; use a place such as /data"
                )

    def filled(self, text: str) -> str:
        """With each {secrets.NAME} replaced by that secret's placeholder."""
        return secrets.REFERENCE.sub(lambda found: self.secrets[found[1]].placeholder, text)

    def variables(self) -> dict[str, str]:
        placeholders = {name: each.placeholder for name, each in self.secrets.items()}
        return {name: self.filled(value) for name, value in self.env.items()} | placeholders

    def secret_names(self) -> tuple[str, ...]:
        """The hosts at which the relay ends TLS, as a certificate spells them."""
        rules = [rule for each in self.secrets.values() for rule in each.rules()]
        return tuple(sorted({"*." * rule.wildcard + rule.name for rule in rules}))
