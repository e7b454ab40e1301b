"""Gathers a repository's history for the workspace.

Only what a branch, a tag or HEAD leads to goes: no stash, reflog, stray object, hook or setting.
"""

import glob
import hashlib
import io
import os
import re
import shutil
import zlib
from contextlib import suppress

import msgspec

from jaild.guest.runners.project.git import Git
from jaild.project.folder import Repository

_OBJECT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class Tips(msgspec.Struct):
    source: str  # changes whenever the rest does
    format: str
    head: str  # a ref, or a commit
    refs: dict[str, str]
    shallow: list[str]

    def commits(self) -> set[str]:
        return set(filter(_OBJECT.fullmatch, (self.head, *self.refs.values())))


def gather(repository: Repository, before: Tips | None, scratch: str) -> tuple[Tips, dict[str, str]] | None:
    """If there is news: the tips, and the files that the workspace lacks, by their paths in `objects`."""
    tips = _tips(repository)
    if before and before.source == tips.source:
        return None
    Git(os.path.dirname(scratch))("init", "--quiet", "--bare", "--template=", f"--object-format={tips.format}", scratch)
    git = Git(scratch, "--git-dir=.", "-c", "pack.packSizeLimit=0")
    os.symlink(f"{repository.common_dir}/objects", f"{scratch}/borrowed")
    with open(f"{scratch}/objects/info/alternates", "w") as alternates:
        alternates.write("../borrowed\n")
    if tips.shallow:
        shutil.copyfile(f"{repository.common_dir}/shallow", f"{scratch}/shallow")
    if repository.inside:
        _narrow(git, tips, repository.inside)
    had = before.commits() if before and before.shallow == tips.shallow else set()
    wanted = "".join([*(f"{each}\n" for each in tips.commits()), *(f"^{each}\n" for each in had)]).encode()
    files, packed = {}, []
    for line in git(
        "rev-list", "--objects", "--missing=allow-any", "--ignore-missing", "--stdin", "--", given=wanted
    ).split(b"\n")[:-1]:
        name = line.partition(b" ")[0].decode()
        loose = f"{name[:2]}/{name[2:]}"
        if os.path.isfile(path := f"{repository.common_dir}/objects/{loose}"):
            files[loose] = path  # as it is, since packing would compress it again
        else:
            packed.append(line + b"\n")
    if packed:
        git("pack-objects", "--quiet", "--window=0", "--delta-base-offset", "objects/pack/pack", given=b"".join(packed))
        for name in glob.glob("pack/pack-*", root_dir=f"{scratch}/objects"):
            files[name] = f"{scratch}/objects/{name}"
    return tips, files


def _tips(repository: Repository) -> Tips:
    git = repository.git
    listed = git("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags", "refs/remotes")
    refs = dict(os.fsdecode(line).rpartition(" ")[::2] for line in listed.splitlines())
    head = git.text("symbolic-ref", "--quiet", "HEAD", fine=(0, 1)) or git.text("rev-parse", "HEAD")
    shallow = []
    with suppress(FileNotFoundError), open(f"{repository.common_dir}/shallow") as file:
        shallow = file.read().split()
    source = hashlib.sha256(listed + os.fsencode(f"{head} {shallow}")).hexdigest()
    return Tips(source, git.text("rev-parse", "--show-object-format"), head, refs, shallow)


def _narrow(git: Git, tips: Tips, inside: str) -> None:
    """Retell HEAD's history as if the subfolder had been the whole repository, so that nothing outside it goes."""
    tip, tips.refs, tips.shallow = tips.refs.get(tips.head, tips.head), {}, []
    if not _OBJECT.fullmatch(tip):
        return
    walk = git.text("rev-list", "--topo-order", "--reverse", "--parents", tip, "--", f":(literal){inside}")
    graph = [line.split() for line in walk.splitlines()]
    asked = os.fsencode("".join(f"{commit}:{inside}\0" for commit, *_ in graph))
    missing = os.fsencode(f":{inside} missing")
    trees = git("cat-file", "-z", "--batch-check=%(objectname) %(objecttype)", given=asked).replace(missing, b" none")
    commits = io.BytesIO(git("cat-file", "--batch", given="".join(f"{each[0]}\n" for each in graph).encode()))
    retold: dict[str, str] = {}
    for (commit, *parents), tree in zip(graph, trees.decode().splitlines(), strict=True):
        header, _, text = commits.read(int(commits.readline().split()[2]) + 1)[:-1].partition(b"\n\n")
        name, kind = tree.split()
        lines = [f"tree {name if kind == 'tree' else _store(git, tips, b'tree', b'')}".encode()]
        lines += [f"parent {retold[parent]}".encode() for parent in parents if parent in retold]
        lines += [line for line in header.split(b"\n") if line.startswith((b"author ", b"committer ", b"encoding "))]
        retold[commit] = _store(git, tips, b"commit", b"\n".join(lines) + b"\n\n" + text)
    tips.head = tips.head if tips.head.startswith("refs/") else "refs/heads/main"
    tips.refs = {tips.head: retold[graph[-1][0]]} if graph else {}


def _store(git: Git, tips: Tips, kind: bytes, body: bytes) -> str:
    content = b"%s %d\0%s" % (kind, len(body), body)
    name = hashlib.new(tips.format, content).hexdigest()
    os.makedirs(f"{git.folder}/objects/{name[:2]}", exist_ok=True)
    with open(f"{git.folder}/objects/{name[:2]}/{name[2:]}", "wb") as file:
        file.write(zlib.compress(content))
    return name
