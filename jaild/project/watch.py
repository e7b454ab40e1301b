"""Tells at no cost whether the host's folder may have changed. The kernel queues an event before the write returns."""

import ctypes
import errno
import os
import re
import select
import struct
from collections.abc import Iterator
from contextlib import suppress

from jaild.project.folder import Folder

_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800  # all but opening and reading
_DONT_FOLLOW, _EXCL_UNLINK, _IS_FOLDER, _ENDED = 0x200_0000, 0x400_0000, 0x4000_0000, 0x8000
_EVENT = struct.Struct("iI4xI")
_OF_GIT = re.compile(r"(HEAD|index|config|shallow|packed-refs|info/(exclude)?|reftable/.*|refs/.*)(?<!\.lock)")
_SHARED = re.compile(r"nfs.*|cifs|smb.*|9p|virtiofs|vboxsf|prl_fs|fuse.*|ceph|lustre|afs|gfs2|ocfs2|fakeowner")
_libc = ctypes.CDLL(None, use_errno=True)


class Watch:
    def __init__(self) -> None:
        self._fd: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self.blind: bool = self._fd < 0  # then every call must look at every file
        self._poll = select.poll()
        if not self.blind:
            self._poll.register(self._fd, select.POLLIN)
        self._places: dict[int, tuple[bool, str]] = {}  # for each watch: whether it is in a git directory, and where
        self._hidden: set[str] = set()

    def stirred(self) -> bool:
        """Also works in a process that has only inherited the descriptor."""
        return self.blind or bool(self._poll.poll(0))

    def take_edits(self) -> bool:
        """Whether any of the waiting events concerns the project."""
        edited = self.blind
        for watch, mask, name in self._events() if self._fd >= 0 else ():
            of_git, prefix = self._places.get(watch, (False, ""))
            path = prefix + name + "/" * bool(mask & _IS_FOLDER)
            if mask & _ENDED:
                self._places.pop(watch, None)
            if of_git and name:
                edited = edited or bool(_OF_GIT.fullmatch(path))
            else:
                edited = edited or not name or path not in self._hidden
        return edited

    def _events(self) -> Iterator[tuple[int, int, str]]:
        with suppress(BlockingIOError):
            for _ in range(64):  # more than a full queue, and yet an end, however fast the writer
                data, position = os.read(self._fd, 1 << 20), 0
                while position < len(data):
                    watch, mask, length = _EVENT.unpack_from(data, position)
                    position += _EVENT.size + length
                    yield watch, mask, os.fsdecode(data[position - length : position].rstrip(b"\0"))

    def follow(self, folder: Folder, everything: bool) -> bool:
        """Returns whether anything is newly watched, and so must be listed again."""
        self.blind = self.blind or _is_shared(folder.root)
        if self.blind:
            return False
        before = set(self._places)
        self._hidden = set() if everything else {path for path in folder.hidden if not path.endswith(".gitignore")}
        self._walk(folder.root, "", of_git=False)
        for each in folder.repositories.values():
            for git_dir in filter(None, {each.git_dir, each.common_dir}):
                self._add(git_dir, True, "")
                for prefix in ("refs/", "reftable/", "info/"):
                    self._walk(git_dir, prefix, of_git=True)
        return not before.issuperset(self._places)

    def _walk(self, root: str, start: str, of_git: bool) -> None:
        waiting = [start]
        while waiting:
            self._add(f"{root}/{(prefix := waiting.pop())}".removesuffix("/"), of_git, prefix)
            with suppress(OSError), os.scandir(f"{root}/{prefix}") as entries:
                for entry in entries:
                    path = prefix + entry.name
                    if entry.is_dir(follow_symlinks=False):
                        if entry.name != ".git" and (of_git or f"{path}/" not in self._hidden):
                            waiting.append(f"{path}/")
                    elif path not in self._hidden and _has_other_names(entry):
                        self._add(entry.path, of_git, path)

    def _add(self, path: str, of_git: bool, prefix: str) -> None:
        watch = _libc.inotify_add_watch(self._fd, os.fsencode(path), _CHANGES | _DONT_FOLLOW | _EXCL_UNLINK)
        if watch >= 0:
            self._places[watch] = of_git, prefix
        elif ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
            self.blind = True


def _has_other_names(entry: os.DirEntry[str]) -> bool:
    """An edit by another name stirs only that name's folder."""
    with suppress(OSError):
        return entry.stat(follow_symlinks=False).st_nlink > 1
    return False


def _is_shared(path: str) -> bool:
    """This kernel never hears of another machine's edits."""
    device = os.stat(path).st_dev
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        kinds = {line.split()[2]: line.partition(" - ")[2].split()[0] for line in mounts}
    return bool(_SHARED.fullmatch(kinds.get(f"{os.major(device)}:{os.minor(device)}", "")))
