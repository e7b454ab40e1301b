"""The client without `await`. It runs Client's own coroutines in the caller's thread, on waits that block."""

import copy
import functools
import inspect
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from typing import Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from jaild.client.asynchronous import Client
from jaild.client.in_order import Window, in_threads
from jaild.client.loops import Loop
from jaild.client.loops.blocking import Blocking, Stoppable, finish
from jaild.client.one_version import OneVersion
from jaild.client.programs import Defaults, Program, Runner, several, size_of
from jaild.errors import JaildError
from jaild.protocol.envelope import Resize
from jaild.protocol.files import Stamp, Written
from jaild.protocol.results import Catalog, RunResult, SavedWorkspace

P = ParamSpec("P")
T = TypeVar("T")


class _BlockingClient(Client):
    loop: Loop = Blocking()

    def _loop(self) -> Loop:
        return self.loop


def _plain(method: Callable[Concatenate[Client, P], Awaitable[T]]) -> Callable[Concatenate["SyncClient", P], T]:
    @functools.wraps(method)
    def plain(self: "SyncClient", /, *arguments: P.args, **options: P.kwargs) -> T:
        return finish(method(self._client, *arguments, **options))

    return plain


def _block(
    method: Callable[Concatenate[Client, P], AbstractAsyncContextManager[T]],
) -> Callable[Concatenate["SyncClient", P], AbstractContextManager[T]]:
    @functools.wraps(method)
    def block(self: "SyncClient", /, *arguments: P.args, **options: P.kwargs) -> AbstractContextManager[T]:
        return _entered(method(self._client, *arguments, **options))

    return block


class SyncClient:
    """Client's methods, with plain functions, iterables and `with`. Any number of threads may share one."""

    def __init__(self, socket: str | None = None, *, tenant: str | None = None, token: str | None = None) -> None:
        self._client = _BlockingClient(socket, tenant=tenant, token=token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._client.close()

    def with_token(self, token: str) -> Self:
        """A client that shares this one's connections, and has only the token's authority."""
        other = copy.copy(self)
        other._client = self._client.with_token(token)
        return other

    def with_oauth_user(self, tenant: str, user: str) -> Self:
        """For a front end in the group jaild-oauth: a client with only the authority of a user who has signed in."""
        other = copy.copy(self)
        other._client = self._client.with_oauth_user(tenant, user)
        return other

    def with_tenant(self, tenant: str) -> Self:
        """For root: a client that shares this one's connections, and acts for `tenant`."""
        other = copy.copy(self)
        other._client = self._client.with_tenant(tenant)
        return other

    def with_workspace(self, workspace: str | None) -> Self:
        """A client that shares this one's connections, and acts on `workspace` unless a call names another."""
        other = copy.copy(self)
        other._client = self._client.with_workspace(workspace)
        return other

    def with_notices(self, listener: Callable[[str], object]) -> Self:
        """A client that shares this one's connections. A cluster's notices go to `listener`, and refuse nothing."""
        other = copy.copy(self)
        other._client = self._client.with_notices(listener)
        return other

    check_tokens = _plain(Client.check_tokens)
    identify = _plain(Client.identify)
    languages = _plain(Client.languages)
    session = _plain(Client.session)
    stop_session = _plain(Client.stop_session)
    start_job = _plain(Client.start_job)
    starting_job = _block(Client.starting_job)
    read_job = _plain(Client.read_job)
    write_job = _plain(Client.write_job)
    stop_job = _plain(Client.stop_job)
    read_file = _plain(Client.read_file)
    read_image = _plain(Client.read_image)
    write_file = _plain(Client.write_file)
    edit_file = _plain(Client.edit_file)
    make_directory = _plain(Client.make_directory)
    list_files = _plain(Client.list_files)
    create_snapshot = _plain(Client.create_snapshot)
    restore_snapshot = _plain(Client.restore_snapshot)
    delete_snapshot = _plain(Client.delete_snapshot)
    delete_workspace = _plain(Client.delete_workspace)
    connect_port = _block(Client.connect_port)
    forward = _block(Client.forward)
    create_sandbox = _plain(Client.create_sandbox)
    sandboxes = _plain(Client.sandboxes)
    sandbox = _plain(Client.sandbox)
    resume_sandbox = _plain(Client.resume_sandbox)
    pause_sandbox = _plain(Client.pause_sandbox)
    narrow_sandbox = _plain(Client.narrow_sandbox)
    sandbox_keys = _plain(Client.sandbox_keys)
    find_sandbox = _plain(Client.find_sandbox)
    connect_sandbox = _block(Client.connect_sandbox)
    link_key = _plain(Client.link_key)
    jails = _plain(Client.jails)
    kill = _plain(Client.kill)
    reload = _plain(Client.reload)
    create_token = _plain(Client.create_token)
    tokens = _plain(Client.tokens)
    revoke_token = _plain(Client.revoke_token)
    audit = _plain(Client.audit)
    metrics = _plain(Client.metrics)
    workspaces = _plain(Client.workspaces)
    resize_workspace = _plain(Client.resize_workspace)
    disable_user = _plain(Client.disable_user)
    enable_user = _plain(Client.enable_user)
    purge_user = _plain(Client.purge_user)
    back_up_index = _plain(Client.back_up_index)

    def run(
        self,
        code: str | bytes,
        language: str | None = None,
        *,
        user: str | None = None,
        workspace: str | None = None,
        filename: str | None = None,
        working_directory: str | None = None,
        stdin: str | bytes | Iterable[bytes | Resize] = b"",
        timeout: float | None = None,
        max_timeout: float | None = None,
        max_inline: int | None = None,
        save_over: int | None = None,
        context: str | None = None,
        scratch: bool = False,
        on_output: Callable[[int, bytes], object] | None = None,
        terminal: tuple[int, int] | None = None,
        host_system: bool = False,
    ) -> RunResult:
        """As Client.run. An iterable `stdin` is read in another thread, so it may wait for what `on_output` gets."""
        running = self._client.run(
            code,
            language,
            user=user,
            workspace=workspace,
            filename=filename,
            working_directory=working_directory,
            stdin=stdin if isinstance(stdin, str | bytes) else _Items(stdin),
            timeout=timeout,
            max_timeout=max_timeout,
            max_inline=max_inline,
            save_over=save_over,
            context=context,
            scratch=scratch,
            host_system=host_system,
            on_output=None if on_output is None else _awaitable(on_output),
            terminal=terminal,
        )
        return finish(running)

    def run_many(
        self,
        programs: Iterable[str | bytes | Program],
        language: str | None = None,
        *,
        concurrency: int | None = None,
        **defaults: Unpack[Defaults],
    ) -> Generator[RunResult | JaildError, None, None]:
        """As Client.run_many. `programs` is read in the caller's thread."""
        client = copy.copy(self._client)
        client.loop = loop = Stoppable()
        return in_threads(Runner(client, language, defaults).run, several(programs), Window(concurrency, size_of), loop)

    def download(
        self, path: str, *, user: str | None = None, workspace: str | None = None
    ) -> Generator[bytes, None, None]:
        """As Client.download."""
        with self.open_file(path, user=user, workspace=workspace) as version:
            yield from version.pieces()

    @contextmanager
    def open_file(self, path: str, *, user: str | None = None, workspace: str | None = None) -> Iterator["SyncVersion"]:
        """As Client.open_file."""
        with _entered(self._client.open_file(path, user=user, workspace=workspace)) as version:
            yield SyncVersion(version)

    def upload(
        self,
        path: str,
        pieces: Iterable[bytes],
        *,
        user: str | None = None,
        workspace: str | None = None,
        mode: int | None = None,
    ) -> Written:
        """As Client.upload."""
        return finish(self._client.upload(path, _Items(pieces), user=user, workspace=workspace, mode=mode))

    def export_workspace(
        self, write: Callable[[bytes], object], *, user: str | None = None, workspace: str | None = None
    ) -> list[str]:
        """As Client.export_workspace."""
        return finish(self._client.export_workspace(_awaitable(write), user=user, workspace=workspace))

    def import_workspace(
        self, archive: Iterable[bytes], *, user: str | None = None, workspace: str | None = None, replace: bool = False
    ) -> list[str]:
        """As Client.import_workspace. `archive` is read in another thread."""
        return finish(self._client.import_workspace(_Items(archive), user=user, workspace=workspace, replace=replace))

    def back_up_image(self, saved: SavedWorkspace, write: Callable[[bytes], object]) -> None:
        """As Client.back_up_image."""
        finish(self._client.back_up_image(saved, _awaitable(write)))

    def restore(self, catalog: Catalog, images: Iterable[bytes], *, replace: bool = False) -> None:
        """As Client.restore. `images` is read in another thread."""
        finish(self._client.restore(catalog, _Items(images), replace=replace))


class SyncVersion:
    """OneVersion without `await`."""

    def __init__(self, version: OneVersion) -> None:
        self._version = version

    @property
    def stamp(self) -> Stamp:
        return self._version.stamp

    @property
    def grew(self) -> bool:
        return self._version.grew

    def pieces(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        pieces = self._version.pieces(start, end)
        try:
            while piece := finish(anext(pieces, b"")):
                yield piece
        finally:
            finish(pieces.aclose())


class _Items(Generic[T]):
    """No generator, because an event loop that happens to run in this thread would take charge of one."""

    def __init__(self, items: Iterable[T]) -> None:
        self._items = iter(items)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        for item in self._items:
            return item
        raise StopAsyncIteration


def _awaitable(function: Callable[P, object]) -> Callable[P, Awaitable[None]]:
    if inspect.iscoroutinefunction(function):
        raise TypeError("SyncClient would never await this callback. Pass a plain function, or use Client.")

    async def call(*arguments: P.args, **options: P.kwargs) -> None:
        function(*arguments, **options)

    return call


@contextmanager
def _entered(manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
    value = finish(manager.__aenter__())
    try:
        yield value
    except BaseException as error:
        finish(manager.__aexit__(type(error), error, error.__traceback__))
        raise
    finish(manager.__aexit__(None, None, None))
