import os
import posixpath
import secrets
import stat
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress

import click

from jaild.cli._common import harmless, user_option, with_client
from jaild.cli._streams import Meter, metered
from jaild.client import Client
from jaild.errors import JaildError


@click.command("cp")
@user_option
@click.argument("source", metavar="SRC")
@click.argument("destination", metavar="DST")
@with_client
async def command(client: Client, user: str | None, source: str, destination: str) -> None:
    """Copy a file or folder into or out of a workspace.

    A leading colon names the workspace. As with cp, a DST that is a folder receives SRC inside it. Links and
    special files within a folder are skipped, with a warning.

    \b
      jaild cp sales.csv :data/
      jaild cp :reports ./reports
    """
    if source.startswith(":") == destination.startswith(":"):
        raise JaildError("invalid_argument", "Start exactly one of SRC and DST with a colon, as in `jaild cp a.csv :`.")
    with metered("Copying") as meter:
        copier = _Copier(client, user, meter)
        if destination.startswith(":"):
            await copier.copy_in(source, destination[1:] or ".")
        else:
            await copier.copy_out(source[1:] or ".", destination)


class _Copier:
    def __init__(self, client: Client, user: str | None, meter: Meter) -> None:
        self._client, self._user, self._meter = client, user, meter
        self._allowance = 0

    async def copy_in(self, source: str, destination: str) -> None:
        if destination.endswith("/") or await self._is_folder(destination):
            destination = posixpath.join(destination, os.path.basename(source.rstrip("/")))
        await self._upload(os.open(source, os.O_RDONLY), source, destination)

    async def _upload(self, fd: int, shown: str, destination: str) -> None:
        """Closes `fd`. Below the named source no link is followed, even one that appears during the copy."""

        async def pieces() -> AsyncIterator[bytes]:
            while piece := os.read(fd, 1 << 20):
                self._meter.advance(len(piece))
                yield piece

        try:
            mode = os.fstat(fd).st_mode
            if not stat.S_ISDIR(mode):
                await self._client.upload(destination, pieces(), user=self._user, mode=mode & 0o777 | 0o600)
                return
            await self._client.make_directory(destination, user=self._user)
            for name in sorted(os.listdir(fd)):
                if stat.S_IFMT(os.lstat(name, dir_fd=fd).st_mode) in (stat.S_IFDIR, stat.S_IFREG):
                    child = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=fd)
                    await self._upload(child, f"{shown}/{name}", f"{destination}/{name}")
                else:
                    _skip(f"{shown}/{name}")
        finally:
            os.close(fd)

    async def copy_out(self, source: str, destination: str) -> None:
        is_folder = await self._is_folder(source)
        self._allowance = (await self._client.session(user=self._user)).disk_quota * 2
        name = posixpath.basename(source.rstrip("/"))
        if os.path.isdir(destination) or destination.endswith("/"):
            folder, names = destination, [] if name in ("", ".", "..", "~") else [name]
        else:
            folder, names = os.path.dirname(destination) or ".", [os.path.basename(destination)]
        if not is_folder:
            await self._download(source, folder, names)
            return
        cursor = None
        while True:
            page = await self._client.list_files(source, user=self._user, recursive=True, cursor=cursor)
            with _below(folder, names):
                pass
            for entry in page.entries:
                parts = names + entry.path.removeprefix(page.directory).removeprefix("/").split("/")
                if entry.type == "file":
                    await self._download(entry.path, folder, parts)
                elif entry.type == "directory":
                    with _below(folder, parts):
                        pass
                else:
                    _skip(entry.path)
            if (cursor := page.next_cursor) is None:
                return

    async def _download(self, source: str, folder: str, parts: list[str]) -> None:
        """The copy gets its name only once it is whole, and of the guest's mode only whether it is executable."""
        mode = (await self._client.read_file(source, user=self._user, length=0)).mode
        draft = f".jaild-{secrets.token_hex(8)}"
        with _below(folder, parts[:-1]) as directory:
            fd = os.open(
                draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if mode & 0o100 else 0o666, dir_fd=directory
            )
            try:
                with open(fd, "wb") as file:
                    async for piece in self._client.download(source, user=self._user):
                        self._count(file.write(piece))
                os.rename(draft, _plain_name(parts[-1]), src_dir_fd=directory, dst_dir_fd=directory)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=directory)

    def _count(self, size: int) -> None:
        """Holes and hard links let a guest make its files seem endless, which must not fill the host's disk."""
        self._meter.advance(size)
        self._allowance -= size
        if self._allowance < 0:
            cure = "It holds sparse files or many hard links; use `jaild workspace export`."
            raise JaildError("too_large", f"The copy stopped at twice the workspace's quota. {cure}")

    async def _is_folder(self, path: str) -> bool:
        try:
            await self._client.list_files(path, user=self._user, limit=1)
        except JaildError as error:
            if error.code not in ("not_found", "invalid_argument"):
                raise
            return False
        return True


@contextmanager
def _below(folder: str, parts: list[str]) -> Iterator[int]:
    """Make and open a directory under `folder`. The names come from a jail, so none may be a link or lead upward."""
    os.makedirs(folder, exist_ok=True)
    fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        for name in map(_plain_name, parts):
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=fd)
            parent, fd = fd, os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
            os.close(parent)
        yield fd
    finally:
        os.close(fd)


def _plain_name(name: str) -> str:
    if name in ("", ".", "..") or "\0" in name:
        raise JaildError("sandbox_error", "The workspace listed an impossible name, so the copy stopped.")
    return name


def _skip(path: str) -> None:
    click.echo(f"jaild: skipped {harmless(path)}, which is a link or a special file", err=True)
