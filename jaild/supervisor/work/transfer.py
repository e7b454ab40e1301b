"""Export and import. A jail makes and parses the tar archive; root only passes its bytes along."""

import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from jaild.errors import Code, JaildError, first_of, quote
from jaild.policy.sizes import Size
from jaild.protocol import orders
from jaild.protocol.envelope import Chunk, Refusal
from jaild.protocol.identity import Who
from jaild.supervisor.base.streams import Stream
from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.jails.jail import Jail
from jaild.supervisor.sessions.registry import Sessions
from jaild.supervisor.sessions.session import Session
from jaild.supervisor.sessions.writers import BURST
from jaild.supervisor.storage.images import Image, Images
from jaild.supervisor.storage.index import Index
from jaild.supervisor.storage.volume import BESIDE_HOME, Volume
from jaild.supervisor.work.lease import Leases

_LOADER = "import sys; sys.path.append('/jaild'); from archive.main import main; main()"
_PROGRAM = ("/usr/bin/python3", "-I", "-S", "-X", "utf8", "-c", _LOADER)
_NO_SOURCE = orders.Source(b"", "unused", (), verbatim=True)
_FAILURES: dict[int, Code] = {3: "invalid_argument", 4: "outside_workspace", 5: "workspace_full"}  # its exit codes
_MAX_NOTES = 8192


class Transfers:
    """A transfer belongs to its workspace's session, so whatever ends the one ends the other.

    Root has no time limit, and needs no place.
    """

    def __init__(self, leases: Leases, sessions: Sessions, index: Index, images: Images) -> None:
        self._leases, self._sessions, self._index, self._images = leases, sessions, index, images

    async def export(self, who: Who, name: str | None, client: Stream, root: bool) -> list[str]:
        """Reads a private copy, which no writer disturbs and in which the jail may open files of any mode."""
        self._index.require(who, name)
        async with (
            self._session(who, name, root) as session,
            self._leases.for_a_transfer(session, "export", self._copy_of(session), root=root) as jail,
        ):
            notes, volume = await _attend(jail, client, session, root), await session.mount()
            left = [what for folder, what in BESIDE_HOME.items() if not await in_thread(volume.is_empty, (folder,))]
            return notes + [f"An export leaves out {what}. A snapshot or a backup has that too." for what in left]

    @asynccontextmanager
    async def _copy_of(self, session: Session) -> AsyncIterator[Volume]:
        async with AsyncExitStack() as stack:
            async with self._images.copying:
                draft = await stack.enter_async_context(session.clone(await session.healthy_volume()))
            yield await stack.enter_async_context(self._images.mounted(draft, session.workspace.uid))

    async def import_(self, who: Who, name: str | None, client: Stream, root: bool, replace: bool) -> list[str]:
        draft: Image
        async with AsyncExitStack() as drafts:
            async with self._session(who, name, root) as session:
                workspace, image = session.workspace, self._images.stat(session.workspace.image)
                quota = image.st_size if image else int(session.policy.limits.workspace)

                @asynccontextmanager
                async def blank() -> AsyncIterator[Volume]:
                    nonlocal draft
                    if image and not replace:
                        await _require_empty(await session.mount(), who)
                    leaving = 0 if root else min(quota, BURST)  # a stalled import must not stop others from writing
                    draft = await drafts.enter_async_context(self._images.blank(workspace.image, quota, leaving))
                    async with self._images.mounted(draft, workspace.uid) as volume:
                        await session.pass_image_to(volume)
                        yield volume

                async with self._leases.for_a_transfer(session, "import", blank(), root=root) as jail:
                    notes = await _attend(jail, client, session, root, quota)
            async with self._sessions.shut_out(who, name):
                if self._index.find(who, name) != workspace:
                    raise JaildError("conflict", "The workspace was deleted or restored meanwhile. Import again.")
                if not replace and self._images.stat(workspace.image):  # a call may have written since the import began
                    volume = await self._images.mount(workspace, quota)
                    try:
                        await _require_empty(volume, who)
                    finally:
                        await self._images.unmount(volume)
                await self._images.replace(workspace.image, draft)
        return notes

    @asynccontextmanager
    async def _session(self, who: Who, name: str | None, root: bool) -> AsyncIterator[Session]:
        session = await self._sessions.get(who, name, even_if_disabled=root, exempt=root)
        try:
            with session.held():
                yield session
        finally:
            if not session.users and self._index.access.is_disabled(who):
                self._sessions.stop_soon(session)


async def _require_empty(volume: Volume, who: Who) -> None:
    if not await in_thread(volume.is_empty):
        message = f"The workspace of {quote(who.user)} is not empty. Pass --replace to discard all that it holds."
        raise JaildError("conflict", message)


class _Relay:
    """The jail's stdout is the archive, and its stderr holds sentences for the caller."""

    def __init__(self, client: Stream) -> None:
        self._client = client
        self._said = b""

    def write(self, stream: int, data: bytes) -> bool:
        if stream == 1:
            self._client.channel.post(Chunk(data))
        else:
            self._said = (self._said + data)[-_MAX_NOTES:]
        return True

    async def flush(self) -> None:
        await self._client.send()

    def sentences(self) -> list[str]:
        return self._said.decode("ascii", errors="replace").splitlines()


async def _attend(jail: Jail, client: Stream, session: Session, root: bool, quota: int = 0) -> list[str]:
    relay, direction = _Relay(client), jail.label
    limit = math.inf if root else session.policy.limits.job_timeout
    jail.begin(orders.Start(source=_NO_SOURCE, compile=(), run=(*_PROGRAM, direction), env={}, path_on_fd3=False))
    feed = partial(_feed, client, jail) if direction == "import" else None
    try:
        report = await jail.attend(relay, limit, feed)
    except ExceptionGroup as group:
        raise first_of(group) from None
    if isinstance(report, orders.Finished) and not report.code:
        return relay.sentences()
    said = "".join(relay.sentences()[-1:])[:1000]
    unchanged = "The workspace is unchanged."
    if isinstance(report, orders.Finished) and (code := _FAILURES.get(report.code)):
        if code == "workspace_full":
            said = f"The archive does not fit the quota of {Size(quota)}. Raise it with `jaild workspace resize`."
        raise JaildError(code, f"{said} {unchanged}")
    if jail.ended_by == "timeout":
        message = f"The {direction} passed the {limit:g} s limit (job_timeout). {unchanged} Root has no such limit."
        raise JaildError("too_large", message)
    if jail.ended_by:
        cause = jail.cause or "was stopped on request. Start it again."
        raise JaildError("conflict", f"The {direction} {cause} {unchanged}")
    if isinstance(report, Refusal):
        said = report.message[:1000]
    elif jail.counters().oom_kills:
        said = "it ran out of memory under this user's policy"
    raise JaildError("sandbox_error", f"The {direction} failed ({said or 'its jail died'}). {unchanged} Try again.")


async def _feed(client: Stream, jail: Jail) -> None:
    """The jail reads to the end before it reports success, so a client that gives up has imported nothing."""
    while data := await client.receive():
        if not await jail.pipes.feed(data):
            return
    jail.pipes.close_stdin()
