"""The folder on the host, as git sees it: its repositories, its files, and what it ignores."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from jaild.errors import JaildError, quote
from jaild.guest.runners.project.git import Git, GitError, blank_repository, borrowing, included_files, project_files

IGNORE_FILE = ".gitignore"


def folders_above(path: str) -> Iterator[str]:
    """As prefixes: "", "a/" and "a/b/" for "a/b/c"."""
    end = 0
    yield ""
    while end := path.find("/", end) + 1:
        yield path[:end]


@dataclass
class Repository:
    """Also a folder that is none, with a blank one lent to it."""

    git: Git
    top: str  # of the work tree
    inside: str = ""  # the folder's prefix in it
    git_dir: str | None = None
    common_dir: str | None = None  # differs in a linked worktree

    @classmethod
    def at(cls, folder: str, blank: str) -> "Repository":
        git = Git(folder)
        try:
            top, git_dir, common_dir = (
                git.text("rev-parse", "--path-format=absolute", question)
                for question in ("--show-toplevel", "--git-dir", "--git-common-dir")
            )
        except GitError as error:
            if "cannot use bare repository" in str(error):
                problem = f"{quote(folder)} is in a bare repository, which has no files to work on."
                raise JaildError("invalid_argument", f"{problem} Clone it, and name the clone.") from None
            if "not a git repository" not in str(error):
                raise
        else:
            inside = f"{folder}/".removeprefix(f"{top.rstrip('/')}/")
            # A repository that ignores the whole folder, as one in a home directory may, is not the project's.
            if not inside or (inside[0] != "/" and (not Git(top).ignored([inside[:-1]]) or git("ls-files"))):
                return cls(git, top, inside, git_dir, common_dir)
        return cls(borrowing(blank, folder), folder)

    @cached_property
    def settings(self) -> list[tuple[str, str, str]]:
        """Each with the file that it is from."""
        words = self.git.names("config", "--list", "--show-origin", "-z")
        pairs = zip(words[::2], words[1::2], strict=True)
        return [(origin.removeprefix("file:"), *setting.partition("\n")[::2]) for origin, setting in pairs]

    def ignored(self, paths: Sequence[str], rules: Mapping[str, bytes]) -> set[str]:
        """Asked of a skeleton that has only the ignore files, so that the paths and the rules need not exist yet."""
        options = []
        for _, key, value in self.settings:
            if key == "core.excludesfile":
                options += ["-c", f"{key}={os.path.join(self.top, os.path.expanduser(value))}"]
            elif key == "core.ignorecase":
                options += ["-c", f"{key}={value or 'true'}"]
        asked = {self.inside + path.removesuffix("/"): path for path in paths}
        with blank_repository() as blank:
            if self.common_dir:
                os.symlink(f"{self.common_dir}/info/exclude", f"{blank}/info/exclude")
            for folder in sorted({folder for path in paths for folder in folders_above(self.inside + path)}):
                source, copy = f"{self.top}/{folder}{IGNORE_FILE}", f"{blank}/tree/{folder}{IGNORE_FILE}"
                with suppress(FileNotFoundError, NotADirectoryError, FileExistsError):
                    os.makedirs(f"{blank}/tree/{folder}", exist_ok=True)
                    name = folder.removeprefix(self.inside) + IGNORE_FILE
                    if folder.startswith(self.inside) and name in rules:
                        with open(copy, "wb") as file:
                            file.write(rules[name])
                    elif os.path.isfile(source) and os.path.realpath(source) == source:
                        shutil.copyfile(source, copy)
            return {asked[path] for path in borrowing(blank, f"{blank}/tree", *options).ignored(asked)}


class Folder:
    def __init__(self, root: str, blank: str) -> None:
        self.root, self._blank = root, blank
        self._repositories: dict[str, Repository] = {}
        self._listed: set[str] | None = None

    def _own_files(self) -> set[str]:
        if self._listed is None:
            self._listed = project_files(self.root, self._discover)
        return self._listed

    def list_again(self) -> None:
        self._listed = None

    @property
    def repositories(self) -> dict[str, Repository]:
        """By prefix."""
        self._own_files()
        return self._repositories

    def _discover(self, prefix: str) -> Git:
        folder = os.path.normpath(f"{self.root}/{prefix}")
        if prefix and not os.path.lexists(f"{folder}/.git"):  # a submodule that is not checked out
            self._repositories[prefix] = Repository(borrowing(self._blank, folder), folder)
        else:
            self._repositories[prefix] = Repository.at(folder, self._blank)
        return self._repositories[prefix].git

    def files(self, globs: Sequence[str]) -> set[str]:
        """Some may not exist, as git also lists what it only tracks."""
        found = self._own_files() | included_files(self.root, globs)
        for each in self.repositories.values():  # a git directory of another name holds credentials all the same
            if each.common_dir and (prefix := self.relative(each.common_dir)) and prefix != ".git":
                found = {path for path in found if not path.startswith(f"{prefix}/")}
        return found

    def relative(self, path: str) -> str | None:
        return path[len(self.root) + 1 :] if path.startswith(f"{self.root}/") else None

    def ignored(self, paths: Iterable[str], rules: Mapping[str, bytes] = {}) -> set[str]:
        """A folder's path ends in a slash. `rules` stand in for the ignore files of those paths."""
        groups = defaultdict(list)
        for path in paths:
            prefix = max(each for each in folders_above(path.removesuffix("/")) if each in self.repositories)
            groups[prefix].append(path[len(prefix) :])
        found: set[str] = set()
        for prefix, group in groups.items():
            own = {path[len(prefix) :]: text for path, text in rules.items() if path.startswith(prefix)}
            found.update(prefix + path for path in self.repositories[prefix].ignored(group, own))
        return found

    @cached_property
    def hidden(self) -> set[str]:
        """The ignored files and folders that exist, without what is in those folders."""
        question = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        listed = [prefix + path for prefix, each in self.repositories.items() for path in each.git.names(*question)]
        return self.ignored(path for path in listed if path != "./")
