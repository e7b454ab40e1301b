"""Requests that cover the cluster. If a host's part is missing, the answer says so."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import trio

from jaild.cluster.base.tasks import alongside
from jaild.cluster.owning.access import SharedAccess
from jaild.cluster.routing.hosts import Hosts
from jaild.cluster.routing.users import Users
from jaild.cluster.state.lease import Lease
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import Leftover
from jaild.cluster.wire.links import OwnLink
from jaild.cluster.wire.messages import CatchUp
from jaild.cluster.wire.supervisor import Supervisor
from jaild.cluster.wire.visit import Outcome, Visit, reply, result_of
from jaild.errors import JaildError
from jaild.protocol.envelope import Chunk, Refusal
from jaild.protocol.identity import OWN_TENANTS
from jaild.protocol.operations import CreateToken, StopSession
from jaild.protocol.results import JailInfo, Stopped, WorkspaceInfo

_Entry = dict[str, Any]
_BATCH = 256
_SPARE_SECONDS = 2  # for etcd to notice that a lease has run out


class Everywhere:
    def __init__(
        self, ledger: Ledger, lease: Lease, supervisor: Supervisor, access: SharedAccess, hosts: Hosts, users: Users
    ) -> None:
        self._ledger, self._lease, self._supervisor = ledger, lease, supervisor
        self._access, self._hosts, self._users = access, hosts, users

    async def list_jails(self, visit: Visit) -> Outcome:
        found, refused = await self._hosts.each(lambda host: self._hosts.ask(host, visit.instead(), list[JailInfo]))
        await self._own_up(visit, {host: each for host, each in refused.items() if self._runs(host)}, "jails")
        label = self._ledger.label
        return reply([msgspec.structs.replace(row, host=label(host)) for host, rows in found.items() for row in rows])

    async def list_workspaces(self, visit: Visit) -> Outcome:
        found, refused = await self._hosts.each(
            lambda host: self._hosts.ask(host, visit.instead(), list[WorkspaceInfo])
        )
        await self._own_up(visit, refused, "workspaces")
        rows: dict[tuple[str, str, bool, str], WorkspaceInfo] = {}
        for host, listed in found.items():
            for row in listed:  # every host lists a disabled user
                if (key := (row.tenant, row.user, row.name != "main", row.name)) not in rows or row.created:
                    rows[key] = msgspec.structs.replace(row, host=self._ledger.label(host) if row.created else None)
        return reply([rows[key] for key in sorted(rows)])

    async def kill(self, visit: Visit) -> Outcome:
        found, refused = await self._hosts.each(lambda host: self._hosts.ask(host, visit.instead(), object, 60))
        if found:
            return reply()
        unsure = (error for host, error in refused.items() if error.code != "not_found" and self._runs(host))
        raise next(unsure, refused[self._ledger.host])

    async def stop_session(self, visit: Visit) -> Outcome:
        """An id alone names a session of any user that the caller sees."""
        asked = visit.read(StopSession)
        if asked.session_id is not None and asked.user is None and not asked.reset_system:
            found, _ = await self._hosts.each(lambda host: self._hosts.ask(host, visit.instead(), Stopped, 60))
            if stopped := next((each for each in found.values() if each.stopped), None):
                return reply(stopped)
        return await self._users.serve(visit)

    async def stream_audit(self, visit: Visit) -> Outcome:
        """Newest first, by each host's own clock."""
        refused: dict[str, JaildError] = {}

        async def fetch(host: str, entries: trio.MemorySendChannel[list[_Entry]]) -> None:
            async def take(lines: bytes) -> None:
                patience.relative_deadline = float("inf")
                await entries.send([msgspec.json.decode(line) | {"host": label} for line in lines.splitlines()])
                patience.relative_deadline = 20

            label = self._ledger.label(host)
            with entries, trio.move_on_after(10) as patience:
                try:
                    result_of(await self._hosts.serve(host, visit.instead(client=OwnLink(take))), object)
                except JaildError as error:
                    refused[host] = error
            if patience.cancelled_caught:
                refused[host] = JaildError("unavailable", f"The host {label} does not answer.")

        async with alongside() as nursery:
            sources = []
            for host in self._hosts.members():
                entries, source = trio.open_memory_channel[list[_Entry]](0)
                nursery.start_soon(fetch, host, entries)
                sources.append(source)
            async for batch in _merged(sources):
                await self._own_up(visit, refused, "entries")  # first, since the client may hang up at any entry
                await visit.client.send(Chunk(b"".join(msgspec.json.encode(entry) + b"\n" for entry in batch)))
        await self._own_up(visit, refused, "entries")
        return reply()

    def _runs(self, host: str) -> bool:
        return self._ledger.is_live(host) or host == self._ledger.host

    async def _own_up(self, visit: Visit, refused: dict[str, JaildError], what: str) -> None:
        if own := refused.get(self._ledger.host):
            raise own
        while refused:
            host, error = refused.popitem()
            await visit.remark(f"The {what} of the host {self._ledger.label(host)} are missing. {error.message}")

    # Changes to tokens and users hold everywhere by the time that they are acknowledged.

    async def change_access(self, visit: Visit) -> Outcome:
        if not visit.is_root:
            return await self._supervisor.serve(visit)  # which refuses it, and audits that
        if (visit.request.tenant or "").startswith(OWN_TENANTS):
            raise JaildError("invalid_argument", "That tenant belongs to one host. Name another.")
        with self._lease.held():
            outcome = await self._access.change(partial(self._supervisor.serve, visit.instead()))
        if not isinstance(outcome, Refusal):
            await self._catch_up(visit)
        return outcome

    async def purge(self, visit: Visit) -> Outcome:
        if not visit.is_root:
            return await self._supervisor.serve(visit)
        ledger, who = self._ledger, await self._users.whose(visit)
        outcome = await self._users.serve(visit, restore=False)
        if isinstance(outcome, Refusal) or who.tenant.startswith(OWN_TENANTS):
            return outcome
        await ledger.catch_up()
        await self._catch_up(visit)

        def keepers() -> set[str]:
            return {each.host for _, each in ledger.all(Leftover) if each.who == who}

        with trio.move_on_after(self._lease.seconds):
            await ledger.changed.until(lambda: not any(map(ledger.is_live, keepers())))
        if names := ", ".join(sorted(map(ledger.label, keepers()))):
            await visit.remark(f"The user is purged, but for a copy on {names}, which goes when that host is back.")
        return outcome

    async def _catch_up(self, visit: Visit) -> None:
        """Waits until each host has confirmed the change, or has lost its lease and so stopped serving."""
        question, behind = Visit.own(CatchUp(self._ledger.revision)), set[str]()

        async def confirm(host: str) -> None:
            behind.add(host)
            while self._ledger.is_live(host):
                with suppress(JaildError):
                    await self._hosts.ask(host, question, object)
                    break
                await trio.sleep(0.25)
            behind.remove(host)

        with trio.move_on_after(self._lease.seconds + _SPARE_SECONDS):
            await self._hosts.each(confirm)
        if behind and visit.name != CreateToken.__name__:  # whose token must not be lost to a refusal
            names = ", ".join(sorted(map(self._ledger.label, behind)))
            await visit.remark(f"This is done, but {names} has not confirmed it. See `jaild cluster status`.")


async def _merged(sources: list[trio.MemoryReceiveChannel[list[_Entry]]]) -> AsyncIterator[list[_Entry]]:
    heads: dict[trio.MemoryReceiveChannel[list[_Entry]], list[_Entry]] = {source: [] for source in sources}
    while True:
        for source in list(heads):
            while source in heads and not heads[source]:
                if (entries := await anext(source, None)) is None:
                    del heads[source]
                else:
                    heads[source] = entries[::-1]
        if not heads:
            return
        batch: list[_Entry] = []
        while all(heads.values()) and len(batch) < _BATCH:
            batch.append(max(heads.values(), key=lambda entries: entries[-1].get("time", 0)).pop())
        yield batch
