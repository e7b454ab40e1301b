"""Runs the probes in real jails, under the policy of the caller's own tenant, and yields what they show."""

import math
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from jaild.admin.doctor import cures, isolation, stack, system
from jaild.admin.doctor.findings import Finding, judge
from jaild.client import Client, RunResult, SessionInfo
from jaild.errors import JaildError
from jaild.policy.sizes import Size
from jaild.protocol.identity import OWN_TENANTS

T = TypeVar("T")

USER = "jaild-doctor"
_PROBE = Path(__file__).with_name("probe.py")
_MOST_TASKS = 4096
_SPIN_SECONDS = 2
_SPARSE = "sparse copies, which would be instant with the state directory on XFS or btrfs"


async def examine(client: Client) -> AsyncIterator[Finding]:
    try:
        identity = await client.identify()
    except JaildError as error:
        yield cures.diagnose("supervisor", error)
        return
    yield Finding("supervisor", "ok", f"jaild {identity.version} answers, and knows us as tenant {identity.tenant}")
    if identity.clustered and os.geteuid() == 0:  # any other tenant's jails may be on another host
        client = client.with_tenant(f"{OWN_TENANTS}doctor")
    doctor = _Doctor(client)
    try:
        for finding in isolation.assess(await doctor.surroundings()):
            yield finding
    except JaildError as error:
        yield cures.diagnose("jail", error)
    else:
        yield await _attempt("time", doctor.time)
        yield (workspace := await _attempt("workspace", doctor.workspace))
        if workspace.status == "ok":
            yield await _attempt("snapshots", partial(doctor.snapshots, identity.reflinks))
        if (session := doctor.session) and session.image:
            yield await _attempt("image", partial(system.image, client, USER, session.image))
            if session.writable_system:
                yield await _attempt("writable", partial(system.writable, client, USER))
        elif session and session.templates:
            yield await _attempt("templates", doctor.templates)
        for name, check in (("memory", doctor.memory), ("tasks", doctor.tasks), ("cpu", doctor.cpu)):
            if doctor.limits:
                yield await _attempt(name, check)
            else:
                yield Finding(name, "skipped", f"its value is known only once the {workspace.name} layer works")
    yield stack.assess()
    with suppress(JaildError):
        await client.stop_session(user=USER)
        await client.purge_user(USER)  # only root may; any other account keeps one empty workspace


async def _attempt(name: str, check: Callable[[], Awaitable[Finding]]) -> Finding:
    try:
        return await check()
    except JaildError as error:
        return cures.diagnose(name, error)


class _Doctor:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.limits: dict[str, int | float] = {}
        self.session: SessionInfo | None = None

    async def _probe(self, call: str, *, scratch: bool = True, timeout: float = 120) -> RunResult:
        code = f"{_PROBE.read_text()}\n{call}\n"
        return await self._client.run(code, "python", user=USER, scratch=scratch, timeout=timeout, host_system=True)

    async def _report(self, call: str, kind: type[T], *, scratch: bool = True) -> T:
        result = await self._probe(call, scratch=scratch)
        try:
            return msgspec.json.decode(result.stdout.text, type=kind)
        except msgspec.DecodeError:
            last = " ".join([*result.stderr.text.strip().splitlines()[-1:], *result.notes])
            message = f"The probe ended as {result.status} ({last}). Check that the policy leaves room to run Python."
            raise JaildError("unavailable", message) from None

    async def surroundings(self) -> isolation.Surroundings:
        return await self._report(
            f"surroundings({isolation.NAMESPACES}, {isolation.HOST_PATHS})", isolation.Surroundings
        )

    async def time(self) -> Finding:
        result = await self._probe("sleep(20)", timeout=0.5)
        fault = f"a 20 s sleep with a time-out of 0.5 s ended as {result.status}"
        return judge("time", result.status == "timeout", "a sleeper was stopped at its time-out", fault, cures.LOG)

    async def workspace(self) -> Finding:
        session, note = await self._client.session(user=USER), secrets.token_hex(8)
        self.limits, self.session = session.limits, session
        await self._probe(f"leave_note({note!r})", scratch=False)
        await self._client.stop_session(user=USER)
        found, size = await self._report(f"take_note({note!r})", tuple[bool, int], scratch=False)
        return judge(
            "workspace",
            found and size <= session.disk_quota,
            f"a filesystem of its own, at most {Size(session.disk_quota)}; a file outlived its session",
            f"{size} bytes for a quota of {session.disk_quota}; a file was {'kept' if found else 'lost'}",
            cures.LOOP,
        )

    async def snapshots(self, reflinks: bool) -> Finding:
        way = "instant: the state directory has reflinks" if reflinks else _SPARSE
        if not (self.limits["snapshots"] and self.limits["workspaces"]):
            return Finding("snapshots", "skipped", f"the policy allows no fork; snapshots are {way}")
        client, name = self._client, secrets.token_hex(8)
        try:
            await client.write_file("note", name, user=USER)
            await client.create_snapshot(name, user=USER)
            await client.write_file("note", "later", user=USER)
            await client.restore_snapshot(name, into=name, user=USER)
            await client.write_file("note", "!", append=True, user=USER, workspace=name)
            found = (await client.read_file("note", user=USER, workspace=name)).data == f"{name}!".encode()
        finally:
            for delete in (client.delete_workspace, client.delete_snapshot):
                with suppress(JaildError):
                    await delete(name, user=USER)
        proof, fault = f"a fork held its snapshot's file; they are {way}", "a fork did not hold its snapshot's file"
        return judge("snapshots", found, proof, fault, cures.LOG)

    async def templates(self) -> Finding:
        for libraries in ("", "import numpy"):
            code = f"{libraries}\nprint(open('/proc/self/cmdline').read())"
            if "template" not in (await self._client.run(code, "python", user=USER, scratch=True)).stdout.text:
                fault = "Python started afresh, so calls are slower than the policy means them to be"
                return Finding("templates", "failed", fault, f"See docs/batch.md. {cures.LOG}")
        return Finding("templates", "ok", "Python jails are forked from a started interpreter")

    async def memory(self) -> Finding:
        limit = Size(int(self.limits["memory"]))
        if limit > _available_memory() // 2:
            return Finding("memory", "skipped", f"reaching the {limit} limit would take over half the free memory")
        result = await self._probe(f"hold_memory({limit + (32 << 20)})")
        proof, fault = f"a program was killed at the {limit} limit", f"a program past {limit} ended as {result.status}"
        return judge("memory", result.status == "out_of_memory", proof, fault, cures.CGROUP)

    async def tasks(self) -> Finding:
        limit = int(self.limits["tasks"])
        if limit > min(_MOST_TASKS, self.limits["memory"] // (128 << 10)):
            return Finding("tasks", "skipped", f"{limit} tasks are too many to start for a test")
        started = await self._report(f"start_tasks({limit + 8})", int)
        detail = f"a program got {started} threads, under a limit of {limit} tasks"
        return judge("tasks", started < limit, detail, detail, cures.CGROUP)

    async def cpu(self) -> Finding:
        limit, cores = self.limits["cpus"], len(os.sched_getaffinity(0))
        spinners = min(cores, math.ceil(limit * 2), int(self.limits["tasks"]) - 3)
        if spinners < limit * 1.5:
            return Finding("cpu", "skipped", f"a quota of {limit:g} leaves too little to throttle on {cores} cores")
        busy = await self._report(f"spin({spinners}, {_SPIN_SECONDS})", float)
        detail = f"{spinners} busy processes got {busy:.2f} cores, under a quota of {limit:g}"
        return judge("cpu", busy <= limit * 1.25, detail, detail, cures.CGROUP)


def _available_memory() -> int:
    words = Path("/proc/meminfo").read_text().split()
    return int(words[words.index("MemAvailable:") + 1]) << 10
