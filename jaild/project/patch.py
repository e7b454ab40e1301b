"""The workspace's changes as a patch. Git writes it, in a repository of our own that has only the two trees."""

import os
import tempfile
from collections.abc import Iterable

from jaild.errors import quote
from jaild.guest.runners.project.git import Git, blank_repository
from jaild.guest.runners.project.tree import LINK, Tree, Version
from jaild.project.incoming import Incoming
from jaild.project.sides import Report, Sides

_DIFF = "diff-tree", "-r", "--patch", "--binary", "--find-renames", "--no-ext-diff", "--no-textconv", "--no-color"


def patch(sides: Sides) -> tuple[bytes, Report]:
    incoming = Incoming(sides)
    changes = {path: each for path, each in incoming.changes().items() if sides.tree.version(path) != each[1]}
    if not changes:
        return b"", incoming.report
    with tempfile.TemporaryDirectory(prefix="jaild-") as scratch, Tree(scratch) as stage, blank_repository() as blank:
        for path in incoming.fetch(stage, {path: new for path, (_, new) in changes.items() if new}):
            del changes[path]
        sides.remote.finish()
        inside = sides.folder.repositories[""].inside  # git applies a patch from the top of its work tree
        before = [_before(sides, incoming.report, path, old) for path, (old, _) in changes.items()]
        after = [(path, new, _content(stage, path, new)) for path, (_, new) in changes.items()]
        git = Git(blank, "--git-dir=.", "-c", "core.attributesFile=/dev/null", "-c", "core.compression=1")
        git("fast-import", "--quiet", given=b"".join([*_commit("a", inside, before), *_commit("b", inside, after)]))
        return git(*_DIFF, "refs/heads/a", "refs/heads/b", "--"), incoming.report


def _content(tree: Tree, path: str, version: Version) -> bytes:
    if version is None or version.startswith(LINK):
        return os.fsencode((version or "").removeprefix(LINK))
    return b"".join(tree.read(path))


def _before(sides: Sides, report: Report, path: str, old: Version) -> tuple[str, Version, bytes]:
    if (ours := sides.tree.version(path)) != old:
        note = f"{quote(path)} has changed on this host too, so a pull will find a conflict."
        if old and not old.startswith(LINK):
            if (text := sides.memory.text(old)) is not None:
                report.notes.append(note)
                return path, old, text
            note, old = f"{note} The patch compares it with the file here.", ours if ours and " " in ours else None
        report.notes.append(note)
    return path, old, _content(sides.tree, path, old)


def _commit(branch: str, inside: str, files: Iterable[tuple[str, Version, bytes]]) -> Iterable[bytes]:
    yield f"commit refs/heads/{branch}\ncommitter jaild <> 0 +0000\ndata 0\n".encode()
    for path, version, content in files:
        if version:
            mode = "120000" if version.startswith(LINK) else "100755" if int(version[0]) & 1 else "100644"
            name = "".join(f"\\{byte:03o}" for byte in os.fsencode(inside + path))
            yield from (f'M {mode} inline "{name}"\ndata {len(content)}\n'.encode(), content, b"\n")
