"""Runs git so that it starts no other program, and asks it which files belong to a folder."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from .tree import is_ours

_SETTINGS = ("core.fsmonitor=false", "core.hooksPath=/dev/null", "safe.directory=*", "safe.bareRepository=explicit")
_VARIABLES = {"GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1", "LC_ALL": "C"}
_CLOSED = re.compile(rb"^warning: could not open directory '(.+/)': ", re.MULTILINE)


class GitError(Exception):
    pass


class Git:
    def __init__(self, folder: str, *options: str) -> None:
        self.folder, self._options = folder, options
        self.warnings = b""  # of the last command

    def __call__(self, *arguments: str, given: bytes = b"", fine: Sequence[int] = (0,)) -> bytes:
        env = {name: value for name, value in os.environ.items() if name[:4] != "GIT_" or name[:10] == "GIT_CONFIG"}
        argv = ["git", "-C", self.folder, *(word for each in _SETTINGS for word in ("-c", each)), *self._options]
        done = subprocess.run([*argv, *arguments], input=given, capture_output=True, env=env | _VARIABLES)
        if done.returncode not in fine:
            raise GitError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()[-400:]}")
        self.warnings = done.stderr
        return done.stdout

    def text(self, *arguments: str, fine: Sequence[int] = (0,)) -> str:
        return os.fsdecode(self(*arguments, fine=fine)).removesuffix("\n")

    def names(self, *arguments: str, given: bytes = b"", fine: Sequence[int] = (0,)) -> list[str]:
        return os.fsdecode(self(*arguments, given=given, fine=fine)).split("\0")[:-1]

    def ignored(self, paths: Iterable[str]) -> set[str]:
        given = os.fsencode("".join(f"./{path}\0" for path in paths))  # so that none reads as a pathspec's magic
        return {
            name[2:] for name in self.names("check-ignore", "--no-index", "-z", "--stdin", given=given, fine=(0, 1))
        }


@contextmanager
def blank_repository() -> Iterator[str]:
    """Lent to a folder that has none, so that git will apply its rules there."""
    with tempfile.TemporaryDirectory(prefix="jaild-") as folder:
        for name in ("objects", "refs", "info", "tree"):
            os.mkdir(f"{folder}/{name}")
        with open(f"{folder}/HEAD", "w") as head:
            head.write("ref: refs/heads/main\n")
        yield folder


def borrowing(blank: str, folder: str, *options: str) -> Git:
    return Git(folder, f"--git-dir={blank}", "--work-tree=.", *options)


def project_files(root: str, git_for: Callable[[str], Git], prefix: str = "") -> set[str]:
    """All that git tracks or would add, in nested repositories too. `git_for` takes the prefix of each.

    What is in a folder that cannot be read is listed as one file, `*`, so that it is named when it is skipped.
    """
    git = git_for(prefix)
    lines = git.names("ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard")
    found = {f"{prefix}{os.fsdecode(folder)}*" for folder in _CLOSED.findall(git.warnings)}
    for line in lines:
        path = prefix + (line[2:] if line[0] == "?" else line.partition("\t")[2])
        if not (path.endswith("/") or (line[0] != "?" and line[2:8] == "160000")):
            found.add(path)
        elif os.path.isdir(nested := f"{root}/{path.removesuffix('/')}") and os.path.realpath(nested) == nested:
            found |= project_files(root, git_for, f"{path.removesuffix('/')}/")
    return {path for path in found if not is_ours(path)}


def matching(paths: Iterable[str], globs: Sequence[str]) -> set[str]:
    """The globs read as the lines of a .gitignore do."""
    if not globs:
        return set()
    with blank_repository() as blank:
        with open(f"{blank}/info/exclude", "wb") as file:
            file.write(os.fsencode("\n".join(globs)))
        return borrowing(blank, f"{blank}/tree", "-c", "core.excludesFile=/dev/null").ignored(paths)


def included_files(root: str, globs: Sequence[str]) -> set[str]:
    return {path for path in matching(_every_file(root), globs) if not is_ours(path)}


def _every_file(root: str) -> Iterator[str]:
    for folder, folders, files in os.walk(root):
        folders[:] = (name for name in folders if name != ".git")
        links = [name for name in folders if os.path.islink(f"{folder}/{name}")]
        yield from (f"{folder}/{name}"[len(root) + 1 :] for name in files + links if name != ".git")
