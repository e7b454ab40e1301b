"""A folder on the host and its copy, driven as the command drives them but in this process, which is quicker."""

import os
import socket
import subprocess
from contextlib import closing

from jaild.client import SyncClient
from jaild.project.memory import Memory
from jaild.project.patch import patch
from jaild.project.pull import pull
from jaild.project.push import push
from jaild.project.remote import Place
from jaild.project.sides import Project, both_sides


def git(folder, *arguments, **options):
    settings = ["user.name=Test", "user.email=test@example.test", "protocol.file.allow=always", "safe.directory=*"]
    command = ["git", *(word for each in settings for word in ("-c", each)), "-C", folder, *arguments]
    return os.fsdecode(subprocess.run(command, check=True, capture_output=True, **options).stdout)


def commit(folder, message="work"):
    if not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--message", message)


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(content))


def contents(folder):
    """Every file and link but git's own."""
    paths = [path for path in folder.rglob("*") if ".git" not in path.relative_to(folder).parts]
    links = {str(path.relative_to(folder)): f"-> {os.readlink(path)}" for path in paths if path.is_symlink()}
    files = (path for path in paths if path.is_file() and not path.is_symlink())
    return links | {str(path.relative_to(folder)): os.fsdecode(path.read_bytes()) for path in files}


class Pair:
    def __init__(self, host, user, folder):
        self.host, self.user, self.folder, self.client = host, user, folder, SyncClient(host.socket)
        folder.mkdir(parents=True, exist_ok=True)

    def close(self):
        self.client.close()

    def _do(self, work, *globs, workspace=None, history=True):
        project = Project(str(self.folder), globs, history)
        with socket.socket(socket.AF_UNIX) as connection, closing(Memory()) as memory:
            connection.connect(self.host.socket)
            with both_sides(project, memory, connection, Place(None, self.user, workspace)) as sides:
                return work(sides)

    def push(self, *globs, **options):
        return self._do(push, *globs, **options)

    def pull(self, *globs, **options):
        return self._do(pull, *globs, **options)

    def diff(self, **options):
        return self._do(patch, **options)[0]

    def begin(self, files):
        fill(self.folder, files)
        assert not self.push().problems
        return self

    def cli(self, action, *flags, **options):
        return self.host.cli("project", action, self.folder, "--user", self.user, *flags, **options)

    def sh(self, script, workspace=None):
        """In the copy."""
        done = self.client.run(f"set -e; cd '{self.folder.name}'\n{script}", user=self.user, workspace=workspace)
        assert done.status == "ok", done.stderr.text
        return done.stdout.text

    def copied(self, workspace=None):
        return set(self.sh("find . -name .git -prune -o ! -type d -printf '%P\\n'", workspace).splitlines())
