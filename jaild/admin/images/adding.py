"""What pulling and bootstrapping share: the programs that they need, `sudo`, and giving the image its name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jaild.admin.images import programs
from jaild.admin.images.budget import Budget
from jaild.admin.images.store import Shelf, check_name
from jaild.admin.images.workshop import HOME
from jaild.admin.toolchains import apt
from jaild.admin.toolchains import store as toolchains
from jaild.policy.config import Config
from jaild.policy.images import Manifest
from jaild.policy.sizes import Size

FOR_APT = {"DEBIAN_FRONTEND": "noninteractive"}


@dataclass(frozen=True)
class Added:
    name: str
    manifest: Manifest
    is_new: bool  # its files were not in the store
    replaced: str | None  # the digest that had the name


def add(config: Config, name: str, max_size: Size, packages: list[str], make: Callable[[Shelf, Budget], str]) -> Added:
    """`make` needs `packages`, sees to it that the image is in the store, and returns its digest."""
    check_name(name)
    shelf = Shelf(config)
    if absent := apt.missing([*packages, "gcc", "libc6-dev"]):
        with toolchains.locked():
            apt.install(absent)
    with shelf.locked():
        budget = Budget(max_size, config.host.disk_reserve)
        budget.check_disk(shelf.path)
        source = {"sudo.c": Path(__file__).with_name("sudo.c").read_bytes()}
        sudo = shelf.workshop().do(lambda: _compile(Budget(Size(64 << 20), budget.reserve)), bytes, home=source)
        before, old = shelf.digests(), shelf.digest_of(name)
        digest = make(shelf, budget)
        shelf.put_sudo(sudo)
        shelf.name(name, digest)
        return Added(name, shelf.manifest(digest), digest not in before, old if old != digest else None)


def _compile(budget: Budget) -> bytes:
    argv = ["gcc", "-static", "-Os", "-s", "-o", "sudo", f"{HOME}/sudo.c"]
    programs.run(argv, "Check that gcc can link a static program.", budget)
    return Path("sudo").read_bytes()
