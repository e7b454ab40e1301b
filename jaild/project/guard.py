"""What may not cross between the sides, whatever the base says."""

import os
import re
from collections.abc import Iterator

from jaild.guest.runners.project.tree import LINK, SPECIAL, Tree, Version, is_ours
from jaild.project.folder import Folder, Repository, folders_above

_FILE_VERSION = re.compile(r"[4-7][0-7][0145] [0-9a-f]{32}")
_NAMES = re.compile(rb"((?!\.\.?/)[^/\0]{1,255}/){1,200}")
# Also the names that the filesystems of Windows and macOS take for .git.
_UNSEEN = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_GIT = re.compile(r"(^|[/\\])(\.git|git~1)[. ]*(\Z|[/\\:])")
_NAMES_A_PROGRAM = re.compile(
    r"core\.(fsmonitor|editor|pager|sshcommand|askpass|gitproxy|attributesfile|excludesfile)"
    r"|(alias|pager)\..*|.*\.(clean|smudge|process|textconv|command|cmd|driver|external|helper|program|editor)",
    re.DOTALL,
)
_OF_A_REPOSITORY = ("config", "config.worktree", "commondir", "hooks")
_MOST_LINKS = 40  # as in the kernel


def is_plain(path: str) -> bool:
    """Whether it has one spelling, and leads only downward."""
    try:
        encoded = os.fsencode(path)
    except UnicodeEncodeError:
        return False
    return len(encoded) < 3000 and bool(_NAMES.fullmatch(encoded + b"/")) and os.fsdecode(encoded) == path


def _is_gits(path: str) -> bool:
    name = _UNSEEN.sub("", path).lower()
    return "git" in name and bool(_GIT.search(name))


def objection(root: str, path: str, version: Version) -> str | None:
    """Why this version can travel in neither direction."""
    if not is_plain(path) or is_ours(path):
        return "its name is too long or not allowed"
    if _is_gits(path):
        return "git could take it for its own folder"
    if version is None or _FILE_VERSION.fullmatch(version):
        return None
    if version == SPECIAL or not version.startswith(LINK):
        return "it is a special file, or cannot be read"
    inside = _stays_inside(root, path, version.removeprefix(LINK))
    return None if inside else "it is a link that may lead out of the project"


def _stays_inside(root: str, path: str, target: str) -> bool:
    """It may climb only at first, through real folders: after a name, which may become a link, `..` is anywhere."""
    names = [name for name in target.split("/") if name not in ("", ".")]
    climbs = names.count("..")
    rest = "/".join(names[climbs:])
    if target[:1] in ("", "/") or climbs > path.count("/") or (rest and not is_plain(rest)) or len(target) > 3000:
        return False
    try:
        resolved = os.path.realpath(os.path.join(root, os.path.dirname(path), target))  # through the host's own links
    except (OSError, RecursionError):
        return False
    return f"{resolved}/".startswith(f"{root}/") and not _is_gits(rest) and not _is_gits(resolved[len(root) :])


class Planted:
    """Tells the files from which git on the host would take settings or programs."""

    def __init__(self, folder: Folder, tree: Tree) -> None:
        self._tree = tree
        named = [*_used_everywhere(), *(path for each in folder.repositories.values() for path in _used_by(each))]
        reached = (step for path in named for step in _links_and_end(path))
        self._used = {relative.lower() for path in reached if (relative := folder.relative(path))}
        self._ways = {folder[:-1] for path in self._used for folder in folders_above(path)}  # no link here

    def __contains__(self, path: str) -> bool:
        """A bare repository needs no .git, only a file HEAD, and git obeys its config when it is run there."""
        if os.path.basename(path).lower() == "head" or path.lower() in self._ways:
            return True
        for folder in folders_above(path):
            name = path[len(folder) :].partition("/")[0].lower()
            if folder.lower() + name in self._used or (name in _OF_A_REPOSITORY and self._has_head(folder)):
                return True
        return False

    def _has_head(self, folder: str) -> bool:
        return self._tree.version(f"{folder}HEAD") is not None


def _links_and_end(path: str) -> Iterator[str]:
    """Each link that opening `path` follows, and then where it ends."""
    here, names, links = os.getcwd() if path[:1] != "/" else "/", path.split("/"), 0
    while names and links <= _MOST_LINKS:
        if os.path.islink(step := os.path.normpath(os.path.join(here, names.pop(0)))):
            yield step
            here, names, links = "/", [*os.path.join(here, os.readlink(step)).split("/"), *names], links + 1
        else:
            here = step
    yield here


def _used_everywhere() -> Iterator[str]:
    """These need not exist yet."""
    yield from (os.path.join(folder, "git") for folder in os.get_exec_path())
    yield os.path.expanduser("~/.gitconfig")
    settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    yield from (f"{settings}/git/{name}" for name in ("config", "ignore", "attributes"))


def _used_by(repository: Repository) -> Iterator[str]:
    yield from filter(None, (repository.git_dir, repository.common_dir))
    hooks = [f"{repository.common_dir}/hooks"] if repository.common_dir else []
    for origin, key, value in repository.settings:
        source = os.path.join(repository.top, origin)
        yield source
        if key == "core.hookspath":
            hooks.append(os.path.join(repository.top, os.path.expanduser(value)))
            yield hooks[-1].rstrip("/").removesuffix("/_")  # husky's hooks run those in the folder above
        elif key.startswith("include"):
            yield os.path.join(os.path.dirname(source), os.path.expanduser(value))
        elif _NAMES_A_PROGRAM.fullmatch(key):
            for word in re.split(r"[\s!\"';]+", value):
                path = os.path.join(repository.top, os.path.expanduser(word))
                if os.path.isfile(path) or ("/" in word and not os.path.isdir(path)):
                    yield path
    for folder in filter(os.path.isdir, hooks):  # a hook is often a link to a script in the work tree
        yield from (f"{folder}/{name}" for name in os.listdir(folder))
