"""What a user does in a workspace: code, files, jobs and the session."""

import secrets
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from typing import TypeVar

import trio

from jaild.client import versions
from jaild.client.pool import Sink, Source
from jaild.client.requester import NOTHING, Requester, decode
from jaild.errors import JaildError
from jaild.protocol import files
from jaild.protocol import operations as op
from jaild.protocol.files import FileData, Image, Listing, Written
from jaild.protocol.results import (
    Identity,
    JobInfo,
    JobPage,
    LanguageInfo,
    ListedLanguage,
    RunResult,
    SessionInfo,
    Stopped,
)

T = TypeVar("T")


class UserMethods(Requester):
    async def identify(self) -> Identity:
        return await self._request(op.Identify(), Identity)

    async def languages(self) -> list[LanguageInfo]:
        languages = await self._request(op.ListLanguages(), list[ListedLanguage])
        return await trio.to_thread.run_sync(lambda: [versions.with_version(each) for each in languages])

    async def run(
        self,
        code: str | bytes,
        language: str | None = None,
        *,
        user: str | None = None,
        filename: str | None = None,
        working_directory: str | None = None,
        stdin: str | bytes | Source = b"",
        timeout: float | None = None,
        max_timeout: float | None = None,
        max_inline: int | None = None,
        context: str | None = None,
        scratch: bool = False,
        on_output: Sink | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> RunResult:
        """Run `code` in a fresh jail, or in a `context`. With no language it is a shell command.

        `scratch` hides the workspace. `on_output(stream, data)` takes the output as it comes, in place of the
        result. `terminal` is (rows, columns), and needs `on_output`.
        """
        source = None if isinstance(stdin, str | bytes) else stdin
        operation = op.Run(
            user=user,
            code=_bytes("code", code, op.MAX_CODE),
            language=language,
            filename=filename,
            working_directory=working_directory,
            stdin=_bytes("stdin", stdin, op.MAX_STDIN) if isinstance(stdin, str | bytes) else b"",
            timeout=timeout,
            max_timeout=max_timeout,
            max_inline=max_inline,
            context=context,
            scratch=scratch,
            stream=on_output is not None,
            more_stdin=source is not None,
            terminal=terminal,
        )
        result = await self._request(operation, RunResult, source, on_output)
        if result.changes is not None:
            changes, result.changes = decode(result.changes, files.Changes), None
            result.files_changed = changes.paths
            if not changes.complete:
                result.notes.append("filesChanged shows only some of the changes; list_files shows every file.")
        return result

    async def read_file(self, path: str, *, user: str | None = None, offset: int = 0, length: int = 65536) -> FileData:
        return await self._read(files.ReadFile(path, offset, length), user, FileData)

    async def read_image(self, path: str, *, user: str | None = None) -> Image:
        """A PNG or JPEG, decoded and scaled down inside a jail."""
        return await self._read(files.ReadImage(path), user, Image)

    async def download(self, path: str, *, user: str | None = None) -> AsyncIterator[bytes]:
        offset = 0
        while piece := (await self.read_file(path, user=user, offset=offset, length=files.MAX_READ)).data:
            offset += len(piece)
            yield piece

    async def write_file(
        self, path: str, data: str | bytes, *, user: str | None = None, append: bool = False, mode: int | None = None
    ) -> Written:
        return await self._write(
            files.WriteFile(path, _bytes("content", data, files.MAX_WRITE), append, mode), user, Written
        )

    async def upload(
        self, path: str, pieces: AsyncIterable[bytes], *, user: str | None = None, mode: int | None = None
    ) -> Written:
        """Write a file of any size. It replaces the old one only once it is whole."""
        name, offset, buffer, step = secrets.token_hex(16), 0, bytearray(), files.MAX_READ
        try:
            async for piece in pieces:
                buffer += piece
                while len(buffer) > step:
                    request = files.WriteFile(path, bytes(buffer[:step]), upload=name, offset=offset, last=False)
                    offset = (await self._write(request, user, Written)).bytes
                    del buffer[:step]
            request = files.WriteFile(path, bytes(buffer), mode=mode, upload=name, offset=offset)
            return await self._write(request, user, Written)
        except BaseException:
            with trio.move_on_after(5, shield=True), suppress(JaildError):
                await self._read(files.AbandonUpload(name), user, NOTHING)
            raise

    async def edit_file(
        self, path: str, old: str, new: str, *, user: str | None = None, replace_all: bool = False
    ) -> int:
        """Returns the number of replacements."""
        texts = _bytes("old_text", old, files.MAX_WRITE), _bytes("new_text", new, files.MAX_WRITE)
        return await self._write(files.EditFile(path, *texts, replace_all), user, int)

    async def make_directory(self, path: str, *, user: str | None = None) -> None:
        await self._write(files.MakeDirectory(path), user, NOTHING)

    async def list_files(
        self,
        directory: str = ".",
        *,
        user: str | None = None,
        recursive: bool = False,
        cursor: str | None = None,
        limit: int = files.MAX_LISTING,
    ) -> Listing:
        return await self._read(files.ListFiles(directory, recursive, cursor, limit), user, Listing)

    async def session(self, *, user: str | None = None) -> SessionInfo:
        return await self._request(op.GetSession(user=user), SessionInfo)

    async def stop_session(self, *, user: str | None = None, session_id: str | None = None) -> Stopped:
        return await self._request(op.StopSession(user=user, session_id=session_id), Stopped)

    async def start_job(
        self,
        command: str,
        *,
        user: str | None = None,
        working_directory: str | None = None,
        timeout: float | None = None,
        terminal: tuple[int, int] | None = None,
        ports: tuple[int, ...] = (),
    ) -> JobInfo:
        operation = op.StartJob(
            user=user,
            command=_bytes("command", command, op.MAX_CODE),
            working_directory=working_directory,
            timeout=timeout,
            terminal=terminal,
            ports=ports,
        )
        return await self._request(operation, JobInfo)

    async def read_job(
        self, job_id: str, *, user: str | None = None, offset: int = 0, length: int | None = None, wait: float = 0
    ) -> JobPage:
        """Waits up to `wait` seconds for output at `offset`, or for the job's end."""
        return await self._request(
            op.ReadJob(user=user, job_id=job_id, offset=offset, length=length, wait=wait), JobPage
        )

    async def write_job(self, job_id: str, data: str | bytes, *, user: str | None = None, eof: bool = False) -> JobInfo:
        """The result's `end` is where the output that follows this input begins."""
        operation = op.WriteJob(user=user, job_id=job_id, data=_bytes("input", data, op.MAX_STDIN), eof=eof)
        return await self._request(operation, JobInfo)

    async def stop_job(self, job_id: str, *, user: str | None = None) -> JobInfo:
        return await self._request(op.StopJob(user=user, job_id=job_id), JobInfo)

    async def _read(self, request: files.Reading, user: str | None, result: type[T]) -> T:
        return decode(await self._request(op.ReadFiles(user=user, request=request), bytes), result)

    async def _write(self, request: files.Writing, user: str | None, result: type[T]) -> T:
        return decode(await self._request(op.WriteFiles(user=user, request=request), bytes), result)


def _bytes(name: str, value: str | bytes, limit: int) -> bytes:
    try:
        data = value.encode() if isinstance(value, str) else value
    except UnicodeEncodeError:
        raise JaildError("invalid_argument", f"{name} holds a lone surrogate, which is not text. Remove it.") from None
    if len(data) > limit:
        cure = "Put the data in a workspace file instead, in pieces with write_file's append."
        raise JaildError("too_large", f"{name} is {len(data)} bytes, over the limit of {limit >> 20} MiB. {cure}")
    return data
