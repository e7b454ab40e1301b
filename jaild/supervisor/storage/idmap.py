"""Shows files under a workspace's uid, without touching one of them. Everything here blocks."""

import os
import subprocess
from contextlib import ExitStack

from jaild.linux import files
from jaild.linux import syscalls as linux


def show(source: str, target: str, ids: dict[int, int]) -> None:
    """Mount `source` at `target`, so that each stored id appears as its value. No other id can write there."""
    with ExitStack() as stack:
        stack.callback(os.close, namespace := _namespace("\n".join(f"{old} {new} 1" for old, new in ids.items())))
        stack.callback(os.close, tree := linux.open_tree(source))
        linux.mount_setattr(tree, "", linux.AT_EMPTY_PATH, linux.MOUNT_ATTR_IDMAP, namespace)
        linux.move_mount(tree, target)


def _namespace(mapping: str) -> int:
    """The kernel takes a map only as a user namespace, which a process with threads cannot make for itself."""
    command, pipe = ("unshare", "--user", "cat"), subprocess.PIPE
    with subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, env={"PATH": "/usr/bin:/bin"}) as holder:
        assert holder.stdin and holder.stdout
        holder.stdin.write(b".")
        if not holder.stdout.read(1):  # the echo comes from inside the namespace
            raise OSError("`unshare --user` failed")
        for name in ("uid_map", "gid_map"):
            files.write(f"/proc/{holder.pid}/{name}", mapping)
        return os.open(f"/proc/{holder.pid}/ns/user", os.O_RDONLY)
