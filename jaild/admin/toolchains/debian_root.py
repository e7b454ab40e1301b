"""A /usr from a later Debian, for a toolchain that needs a newer C library than the host's."""

import glob
import os
import shutil
from pathlib import Path

from jaild.admin.toolchains import apt
from jaild.admin.toolchains.commands import output, run, say
from jaild.admin.toolchains.recipe import DebianRoot
from jaild.errors import JaildError


def install(root: DebianRoot, prefix: str, scratch: str) -> dict[str, str]:
    """Unpack the packages and their dependencies as `prefix`/root/usr, and return the named ones' versions."""
    mirror = _mirror(root)
    apt.install(["mmdebstrap", "debian-archive-keyring"])
    say(f"unpacking {' '.join(root.packages)} from Debian {root.suite}; this takes several minutes")
    tree = f"{scratch}/tree"
    # The extract variant only unpacks: it mounts nothing, and runs none of the packages' scripts.
    options = ["--variant=extract", "--mode=root", "--skip=check/qemu,chroot/mount,essential/unlink,cleanup/apt/cache"]
    proxies = Path(scratch, "apt.conf")  # they may hold a password, and every account can read a command line
    proxies.write_text(output("apt-config", "dump", "--no-empty", "Acquire::http", "Acquire::https"))
    options.append(f"--aptopt={proxies}")
    run(
        ["mmdebstrap", *options, f"--include={','.join(root.packages)}", root.suite, tree, mirror],
        f"Check that the mirror has {root.suite}, that debian-archive-keyring is up to date, and the free disk space.",
        env=os.environ | {"TMPDIR": scratch},
        title="mmdebstrap",
    )
    os.mkdir(f"{prefix}/root")
    shutil.move(f"{tree}/usr", f"{prefix}/root/usr")
    return {
        package: output("dpkg-deb", "--field", archive, "Version").strip()
        for package in root.packages
        for archive in glob.glob(f"{glob.escape(tree)}/var/cache/apt/archives/{package}_*.deb")
    }


def _mirror(root: DebianRoot) -> str:
    apt.update()
    for line in output("apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI)").splitlines():
        if line.startswith("Debian ") and len(line.split()) == 2:
            return line.split()[1]
    raise JaildError(
        "unavailable",
        f"This distribution lacks {', '.join(root.packages)}, and apt has no Debian mirror to take {root.suite} from. "
        "On Ubuntu, enable universe and try again.",
    )
