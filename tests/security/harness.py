"""Ways to drive a supervisor, to look at its jails from the host, and to start one from altered source."""

import json
import shutil
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import trio

from jaild.client import SyncClient
from jaild.errors import JaildError
from jaild.protocol import envelope, framing
from tests.support import JAILD, ROOT, children_of, new_user, until

ANSWER = msgspec.msgpack.Decoder(envelope.Reply | envelope.Refusal)
_FORKED = "assert 'template' in open('/proc/self/cmdline').read()\n"


class Blocking:
    """`jaild.client.Client` for tests that have no event loop."""

    def __init__(self, host, **options):
        self._client = host.client(**options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.close()

    def __getattr__(self, name):
        return lambda *arguments, **options: trio.run(partial(getattr(self._client, name), *arguments, **options))


def refusal(call, *arguments, **options):
    """The code of the refusal, or None if the call was served."""
    try:
        call(*arguments, **options)
    except JaildError as error:
        return error.code
    return None


def request_frame(operation, **fields):
    """A request as bytes, with none of the client's own checks."""
    return framing.encode(envelope.Request(envelope.VERSION, msgspec.Raw(msgspec.msgpack.encode(operation)), **fields))


def forks(host):
    """Whether its Python jails come from a template. The probes here then insist on one that does."""
    return 'extends = "batch"' in host.policy.read_text()


def look(host, program, *, user=None, scratch=False):
    """Run Python in a jail, and return the value that it leaves in `seen`.

    A probe that could not run is a RuntimeError, so that it is never taken for a broken promise.
    """
    code = f"import errno, json, os\n{_FORKED * forks(host)}{textwrap.dedent(program)}\nprint(json.dumps(seen))"
    with Blocking(host) as client:
        result = client.run(code, "python", user=user or "probe", scratch=scratch)
    if result.status != "ok":
        raise RuntimeError(f"the probe did not run: {result}")
    return json.loads(result.stdout.text)


@dataclass(frozen=True)
class Live:
    """Host pids."""

    init: int
    program: int
    worker: int

    def __iter__(self):
        return iter((self.init, self.program, self.worker))


def live_jail(host, user=None, **options):
    """A program that waits for a line of input, and for a minute at most, even if nothing can kill it."""
    return (_live_call if forks(host) else _live_job)(host, user or new_user(), **options)


@contextmanager
def _live_call(host, user, **options):
    code = f"{_FORKED}import select; print('ready'); select.select([0], [], [], 60)"
    ready, done = threading.Event(), threading.Event()

    def line():
        done.wait(60)
        yield b"\n"

    with SyncClient(host.socket, **options) as client, ThreadPoolExecutor(1) as pool:
        pool.submit(
            client.run, code, "python", user=user, stdin=line(), on_output=lambda stream, _: stream == 1 and ready.set()
        )
        try:
            if not ready.wait(30):
                raise RuntimeError("the call did not start")
            init = _own_jail(host, user, "call")
            yield Live(init, children_of(init)[0], _own_jail(host, user, "worker"))
        finally:
            done.set()
            pool.shutdown()
            client.stop_session(user=user)


@contextmanager
def _live_job(host, user, **options):
    with Blocking(host, **options) as client:
        client.list_files(user=user)  # the worker first: without a mount namespace, two builds at once collide
        job = client.start_job("echo ready; read -t 60", user=user)
        try:
            if client.read_job(job.id, user=user, wait=30).data != b"ready\n":
                raise RuntimeError("the job did not start")
            init, worker = (_own_jail(host, user, kind) for kind in ("job", "worker"))
            yield Live(init, children_of(init)[0], worker)
        finally:
            refusal(client.write_job, job.id, "\n", user=user)
            until(lambda: client.read_job(job.id, user=user).job.status != "running", "the job to end")
            client.stop_session(user=user)


def _own_jail(host, user, kind):
    with Blocking(host) as client:
        return next(jail.pid for jail in client.jails() if (jail.user, jail.kind) == (user, kind))


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def uid_of(pid):
    return int(status_of(pid)["Uid"].split()[0])


@dataclass(frozen=True)
class Edit:
    file: str  # within the package
    old: str
    new: str


def altered_jaild(folder, edits):
    """Copy the package into `folder`, edit the copy, and return the command that runs it.

    The copy runs in network, UTS and IPC namespaces of its own. A jail that has lost one of those therefore falls
    back on the test's, and never renames the host or touches its interfaces.
    """
    for name in ("jaild", "policies"):
        shutil.copytree(ROOT / name, folder / name)
    for edit in edits:
        path = folder / "jaild" / edit.file
        source = path.read_text()
        if source.count(edit.old) != 1:
            raise LookupError(f"{edit.file} must hold {edit.old!r} exactly once; bring the edit up to date")
        path.write_text(source.replace(edit.old, edit.new))
        for stale in path.parent.glob(f"__pycache__/{path.stem}.*"):
            stale.unlink()
    return ["unshare", "--net", "--uts", "--ipc", *(str(folder) if word == str(ROOT) else word for word in JAILD)]
