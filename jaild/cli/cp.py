import hashlib
import os
import posixpath
import stat
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing, suppress
from functools import partial

import click

from jaild.cli._common import harmless, user_option, with_client, workspace_option
from jaild.cli._host_files import Draft, HostFile, below
from jaild.cli._ledger import Ledger
from jaild.cli._streams import Meter, metered
from jaild.client import Client, SessionInfo, loops
from jaild.client.one_version import OneVersion, Rewritten
from jaild.errors import JaildError
from jaild.protocol.files import Stamp
from jaild.protocol.identity import MAIN

_ATTEMPTS = 3
_OF_ONE_FILE = ("conflict", "not_found", "not_allowed", "invalid_argument")  # the other files can still be copied


@click.command("cp")
@user_option
@workspace_option
@click.argument("source", metavar="SRC")
@click.argument("destination", metavar="DST")
@with_client
async def command(client: Client, user: str | None, workspace: str | None, source: str, destination: str) -> int:
    """Copy a file or folder into or out of a workspace.

    A leading colon names the workspace. As with cp, a DST that is a folder receives SRC inside it. Links and
    special files within a folder are skipped, with a warning. A file that was edited on this host is kept as
    NAME.~1~ before it is overwritten.

    \b
      jaild cp sales.csv :data/
      jaild cp :reports ./reports
    """
    if source.startswith(":") == destination.startswith(":"):
        raise JaildError("invalid_argument", "Start exactly one of SRC and DST with a colon, as in `jaild cp a.csv :`.")
    client = client.with_workspace(workspace)
    with metered("Copying") as meter, closing(Ledger()) as ledger:
        copier = _Copier(client, user, await client.session(user=user), meter, ledger)
        if destination.startswith(":"):
            await copier.copy_in(source, destination[1:] or ".")
        else:
            await copier.copy_out(source[1:] or ".", destination)
    return int(copier.failed)


class _Copier:
    def __init__(self, client: Client, user: str | None, session: SessionInfo, meter: Meter, ledger: Ledger) -> None:
        self._client, self._user, self._meter, self._ledger = client, user, meter, ledger
        self._home, self._allowance = session.workspace, session.disk_quota * 2
        self._place = (
            "" if session.workspace_name == MAIN else f"{session.workspace_name}:"
        )  # forks have the same paths
        self.failed = False

    async def copy_in(self, source: str, destination: str) -> None:
        if destination.endswith("/") or await self._is_folder(destination):
            destination = posixpath.join(destination, os.path.basename(source.rstrip("/")))
        await self._send(os.open(source, os.O_RDONLY), source, destination)

    async def _send(self, fd: int, shown: str, destination: str) -> None:
        """Closes `fd`. Below the named source no link is followed, even one that appears during the copy."""
        try:
            if not stat.S_ISDIR(os.fstat(fd).st_mode):
                await _retried(partial(self._upload, fd, shown, destination))
                return
            await self._client.make_directory(destination, user=self._user)
            for name in sorted(os.listdir(fd)):
                await self._among_others(f"{shown}/{name}", self._send_entry(fd, name, shown, destination))
        finally:
            os.close(fd)

    async def _send_entry(self, folder: int, name: str, shown: str, destination: str) -> None:
        if stat.S_IFMT(os.lstat(name, dir_fd=folder).st_mode) in (stat.S_IFDIR, stat.S_IFREG):
            child = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            await self._send(child, f"{shown}/{name}", f"{destination}/{name}")
        else:
            _skip(f"{shown}/{name}")

    async def _upload(self, fd: int, shown: str, destination: str) -> None:
        info, digest, version = os.fstat(fd), hashlib.sha256(), None
        if stat.S_ISREG(info.st_mode) and os.fstatvfs(fd).f_blocks:  # the size of a file in /proc or /sys is made up
            version = await OneVersion.of(HostFile(fd), shown, Stamp.between_writes(fd), loops.running())

        async def pieces() -> AsyncIterator[bytes]:
            async for piece in version.pieces() if version else _stream(fd):
                self._meter.advance(len(piece))
                digest.update(piece)
                yield piece

        written = await self._client.upload(destination, pieces(), user=self._user, mode=info.st_mode & 0o777 | 0o600)
        if version:
            self._ledger.record(os.path.realpath(shown), digest.digest(), sent_to=self._place + written.path)
        _say(*written.notes, *_growth(version, shown))

    async def copy_out(self, source: str, destination: str) -> None:
        is_folder = await self._is_folder(source)
        name = posixpath.basename(source.rstrip("/"))
        if os.path.isdir(destination) or destination.endswith("/"):
            folder, names = destination, [] if name in ("", ".", "..", "~") else [name]
        else:
            folder, names = os.path.dirname(destination) or ".", [os.path.basename(destination)]
        if not is_folder:
            await _retried(partial(self._download, source, folder, names))
            return
        cursor = None
        while True:
            page = await self._client.list_files(source, user=self._user, recursive=True, cursor=cursor)
            with below(folder, names):
                pass
            for entry in page.entries:
                parts = names + entry.path.removeprefix(page.directory).removeprefix("/").split("/")
                if entry.type == "file":
                    download = partial(self._download, posixpath.join(self._home, entry.path), folder, parts)
                    await self._among_others(entry.path, _retried(download))
                elif entry.type == "directory":
                    with below(folder, parts):
                        pass
                else:
                    _skip(entry.path)
            for path in page.unlisted:
                self._fail(f"what is in {path}", "It is closed by its permissions or too deep; try `workspace export`.")
            if (cursor := page.next_cursor) is None:
                return

    async def _download(self, source: str, folder: str, parts: list[str]) -> None:
        async with self._client.open_file(source, user=self._user) as version:
            self._require_room(version.stamp.size)
            shown, path = os.path.join(folder, *parts), os.path.join(os.path.realpath(folder), *parts)
            with (
                below(folder, parts[:-1]) as directory,
                closing(Draft(directory, parts[-1], shown, bool(version.stamp.mode & 0o100))) as draft,
            ):
                async for piece in version.pieces():
                    self._meter.advance(len(piece))
                    draft.write(piece)
                origin = self._place + posixpath.normpath(posixpath.join(self._home, source.removeprefix("~/")))
                notes = draft.commit(lambda digest: self._ledger.knows(path, digest, origin))
        self._allowance -= version.stamp.size
        self._ledger.record(path, draft.hash.digest())
        _say(*notes, *_growth(version, source))

    def _require_room(self, size: int) -> None:
        """Holes and hard links let a guest make its files seem endless, which must not fill the host's disk."""
        if not 0 <= size <= self._allowance:
            cure = "It holds sparse files or many hard links; use `jaild workspace export`."
            raise JaildError("too_large", f"The copy stopped at twice the workspace's quota. {cure}")

    async def _among_others(self, path: str, copy: Awaitable[None]) -> None:
        try:
            await copy
        except (FileNotFoundError, PermissionError) as error:
            self._fail(path, f"{error.strerror}.")
        except JaildError as error:
            if error.code not in _OF_ONE_FILE:
                raise
            odd = error.code == "not_found" and "\ufffd" in path
            self._fail(path, "Its name is not UTF-8; try `workspace export`." if odd else error.message)

    def _fail(self, what: str, reason: str) -> None:
        self.failed = True
        _say(f"did not copy {what}. {reason}")

    async def _is_folder(self, path: str) -> bool:
        try:
            await self._client.list_files(path, user=self._user, limit=1)
        except JaildError as error:
            if error.code not in ("not_found", "invalid_argument"):
                raise
            return False
        return True


async def _retried(copy: Callable[[], Awaitable[None]]) -> None:
    for _ in range(_ATTEMPTS - 1):
        with suppress(Rewritten):
            return await copy()
    return await copy()


async def _stream(fd: int) -> AsyncIterator[bytes]:
    while piece := os.read(fd, 1 << 20):
        yield piece


def _growth(version: OneVersion | None, path: str) -> list[str]:
    if version is None or not version.grew:
        return []
    return [f"{path} is still growing; the copy has its first {version.stamp.size} bytes"]


def _skip(path: str) -> None:
    _say(f"skipped {path}, which is a link or a special file")


def _say(*notes: str) -> None:
    for note in notes:
        click.echo(f"jaild: {harmless(note)}", err=True)
