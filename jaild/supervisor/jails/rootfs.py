"""What a jail sees of the filesystem: its two mount plans."""

import glob
import importlib.util
import marshal
import os
import stat
from pathlib import Path

from jaild import locations
from jaild.policy.mounts import BESIDE_USR
from jaild.protocol.identity import ORDINARY_ACCOUNT, SANDBOX_ACCOUNT, SANDBOX_FOLDER
from jaild.protocol.orders import CODE_DIRECTORY, FOLDER_LIST, IMAGE_SETTINGS, OUTPUT_DIRECTORY, SUDO
from jaild.supervisor.jails.blueprint import Blueprint, Outline, Root
from jaild.supervisor.launcher.spec import (
    INSIDE_ID,
    NAME_FILES,
    Bind,
    Cover,
    Directory,
    File,
    Filesystem,
    Hide,
    Mount,
    Role,
    Symlink,
    Tree,
)

_MEMINFO = "/etc/meminfo"
_HOST_PATHS = (
    locations.TOOLCHAINS,
    "/etc/alternatives",
    "/etc/pki/ca-trust/extracted",  # Fedora's /etc/ssl links to these three; its keys lie beside them
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/certs",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/terminfo",
)
_COPIED = ("/etc/mime.types", "/etc/os-release", "/etc/protocols", "/etc/services")
_MAY_HOLD_CREDENTIALS = ("/usr/etc", "/usr/local/etc", "/usr/pip.conf", "/usr/local/pip.conf")
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
    "/etc/localtime": "/usr/share/zoneinfo/Etc/UTC",
    "/etc/mtab": "/proc/self/mounts",
    "/etc/passwd": "jail/passwd",
    "/var/tmp": "/tmp",
}
_GENERATED = {
    **{f"/{path}": text.encode() for path, text in NAME_FILES.items()},
    "/etc/nsswitch.conf": b"passwd: files\ngroup: files\nhosts: files dns\n",
}
_MOUNT_POINTS = ("/proc", "/tmp", "/dev/shm", "/dev/pts", "/etc/jail", "/workspaces", "/var/empty", "/.layers")
# Parts of /proc that describe the host or its other users.
_TELLTALES = (
    *("acpi", "asound", "bus", "cmdline", "config.gz", "diskstats", "fs", "interrupts", "iomem", "irq", "kallsyms"),
    *("kcore", "key-users", "keys", "latency_stats", "modules", "partitions", "sched_debug", "scsi", "timer_list"),
)
_MASKED = [
    Cover(path, "/var/empty" if os.path.isdir(path) else "/dev/null")
    for name in _TELLTALES
    if os.path.exists(path := f"/proc/{name}")
]


def shared_plan(root: Root, trust: dict[str, bytes]) -> list[Mount]:
    """Reads files, so call it in a thread."""
    plan: list[Mount] = [Directory(path) for path in (*_MOUNT_POINTS, CODE_DIRECTORY, OUTPUT_DIRECTORY, *root.folders)]
    plan += [Bind(f"/dev/{name}", f"/dev/{name}", device=True) for name in _DEVICES]
    plan += [Symlink(target, points_to) for target, points_to in _LINKS.items()]
    if root.sandbox:
        plan.append(Directory(os.path.dirname(SANDBOX_ACCOUNT.home)))
        plan += [] if root.image and root.image.has(SANDBOX_FOLDER) else [Directory(SANDBOX_FOLDER)]
    system, copies = (_places_for(root.image), {}) if root.image else _hosts_system(root)
    copies |= {
        f"/jaild/{path.relative_to(locations.RUNNERS)}": str(path)
        for path in Path(locations.RUNNERS).rglob("*")
        if "__pycache__" not in path.parts
    }
    files = {target: Path(path).read_bytes() for target, path in copies.items() if os.path.isfile(path)}
    files |= dict(_bytecode(path, source) for path, source in files.items() if path.endswith(".py"))
    files |= _GENERATED | trust | {_MEMINFO: _meminfo(root.memory)}
    account = SANDBOX_ACCOUNT.name if root.sandbox else ORDINARY_ACCOUNT
    files["/etc/group"] = f"root:x:0:\n{account}:x:{INSIDE_ID}:\nnogroup:x:65534:\n".encode()
    files |= {path: text.encode() for path, text in root.files}
    patience = "timeout:4 attempts:2" if root.online else "timeout:1"  # enough to outlast a restart of the relay
    files[f"{IMAGE_SETTINGS if root.image else '/etc'}/resolv.conf"] = (
        f"nameserver 127.0.0.1\noptions {patience}\n".encode()
    )
    if root.folders:
        files[FOLDER_LIST] = "".join(f"{target}\n" for target in root.folders).encode()
    return plan + system + [File(path, content) for path, content in files.items()]


def _places_for(image: Outline) -> list[Mount]:
    plan: list[Mount] = [Directory(f"/{name}") for name in image.folders]
    plan += [File(f"/{name}", b"") for name in image.files]
    plan += [Symlink(f"/{name}", points_to) for name, points_to in image.links]
    if os.path.isdir(stack := locations.toolchain("python")):  # its IPython serves an image's contexts
        plan.append(Bind("/jaild/stack", stack))
    return [*plan, Bind(SUDO, image.sudo)] if image.sudo else plan


def _hosts_system(root: Root) -> tuple[list[Mount], dict[str, str]]:
    """Its mounts, and by their targets the host's files to copy."""
    plan: list[Mount] = [Bind("/usr", f"{root.system}/usr")]
    for path in BESIDE_USR:
        if os.path.islink(path):
            plan.append(Symlink(path, os.readlink(path)))
        elif os.path.isdir(path):
            plan.append(Bind(path, path))
    named = {path for each in root.paths for path in glob.glob(each)}
    shown = {path: path for path in _outermost({*_HOST_PATHS, *named})} | _stand_ins(root)
    # Every jail pays for each mount, so a single file of /etc is copied instead.
    copies = {target: source for target, source in shown.items() if _is_public_setting(target, source)}
    bound = sorted(shown.items() - copies.items())
    plan += [Bind(target, source) for target, source in bound if os.path.exists(source)]
    plan += [Hide(path) for path in _MAY_HOLD_CREDENTIALS]
    state = Path(os.path.realpath(root.state_dir))
    if any(isinstance(each, Bind) and state.is_relative_to(each.target) for each in plan):  # as in /usr/local/var
        plan += [Hide(f"{state}/mounts"), Hide(str(state))]  # or this root would keep every live workspace mounted
    return plan, copies | {path: path for path in _COPIED} | {"/etc/ld.so.cache": f"{root.system}/etc/ld.so.cache"}


def _stand_ins(root: Root) -> dict[str, str]:
    """Nothing can be made in /usr, and what was built for the host's does not suit another."""
    found: dict[str, str] = {}
    for pattern, source in root.mounts:
        in_usr = pattern.startswith("/usr/")
        if os.path.exists(source) and not (in_usr and root.system):
            found |= dict.fromkeys(glob.glob(pattern) or ([] if in_usr or "*" in pattern else [pattern]), source)
    return found


def _is_public_setting(target: str, source: str) -> bool:
    """A copy has the mode 644, so its source must have it too."""
    is_setting = target.startswith("/etc/") and os.path.isfile(source)
    return is_setting and stat.S_IMODE(os.stat(source).st_mode) == 0o644 and os.path.getsize(source) < 1 << 16


def _meminfo(limit: int) -> bytes:
    """Programs size themselves by the total. The kernel keeps no such file for a cgroup, so nothing shows as used."""
    unused = ("Buffers", "Cached", "SwapCached", "Active", "Inactive", "SwapTotal", "SwapFree", "Shmem", "SReclaimable")
    sizes = dict.fromkeys(("MemTotal", "MemFree", "MemAvailable"), limit >> 10) | dict.fromkeys(unused, 0)
    return "".join(f"{name + ':':16}{size:8} kB\n" for name, size in sizes.items()).encode()


def _bytecode(path: str, source: bytes) -> tuple[str, bytes]:
    """A read-only root has no room for Python's cache, so every call would compile the runners' modules again."""
    unchecked = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + importlib.util.source_hash(source)
    code = compile(source, path, "exec", dont_inherit=True)
    return importlib.util.cache_from_source(path), unchecked + marshal.dumps(code)


def _outermost(paths: set[str]) -> list[str]:
    covering = paths | {"/usr"}
    return sorted(path for path in paths if not any(str(parent) in covering for parent in Path(path).parents))


def private_plan(blueprint: Blueprint, uid: int) -> list[Mount]:
    """What each jail gets for itself. The trees, which guests have written, come last."""
    if blueprint.role is Role.TEMPLATE:  # in a user namespace, a /proc can be mounted only where a whole one is
        return [Filesystem("/proc", "proc", "")]
    limits, (name, home), overlays = blueprint.policy.limits, blueprint.account, blueprint.overlays
    scratch = f"size={int(limits.tmp)},uid={uid},gid={uid}"
    accounts = (
        "root:x:0:0:root:/root:/bin/bash\n"
        f"{name}:x:{INSIDE_ID}:{INSIDE_ID}::{home}:/bin/bash\n"
        "nobody:x:65534:65534::/nonexistent:/bin/false\n"
    )
    plan: list[Mount] = [
        Filesystem("/proc", "proc", "hidepid=2", writable=False),  # or a guest could lower its oom_score_adj
        *_MASKED,
        Cover("/proc/meminfo", _MEMINFO),
        Filesystem("/dev/pts", "devpts", "newinstance,ptmxmode=666,mode=620,max=32"),
        Filesystem("/dev/shm", "tmpfs", f"{scratch},mode=1777"),
        Filesystem("/tmp", "tmpfs", f"{scratch},mode=1777", executable=True),
        Filesystem(CODE_DIRECTORY, "tmpfs", f"size={int(limits.memory)},uid={uid},gid={uid},mode=755", executable=True),
    ]
    if not blueprint.root.image:
        plan += [Filesystem("/etc/jail", "tmpfs", "mode=755"), File("/etc/jail/passwd", accounts.encode())]
    if any(tree.target == home for tree in blueprint.trees):
        plan.append(Filesystem(os.path.dirname(home), "tmpfs", "mode=755"))
    else:
        plan.append(Directory(home, uid))
    plan += [Tree(target) for target in blueprint.root.folders]
    if overlays:
        plan.append(Filesystem("/.layers", "tmpfs", f"size={int(limits.tmp)},mode=700"))
    for number, path in enumerate(overlays):
        upper, work = f"/.layers/upper{number}", f"/.layers/work{number}"
        options = f"lowerdir={path},upperdir={upper},workdir={work}"
        plan += [Directory(upper, uid), Directory(work), Filesystem(path, "overlay", options, executable=True)]
    return plan + [Tree(tree.target, tree.writable) for tree in blueprint.trees]
