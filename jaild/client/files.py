"""What a user does with a workspace's files."""

import secrets
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, closing, suppress
from typing import Self, TypeVar

from jaild.client.one_version import OneVersion
from jaild.client.requester import NOTHING, Requester, decode, within
from jaild.errors import JaildError
from jaild.protocol import files
from jaild.protocol import operations as op
from jaild.protocol.files import FileData, Image, Listing, Written

T = TypeVar("T")


class Replacements(int):
    """How many there were, with the `line` and a `snippet` of the first."""

    line: int
    snippet: str
    notes: list[str]

    @classmethod
    def _of(cls, edited: files.Edited) -> Self:
        count = cls(edited.replacements)
        count.line, count.snippet, count.notes = edited.line, edited.snippet, edited.notes
        return count


class FileMethods(Requester):
    async def read_file(
        self,
        path: str,
        *,
        user: str | None = None,
        workspace: str | None = None,
        offset: int = 0,
        length: int = 65536,
        line: int | None = None,
        lines: int | None = None,
    ) -> FileData:
        """With `line` (from 1) or `lines`, as many whole lines as fit in `length`, or the start of a longer one."""
        return await self._read(files.ReadFile(path, offset, length, line, lines), user, workspace, FileData)

    async def read_image(self, path: str, *, user: str | None = None, workspace: str | None = None) -> Image:
        """A PNG, JPEG, GIF or WebP, decoded and scaled down inside a jail."""
        return await self._read(files.ReadImage(path), user, workspace, Image)

    async def download(
        self, path: str, *, user: str | None = None, workspace: str | None = None
    ) -> AsyncIterator[bytes]:
        """One version of a file of any size. If it is rewritten in place, a `conflict` comes in place of the end."""
        async with self.open_file(path, user=user, workspace=workspace) as version:
            async for piece in version.pieces():
                yield piece

    @asynccontextmanager
    async def open_file(
        self, path: str, *, user: str | None = None, workspace: str | None = None
    ) -> AsyncIterator[OneVersion]:
        """As `download`, for a caller that needs the size first, or only a part."""
        name = secrets.token_hex(16)
        held, answer = await self._hold(files.Hold(name, path), user, workspace)
        with held:
            yield await OneVersion.of(
                _HeldFile(self, name, user, workspace), path, decode(answer, files.Stamp), self._loop()
            )

    async def write_file(
        self,
        path: str,
        data: str | bytes,
        *,
        user: str | None = None,
        workspace: str | None = None,
        append: bool = False,
        mode: int | None = None,
    ) -> Written:
        request = files.WriteFile(path, within("content", data, files.MAX_WRITE), append, mode)
        return await self._write(request, user, workspace, Written)

    async def upload(
        self,
        path: str,
        pieces: AsyncIterable[bytes],
        *,
        user: str | None = None,
        workspace: str | None = None,
        mode: int | None = None,
    ) -> Written:
        """Write a file of any size. It replaces the old one only once it is whole."""
        name, offset, buffer, step = secrets.token_hex(16), 0, bytearray(), files.MAX_READ
        with ExitStack() as stack:
            try:
                async for piece in pieces:
                    buffer += piece
                    while len(buffer) > step:
                        if not offset:
                            stack.enter_context((await self._hold(files.Hold(name), user, workspace))[0])
                        request = files.WriteFile(path, bytes(buffer[:step]), upload=name, offset=offset, last=False)
                        offset = (await self._write(request, user, workspace, Written)).bytes
                        del buffer[:step]
                request = files.WriteFile(path, bytes(buffer), mode=mode, upload=name, offset=offset)
                return await self._write(request, user, workspace, Written)
            except BaseException:
                with suppress(JaildError):  # so that the room is free on return
                    await self._loop().clean_up(self._read(files.Release(name), user, workspace, NOTHING), 5)
                raise

    async def edit_file(
        self,
        path: str,
        old: str,
        new: str,
        *,
        user: str | None = None,
        workspace: str | None = None,
        replace_all: bool = False,
    ) -> Replacements:
        texts = within("old_text", old, files.MAX_WRITE), within("new_text", new, files.MAX_WRITE)
        return Replacements._of(
            await self._write(files.EditFile(path, *texts, replace_all), user, workspace, files.Edited)
        )

    async def make_directory(self, path: str, *, user: str | None = None, workspace: str | None = None) -> None:
        await self._write(files.MakeDirectory(path), user, workspace, NOTHING)

    async def list_files(
        self,
        directory: str = ".",
        *,
        user: str | None = None,
        workspace: str | None = None,
        recursive: bool = False,
        cursor: str | None = None,
        limit: int = files.MAX_LISTING,
        max_text: int = 1 << 62,
    ) -> Listing:
        """A page ends at `limit` entries, at about `max_text` bytes of JSON, or where the project's own files do."""
        return await self._read(
            files.ListFiles(directory, recursive, cursor, limit, max_text), user, workspace, Listing
        )

    async def _hold(
        self, request: files.Hold, user: str | None, workspace: str | None
    ) -> tuple[AbstractContextManager[object], bytes]:
        connection, answer = await self._begin(op.ReadFiles(user=user, workspace=workspace, request=request))
        return closing(connection), answer

    async def _read(self, request: files.Reading, user: str | None, workspace: str | None, result: type[T]) -> T:
        return decode(await self._request(op.ReadFiles(user=user, workspace=workspace, request=request), bytes), result)

    async def _write(self, request: files.Writing, user: str | None, workspace: str | None, result: type[T]) -> T:
        return decode(
            await self._request(op.WriteFiles(user=user, workspace=workspace, request=request), bytes), result
        )


class _HeldFile:
    def __init__(self, client: FileMethods, name: str, user: str | None, workspace: str | None) -> None:
        self._client, self._name, self._user, self._workspace = client, name, user, workspace

    async def read(self, offset: int, length: int) -> files.Piece:
        return await self._client._read(
            files.ReadHeld(self._name, offset, length), self._user, self._workspace, files.Piece
        )

    async def sum(self, offset: int, length: int, crc: int) -> int:
        return await self._client._read(
            files.SumHeld(self._name, offset, length, crc), self._user, self._workspace, int
        )
