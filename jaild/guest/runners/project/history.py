"""Gives a repository in the workspace the host's commits and refs, and leaves the agent's own alone."""

import json
import os
import shutil
from contextlib import suppress
from typing import Any

from .git import Git, GitError

_RECORD = ".git/jaild-host.json"
_BRANCH, _MIRROR = "refs/heads/", "refs/remotes/host/"

Tips = dict[str, Any]  # as project.history.Tips


def last_tips(folder: str) -> Tips | None:
    with suppress(OSError, ValueError), open(f"{folder}/{_RECORD}") as file:
        tips: Tips = json.load(file)
        return tips
    return None


def adopt(folder: str, objects: str, tips: Tips) -> None:
    before = last_tips(folder) or {"refs": {}, "head": None}
    git = Git(folder, "--git-dir=.git")
    if not before["head"]:
        os.makedirs(folder, exist_ok=True)
        Git(folder)("init", "--quiet", "--template=", f"--object-format={tips['format']}")
        if not git("config", "user.email", fine=(0, 1)):  # without which git refuses to commit
            git("config", "user.name", "sandbox")
            git("config", "user.email", "sandbox@jail")
    _move_objects(objects, f"{folder}/.git/objects")
    if tips["shallow"]:
        with open(f"{folder}/.git/shallow", "w") as shallow:
            shallow.writelines(f"{commit}\n" for commit in tips["shallow"])
    try:
        _follow(git, before, tips)
    except GitError:
        _record(folder, before | {"source": None})  # objects may be missing, so the next push sends them all
        raise
    _record(folder, tips)


def _record(folder: str, tips: Tips) -> None:
    with open(f"{folder}/{_RECORD}", "w") as file:
        json.dump(tips, file)


def _move_objects(source: str, destination: str) -> None:
    for name in os.listdir(source) if os.path.isdir(source) else ():
        if not os.path.exists(f"{destination}/{name}"):
            os.rename(f"{source}/{name}", f"{destination}/{name}")
            continue
        for each in sorted(os.listdir(f"{source}/{name}"), reverse=True):  # a pack before its index
            shutil.move(f"{source}/{name}/{each}", f"{destination}/{name}/{each}")


def _follow(git: Git, before: Tips, tips: Tips) -> None:
    """A ref that the agent has not moved follows the host's. Every branch of the host's is also host/NAME.

    The two move in one step, so a branch is unmoved while they agree, however far an earlier attempt got.
    """
    lines = git.text("for-each-ref", "--format=%(refname) %(objectname)").split("\n")
    own = dict(line.split(" ") for line in lines if line)
    commit = git.text("rev-parse", "--quiet", "--verify", "HEAD", fine=(0, 1))
    head = git.text("symbolic-ref", "--quiet", "HEAD", fine=(0, 1)) or commit
    old = {ref: each for ref, each in before["refs"].items() if not ref.startswith((_BRANCH, _MIRROR))}
    old |= _renamed(own, _MIRROR, _MIRROR) | _renamed(own, _MIRROR, _BRANCH)
    new = tips["refs"] | _renamed(tips["refs"], _BRANCH, _MIRROR)
    follows = not commit or (head in (before["head"], tips["head"]) and commit == old.get(head, head))
    unmoved = [ref for ref in old | new if own.get(ref) == old.get(ref) != new.get(ref) and (follows or ref != head)]
    target: str = (new if tips["head"] in unmoved else own).get(tips["head"]) or tips["head"]
    if follows and target != commit and not target.startswith("refs/"):
        git("read-tree", "--reset", "-i", target)
        _make_room_for_submodules(git)
    # In two steps, as git cannot swap `a` for `a/b` in one.
    git("update-ref", "--stdin", given=os.fsencode("".join(f"delete {ref}\n" for ref in unmoved if ref not in new)))
    git("update-ref", "--stdin", given=os.fsencode("".join(f"update {r} {new[r]}\n" for r in unmoved if r in new)))
    if follows and tips["head"].startswith("refs/"):
        git("symbolic-ref", "HEAD", tips["head"])
    elif follows:
        git("update-ref", "--no-deref", "HEAD", tips["head"])


def _make_room_for_submodules(git: Git) -> None:
    """One that is not checked out is an empty folder, without which the agent would commit its deletion."""
    for line in git.names("ls-files", "-z", "--stage") if os.path.exists(f"{git.folder}/.gitmodules") else ():
        if line.startswith("160000"):
            with suppress(OSError):
                os.makedirs(os.path.join(git.folder, line.partition("\t")[2]))


def _renamed(refs: dict[str, str], prefix: str, other: str) -> dict[str, str]:
    return {other + ref.removeprefix(prefix): commit for ref, commit in refs.items() if ref.startswith(prefix)}
