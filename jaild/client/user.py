"""What a user does in a workspace: code, jobs and the session."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from jaild.client import image_languages, versions
from jaild.client.connection import Sink, Source
from jaild.client.requester import Requester, decode, within
from jaild.errors import JaildError
from jaild.protocol import files
from jaild.protocol import operations as op
from jaild.protocol.envelope import Chunk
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


class UserMethods(Requester):
    async def identify(self) -> Identity:
        return await self._request(op.Identify(), Identity)

    async def languages(self, *, user: str | None = None, workspace: str | None = None) -> list[LanguageInfo]:
        """Under a policy with an image, this runs a call, which asks each of its languages for its version."""
        languages = await self._request(op.ListLanguages(user=user, workspace=workspace), list[ListedLanguage])
        found = await self._loop().in_thread(lambda: [versions.with_version(each) for each in languages])
        if not any(each.in_image for each in languages):
            return found
        scratch = not (await self.session(user=user, workspace=workspace, start=False)).writable_system
        script, place = image_languages.survey(languages), None if scratch else workspace
        result = await self.run(script, user=user, workspace=place, scratch=scratch)
        if result.status != "ok":
            why = " ".join([*result.notes, result.stderr.text[:300]]).strip()
            raise JaildError("sandbox_error", f"The image could not be asked for its languages. {why} Try again.")
        return [
            image_languages.as_surveyed(each, result.stdout.text) if each.in_image else hosts
            for each, hosts in zip(languages, found, strict=True)
        ]

    async def run(
        self,
        code: str | bytes,
        language: str | None = None,
        *,
        user: str | None = None,
        workspace: str | None = None,
        filename: str | None = None,
        working_directory: str | None = None,
        stdin: str | bytes | Source = b"",
        timeout: float | None = None,
        max_timeout: float | None = None,
        max_inline: int | None = None,
        save_over: int | None = None,
        context: str | None = None,
        scratch: bool = False,
        on_output: Sink | None = None,
        terminal: tuple[int, int] | None = None,
        host_system: bool = False,
    ) -> RunResult:
        """Run `code` in a fresh jail, or in a `context`. With no language it is a shell command.

        `scratch` hides the workspace. `on_output(stream, data)` takes the output as it comes, in place of the
        result. `terminal` is (rows, columns), and needs `on_output`. `host_system` sets the policy's image aside.
        """
        source = None if isinstance(stdin, str | bytes) else stdin
        operation = op.Run(
            user=user,
            workspace=workspace,
            code=within("code", code, op.MAX_CODE),
            language=language,
            filename=filename,
            working_directory=working_directory,
            stdin=within("stdin", stdin, op.MAX_STDIN) if isinstance(stdin, str | bytes) else b"",
            timeout=timeout,
            max_timeout=max_timeout,
            max_inline=max_inline,
            save_over=save_over,
            context=context,
            scratch=scratch,
            host_system=host_system,
            stream=on_output is not None,
            more_stdin=source is not None,
            terminal=terminal,
        )
        result = await self._request(operation, RunResult, source, on_output)
        if result.changes is not None:
            changes, result.changes = decode(result.changes, files.Changes), None
            result.files_changed = changes.paths
            if not changes.complete:
                result.notes.append("filesChanged may show only some of the changes; list_files shows every file.")
        return result

    async def session(
        self, *, user: str | None = None, workspace: str | None = None, start: bool = True
    ) -> SessionInfo:
        """Without `start`, a user who has no session gets none, and only their policy is described."""
        return await self._request(op.GetSession(user=user, workspace=workspace, start=start), SessionInfo)

    async def stop_session(
        self,
        *,
        user: str | None = None,
        workspace: str | None = None,
        session_id: str | None = None,
        reset_system: bool = False,
    ) -> Stopped:
        """`reset_system` also discards what the workspace has changed in a writable system. Its files stay."""
        operation = op.StopSession(user=user, workspace=workspace, session_id=session_id, reset_system=reset_system)
        return await self._request(operation, Stopped)

    async def start_job(
        self,
        command: str,
        *,
        user: str | None = None,
        workspace: str | None = None,
        working_directory: str | None = None,
        timeout: float | None = None,
        terminal: tuple[int, int] | None = None,
        ports: tuple[int, ...] = (),
    ) -> JobInfo:
        async with self.starting_job(
            command,
            user=user,
            workspace=workspace,
            working_directory=working_directory,
            timeout=timeout,
            terminal=terminal,
            ports=ports,
        ) as job:
            return job

    @asynccontextmanager
    async def starting_job(
        self,
        command: str,
        *,
        user: str | None = None,
        workspace: str | None = None,
        working_directory: str | None = None,
        timeout: float | None = None,
        terminal: tuple[int, int] | None = None,
        ports: tuple[int, ...] = (),
    ) -> AsyncIterator[JobInfo]:
        """Nothing is left of the job if the block fails, is cancelled or takes two minutes, or this process dies."""
        operation = op.StartJob(
            user=user,
            workspace=workspace,
            command=within("command", command, op.MAX_CODE),
            working_directory=working_directory,
            timeout=timeout,
            terminal=terminal,
            ports=ports,
            confirm=True,
        )
        connection, answer = await self._begin(operation)
        with closing(connection):
            yield decode(answer, JobInfo)
            await connection.send(Chunk(b""))  # if the supervisor has stopped, reading the job will tell

    async def read_job(
        self,
        job_id: str,
        *,
        user: str | None = None,
        workspace: str | None = None,
        offset: int = 0,
        length: int | None = None,
        wait: float = 0,
    ) -> JobPage:
        """Waits up to `wait` seconds for output at `offset`, or for the job's end."""
        return await self._request(
            op.ReadJob(user=user, workspace=workspace, job_id=job_id, offset=offset, length=length, wait=wait), JobPage
        )

    async def write_job(
        self,
        job_id: str,
        data: str | bytes,
        *,
        user: str | None = None,
        workspace: str | None = None,
        eof: bool = False,
    ) -> JobInfo:
        """The result's `end` is where the output that follows this input begins."""
        operation = op.WriteJob(
            user=user, workspace=workspace, job_id=job_id, data=within("input", data, op.MAX_STDIN), eof=eof
        )
        return await self._request(operation, JobInfo)

    async def stop_job(self, job_id: str, *, user: str | None = None, workspace: str | None = None) -> JobInfo:
        return await self._request(op.StopJob(user=user, workspace=workspace, job_id=job_id), JobInfo)
