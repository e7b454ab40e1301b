"""Builds the agent's parts, and runs them for as long as this host is a member and its supervisor is up."""

import resource
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, closing
from functools import partial

import trio

from jaild import __version__
from jaild.cluster.base.credentials import Credentials
from jaild.cluster.base.tasks import Errands, alongside, log
from jaild.cluster.owning.access import SharedAccess
from jaild.cluster.owning.arrivals import Arrivals
from jaild.cluster.owning.departures import Departures
from jaild.cluster.owning.desk import Desk
from jaild.cluster.owning.draining import Draining
from jaild.cluster.owning.leftovers import Leftovers
from jaild.cluster.owning.news import Newsdesk
from jaild.cluster.owning.purges import Purges
from jaild.cluster.owning.turns import Turns
from jaild.cluster.owning.upkeep import WORKERS, Upkeep
from jaild.cluster.routing.clients import Clients
from jaild.cluster.routing.commands import Commands
from jaild.cluster.routing.everywhere import Everywhere
from jaild.cluster.routing.here import Here
from jaild.cluster.routing.hosts import Hosts
from jaild.cluster.routing.table import Router
from jaild.cluster.routing.users import Users
from jaild.cluster.state.codec import Codec
from jaild.cluster.state.etcd import Etcd
from jaild.cluster.state.lease import Lease
from jaild.cluster.state.ledger import Ledger
from jaild.cluster.state.records import Live, Member
from jaild.cluster.store.checkpoints import Checkpoints
from jaild.cluster.store.restic import Restic
from jaild.cluster.wire.peers import Peers, listen
from jaild.cluster.wire.supervisor import Attachment, Supervisor
from jaild.errors import JaildError
from jaild.policy.cluster import Cluster
from jaild.protocol.cluster import Access, Ended, SetAccess, SetMembership, Standing

_LOOK_SECONDS = 0.25
_LAST_SAVE_SECONDS = 30


async def run(path: str) -> None:
    """Until SIGTERM. A fault in the settings ends it; it waits out any other."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    stop, said = trio.Event(), ""
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals, closing(Supervisor(path)) as supervisor:
        async with alongside() as nursery:
            nursery.start_soon(_heed, signals, stop, nursery.cancel_scope)
            while not stop.is_set():
                standing = None
                try:
                    if not ((standing := await supervisor.standing()).id and standing.settings):
                        raise JaildError("unavailable", "This host is in no cluster. Run `jaild cluster join`.")
                    said = ""
                    await _serve(supervisor, standing, standing.id, standing.settings, stop)
                except JaildError as error:
                    if standing and error.code in ("invalid_config", "conflict"):
                        raise
                    if error.message != said:
                        log.warning("waiting: %s", said := error.message)
                await trio.sleep(_LOOK_SECONDS)


async def _heed(signals: AsyncIterator[int], stop: trio.Event, everything: trio.CancelScope) -> None:
    await anext(signals)
    stop.set()
    with trio.move_on_after(_LAST_SAVE_SECONDS):
        await anext(signals)
    everything.cancel()


async def _serve(supervisor: Supervisor, standing: Standing, host: str, settings: Cluster, stop: trio.Event) -> None:
    credentials = Credentials(settings)
    codec = Codec(settings.prefix, credentials)
    live = Live(settings.address, credentials.fingerprint, standing.sessions, __version__)
    async with AsyncExitStack() as stack:
        restic = await stack.enter_async_context(aclosing(Restic(settings.store, credentials)))
        etcd = await stack.enter_async_context(aclosing(Etcd(settings.etcd, credentials.for_etcd, settings.lease)))
        attachment = await stack.enter_async_context(supervisor.attached())
        listener = stack.enter_context(listen(settings.address))
        ledger = Ledger(etcd, codec, host)
        peers = stack.enter_context(closing(Peers(ledger, credentials)))
        nursery = await stack.enter_async_context(alongside())
        lease = Lease(etcd, codec, ledger, settings.lease, supervisor.extend_lease)
        access, turns, errands = SharedAccess(ledger, supervisor), Turns(ledger, lease), Errands(nursery)
        checkpoints = Checkpoints(ledger, supervisor, restic, settings.checkpoints)
        leftovers, newsdesk = Leftovers(ledger, supervisor), Newsdesk(ledger)
        arrivals = Arrivals(
            ledger, lease, supervisor, checkpoints, turns, leftovers, newsdesk, standing.workspaces_per_tenant
        )
        departures = Departures(
            ledger, supervisor, peers, checkpoints, turns, leftovers, newsdesk, standing.drain_timeout
        )
        upkeep = Upkeep(
            ledger, lease, supervisor, checkpoints, turns, leftovers, departures, settings.checkpoint_interval
        )
        purges = Purges(ledger, supervisor, checkpoints, access, turns, upkeep)
        desk = Desk(ledger, lease, supervisor, turns, errands, newsdesk, arrivals, purges)
        draining = Draining(ledger, lease, errands, leftovers, arrivals, departures)

        def has_left() -> None:
            nursery.cancel_scope.relative_deadline = 1  # for the answer to leave

        async def withdraw(last: bool) -> None:
            await lease.resign()  # or the ledger's changes would reach the supervisor
            try:
                await _withdraw(supervisor, etcd, codec, ledger, last)
            finally:
                has_left()

        here = Here(ledger, lease, supervisor, access, errands, arrivals, desk, draining, upkeep, withdraw)
        hosts = Hosts(ledger, peers, here.serve)
        users = Users(ledger, lease, supervisor, access, hosts)
        everywhere = Everywhere(ledger, lease, supervisor, access, hosts, users)
        commands = Commands(ledger, lease, hosts, settings.name)
        clients = Clients(Router(lease, supervisor, credentials, users, everywhere, commands, has_left).route())
        nursery.start_soon(lease.keep, live, access.apply, access.follow)
        nursery.start_soon(peers.accept, listener, here.serve)
        nursery.start_soon(partial(_take_clients, attachment, clients, upkeep, nursery))
        for chore in (newsdesk.record, upkeep.survey, upkeep.tidy, *[upkeep.save] * WORKERS):
            nursery.start_soon(chore)
        await stop.wait()
        if lease.holds():  # its lease is left to run out, so that a quick restart moves nobody
            log.info("stopping, after a last round of checkpoints; a second signal skips that")
            with lease.held():
                await upkeep.save_changed()


async def _take_clients(attachment: Attachment, clients: Clients, upkeep: Upkeep, nursery: trio.Nursery) -> None:
    while True:
        message, fds = await attachment.next()
        if isinstance(message, Ended):
            upkeep.save_soon(message.who)
        elif fds:  # or else this process has no descriptor left, and the client finds its connection closed
            nursery.start_soon(clients.serve, message, socket.socket(fileno=fds[0]))


async def _withdraw(supervisor: Supervisor, etcd: Etcd, codec: Codec, ledger: Ledger, last: bool) -> None:
    if last:
        await supervisor.tell(SetMembership(None))
        await etcd.delete_all(codec.everything)
        return
    if ledger.owned():
        raise JaildError("unavailable", "The host has joined again meanwhile, so it stays. Run this again.")
    await etcd.transact({}, {codec.key(Member, ledger.host): None, codec.tick: b""}, {})  # Live runs out by itself
    await supervisor.tell(SetAccess(Access([], [])))  # or it would serve the cluster's users, with empty workspaces
    await supervisor.tell(SetMembership(None))
