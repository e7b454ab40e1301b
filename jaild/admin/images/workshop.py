"""Runs a step of making an image without privilege, in a process that can write nothing but its draft."""

import grp
import os
import pwd
import signal
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypeVar

import msgspec
import prctl

from jaild.errors import Code, JaildError
from jaild.linux import files, privileges
from jaild.linux import syscalls as linux

DRAFT = "/run/draft"  # a step's own folder, and where it starts
HOME = "/run/home"  # what it was given; in memory, since that may be a password

UID = 0x7FFF_8000  # above jails' uids and the relay's, in a range that systemd's register leaves unused
# The ids that Debian's packages use, as (first, first on the host, count).
_PACKAGE_IDS = ((0, UID, 2000), (60000, UID + 2000, 5535))
_UIDS = range(UID, UID + sum(count for _, _, count in _PACKAGE_IDS))
_MAX_ANSWER = 8 << 20

T = TypeVar("T")


class _Answer(msgspec.Struct):
    value: msgspec.Raw = msgspec.Raw(b"\xc0")
    refusal: tuple[Code, str] | None = None


class Workshop:
    def __init__(self, folder: str, jail_uids: tuple[int, int]) -> None:
        _require_unused(jail_uids)
        self.folder = folder
        os.mkdir(folder, 0o755)
        os.chown(folder, UID, UID)

    def do(
        self,
        step: Callable[[], T],
        result: type[T],
        *,
        online: bool = False,
        home: Mapping[str, bytes] = {},
        as_root: bool = False,
    ) -> T:
        """When this returns, every process of the step is dead. `as_root` is root of a user namespace only."""
        answers, answer = os.pipe()
        awaited, go = os.pipe()
        pid = _fork_as_init()
        if pid == 0:
            os.close(go)
            self._serve(step, answer, awaited, online, home, as_root)
        os.close(answer)
        os.close(awaited)
        with open(answers, "rb", buffering=0) as pipe, open(go, "wb", buffering=0) as permission:
            try:
                data = pipe.read(1)
                if data == b"\0":
                    for name in ("uid_map", "gid_map") if as_root else ():
                        files.write(f"/proc/{pid}/{name}", "".join("{} {} {}\n".format(*ids) for ids in _PACKAGE_IDS))
                    permission.write(b"\0")
                    data = b""
                while len(data) < _MAX_ANSWER and (more := pipe.read(1 << 16)):
                    data += more
            finally:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)  # the kernel reports an init only once its namespace is empty
        try:
            decoded = msgspec.msgpack.decode(data, type=_Answer)
            if decoded.refusal:
                raise JaildError(*decoded.refusal)
            return msgspec.msgpack.decode(decoded.value, type=result)
        except msgspec.DecodeError as error:
            raise JaildError(
                "unavailable",
                f"The process that makes the image gave no usable answer ({error}). "
                "Check that the host has memory to spare, and try again.",
            ) from None

    def _serve(
        self, step: Callable[[], object], answer: int, go: int, online: bool, home: Mapping[str, bytes], as_root: bool
    ) -> NoReturn:
        try:
            try:
                _enter_namespaces(self.folder, online, home)
                _give_up_root(answer, go, as_root)
                outcome = _Answer(msgspec.Raw(msgspec.msgpack.encode(step())))
            except JaildError as error:
                outcome = _Answer(refusal=(error.code, printable(error.message)))
            except OSError as error:
                cure = "Check the disk, and that `jaild doctor` passes."
                outcome = _Answer(refusal=("unavailable", printable(f"The image cannot be made: {error}. {cure}")))
            with open(answer, "wb") as pipe:
                pipe.write(msgspec.msgpack.encode(outcome))
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)


def printable(text: str) -> str:
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def _fork_as_init() -> int:
    with open("/proc/self/ns/pid") as own:
        try:
            linux.unshare(linux.CLONE_NEWPID)
        except OSError as error:
            raise JaildError("sandbox_error", f"Images are made in namespaces ({error}). Run `jaild doctor`.") from None
        if pid := os.fork():
            linux.setns(own.fileno(), linux.CLONE_NEWPID)
    return pid


def _enter_namespaces(folder: str, online: bool, home: Mapping[str, bytes]) -> None:
    """Still root. Leaves the host's files read-only, and its /run, with the sockets there, out of sight."""
    os.setsid()
    os.umask(0o022)
    linux.unshare(linux.CLONE_NEWNS | linux.CLONE_NEWIPC | linux.CLONE_NEWUTS | (0 if online else linux.CLONE_NEWNET))
    linux.mount("", "/", "", linux.MS_REC | linux.MS_PRIVATE)
    draft = linux.open_tree(folder)
    linux.mount_setattr(draft, "", linux.AT_EMPTY_PATH, linux.MOUNT_ATTR_NOSUID | linux.MOUNT_ATTR_NODEV)
    contents = {f"{HOME}/{name}": data for name, data in home.items()}
    if (resolver := os.path.realpath("/etc/resolv.conf")).startswith("/run/") and os.path.exists(resolver):
        contents[resolver] = Path(resolver).read_bytes()
    linux.mount_setattr(linux.AT_FDCWD, "/", linux.AT_RECURSIVE, linux.MOUNT_ATTR_RDONLY | linux.MOUNT_ATTR_NOSUID)
    linux.mount("proc", "/proc", "proc", linux.MS_NOSUID | linux.MS_NODEV | linux.MS_NOEXEC)
    linux.mount("tmpfs", "/run", "tmpfs", linux.MS_NOSUID | linux.MS_NODEV, "mode=755")
    for path in (DRAFT, HOME):
        os.mkdir(path)
    for path, data in contents.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        Path(path).write_bytes(data)
    linux.move_mount(draft, DRAFT)
    os.chdir(DRAFT)


def _give_up_root(answer: int, go: int, as_root: bool) -> None:
    if as_root:
        os.setgroups([])
        linux.unshare(linux.CLONE_NEWUSER)
    os.write(answer, b"\0")
    os.read(go, 1)
    if as_root:
        os.setresgid(0, 0, 0)
        os.setresuid(0, 0, 0)
        linux.unshare(linux.CLONE_NEWNS)
        prctl.set_no_new_privs(1)
        prctl.set_dumpable(False)
    else:
        privileges.become(UID, UID)
    prctl.set_pdeathsig(signal.SIGKILL)  # a change of uid clears it
    os.set_blocking(go, False)
    with suppress(BlockingIOError):
        os.read(go, 1)
        os._exit(1)  # the command died before that
    os.closerange(3, answer)
    os.closerange(answer + 1, 1 << 30)
    os.environ.clear()
    os.environ.update(PATH="/usr/sbin:/usr/bin:/sbin:/bin", LC_ALL="C.UTF-8", HOME=HOME, TMPDIR=f"{DRAFT}/tmp")
    os.makedirs("tmp", exist_ok=True)


def _require_unused(jail_uids: tuple[int, int]) -> None:
    claims = [(f"the account {each.pw_name}", each.pw_uid, each.pw_uid) for each in pwd.getpwall()]
    claims += [(f"the group {each.gr_name}", each.gr_gid, each.gr_gid) for each in grp.getgrall()]
    for owner, first, last in [*claims, ("uid_range under [host]", *jail_uids)]:
        if first <= _UIDS[-1] and last >= _UIDS[0]:
            raise JaildError(
                "invalid_config", f"Images are made under the ids {_UIDS[0]} to {_UIDS[-1]}. Move {owner} out of them."
            )
