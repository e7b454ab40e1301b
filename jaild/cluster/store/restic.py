"""Runs restic. A repository has one writer, who keeps its own turns, so any lock that it finds there is stale."""

import hashlib
import math
import os
import secrets
import shutil
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from typing import Self, TypeVar
from urllib.parse import urlsplit

import httpx2
import msgspec
import trio
from trio.lowlevel import FdStream

from jaild.cluster.base.credentials import Credentials
from jaild.cluster.base.tasks import alongside
from jaild.cluster.store import complaints
from jaild.errors import JaildError, quote

T = TypeVar("T")
Write = Callable[[bytes], Awaitable[None]]

_FILE = "image"
_PIECE = 1 << 20
_PROBE_SECONDS = 4
_STALL_SECONDS = 300
_LONGEST_SECONDS = 3600
_PASSED_ON = ("PATH", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR")


class Damaged(JaildError):
    @classmethod
    def because(cls, evidence: str) -> Self:
        return cls("unavailable", f"The checkpoint store holds damaged data: {quote(evidence)}.")


class _Summary(msgspec.Struct):
    snapshot_id: str


class _Snapshot(msgspec.Struct):
    id: str


class _Run:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout and process.stderr
        pipes = process.stdin, process.stdout, process.stderr
        self.stdin, self.stdout, self.stderr = (FdStream(os.dup(each.fileno())) for each in pipes)
        for each in pipes:
            each.close()
        self.patience = trio.move_on_after(_LONGEST_SECONDS)
        self.said, self.silent = b"", trio.Event()

    async def write(self, data: bytes) -> None:
        self.patience.relative_deadline = _STALL_SECONDS
        await self.stdin.send_all(data)

    async def read(self) -> bytes:
        self.patience.relative_deadline = _STALL_SECONDS
        return bytes(await self.stdout.receive_some(_PIECE))

    async def output(self) -> bytes:
        self.stdin.close()
        return b"".join([piece async for piece in self.stdout])

    async def listen(self) -> None:
        async for piece in self.stderr:
            self.said = (self.said + piece)[-16000:]
        self.silent.set()


class Restic:
    def __init__(self, store: str, credentials: Credentials) -> None:
        if not shutil.which("restic"):
            raise JaildError("invalid_config", "A cluster needs restic, 0.14 or later. Run `apt-get install restic`.")
        self._store, url = store.rstrip("/"), urlsplit(store.removeprefix("s3:"))
        self._server = f"{url.scheme}://{url.netloc}"
        self._environment = {key: os.environ[key] for key in _PASSED_ON if key in os.environ}
        self._environment |= credentials.store_environment
        self._http = httpx2.AsyncClient(verify=False, timeout=_PROBE_SECONDS, trust_env=False)  # it sends nothing

    async def aclose(self) -> None:
        await self._http.aclose()

    async def create(self, folder: str) -> str:
        """Returns the repository's name. It is new each time, since one that is half made cannot be finished."""
        await self._output(name := f"{folder}/{secrets.token_hex(6)}", "init")
        return name

    async def require(self, repository: str) -> None:
        await self._output(repository, "cat", "--no-lock", "config")

    async def save(self, repository: str, produce: Callable[[Write], Awaitable[T | None]]) -> tuple[str, T] | None:
        """Returns the snapshot's id, and what `produce` did. If that is None, nothing is saved."""
        flags = "--stdin", f"--stdin-filename={_FILE}", "--host=jaild", "--force", "--json", "--quiet"
        try:
            with suppress(_Nothing):
                async with self._running(repository, "backup", *flags) as run:
                    if (made := await produce(run.write)) is None:
                        raise _Nothing
                    summary = await run.output()
                return msgspec.json.decode(summary.splitlines()[-1], type=_Summary).snapshot_id, made
        except JaildError:
            with suppress(JaildError):  # a prune that was cut off has left its lock
                await self._output(repository, "unlock", "--remove-all")
            raise
        return None

    async def load(self, repository: str, snapshot: str, write: Write) -> None:
        async with self._running(repository, "dump", "--no-lock", snapshot, f"/{_FILE}") as run:
            while data := await run.read():
                run.patience.deadline = math.inf  # it may be waiting behind a large image
                await write(data)

    async def keep_only(self, repository: str, wanted: Collection[str]) -> None:
        await self._output(repository, "unlock", "--remove-all")
        listed = msgspec.json.decode(
            await self._output(repository, "snapshots", "--no-lock", "--json"), type=list[_Snapshot]
        )
        unwanted = [each.id for each in listed if not each.id.startswith(tuple(wanted))]
        await self._output(repository, *(("forget", "--prune", *unwanted) if unwanted else ("prune",)))

    async def _output(self, repository: str, *arguments: str) -> bytes:
        async with self._running(repository, *arguments) as run:
            return await run.output()

    @asynccontextmanager
    async def _running(self, repository: str, *arguments: str) -> AsyncIterator[_Run]:
        """Raises unless restic succeeds. It is started from this thread, whose death is what kills it.

        Unless a user is waiting for their files, it gives way to the agent, which must renew its lease in time.
        """
        await self._probe()
        command = ["setpriv", "--pdeathsig=KILL", *["nice"] * (arguments[0] != "dump"), "restic", "--no-cache"]
        command.append(f"--repo={self._store}/{repository}")
        pipe = subprocess.PIPE
        process = subprocess.Popen([*command, *arguments], stdin=pipe, stdout=pipe, stderr=pipe, env=self._environment)
        run = _Run(process)
        try:
            with run.patience:
                async with alongside(run.listen, self._keep_probing):
                    with suppress(trio.BrokenResourceError):  # it has ended, and says why
                        yield run
                    await run.silent.wait()
                    while process.poll() is None:
                        await trio.sleep(0.005)
        finally:
            process.kill()
            for each in (run.stdin, run.stdout, run.stderr):
                each.close()
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(process.wait)
        if process.returncode or run.patience.cancelled_caught:
            lines = complaints.last_words(run.said)
            if damage := complaints.damage_in(lines):
                raise Damaged.because(damage)
            if arguments[0] != "cat" and (pack := complaints.short_pack_in(lines)):
                await self._check_pack(repository, pack)
            raise self._failure(quote(" ".join(lines), 400) if lines else "restic made no progress")

    async def _check_pack(self, repository: str, start_of_id: str) -> None:
        """A pack's id is its SHA-256."""
        for pack in (await self._output(repository, "list", "--no-lock", "packs")).decode().split():
            if pack.startswith(start_of_id):
                data = await self._output(repository, "cat", "--no-lock", "pack", pack)
                if hashlib.sha256(data).hexdigest() != pack:
                    raise Damaged.because(f"pack {pack} is cut short")

    async def _probe(self) -> None:
        """restic would try for many minutes before it said that the store is away."""
        try:
            await self._http.head(self._server)
        except (httpx2.HTTPError, OSError) as error:
            raise self._failure(str(error) or f"no answer in {_PROBE_SECONDS} s") from None

    async def _keep_probing(self) -> None:
        while True:
            await trio.sleep(_PROBE_SECONDS)
            try:
                await self._probe()
            except JaildError:
                await self._probe()

    def _failure(self, reason: str) -> JaildError:
        return JaildError("unavailable", f"This host cannot use the checkpoint store at {self._server}: {reason}.")


class _Nothing(Exception):
    pass
