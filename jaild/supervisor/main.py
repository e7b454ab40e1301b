"""Builds the parts, hands each what it needs, and runs them until the service is told to stop."""

import argparse
import gc
import logging
import os
import resource
import signal
import sys
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, closing
from functools import partial

import trio

from jaild import __version__
from jaild.errors import JaildError, first_of
from jaild.linux import files
from jaild.linux import syscalls as linux
from jaild.policy.config import Host, load_config
from jaild.supervisor.api.call import Service
from jaild.supervisor.api.membership import Membership
from jaild.supervisor.api.running import Chore, run_until_stopped
from jaild.supervisor.audit.log import Audit
from jaild.supervisor.base import uids
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.base.tasks import contained, every, log
from jaild.supervisor.cgroups.cgroupfs import open_cgroupfs
from jaild.supervisor.cgroups.interface import Backend
from jaild.supervisor.cgroups.memory import Meter
from jaild.supervisor.cgroups.systemd import open_scopes
from jaild.supervisor.jails.blueprint import Root
from jaild.supervisor.jails.builder import Jails
from jaild.supervisor.jails.launcher import Launcher
from jaild.supervisor.network.network import open_network
from jaild.supervisor.sessions.admission import Admission
from jaild.supervisor.sessions.memory import MemoryGuard
from jaild.supervisor.sessions.presence import Presence
from jaild.supervisor.sessions.registry import Sessions
from jaild.supervisor.sessions.session import Session
from jaild.supervisor.sessions.standbys import Standbys
from jaild.supervisor.sessions.templates import Templates
from jaild.supervisor.sessions.writers import Writers
from jaild.supervisor.storage.discarded import delete_discarded
from jaild.supervisor.storage.disk import Disk
from jaild.supervisor.storage.images import Images, sweep
from jaild.supervisor.storage.index import Index
from jaild.supervisor.storage.joblog import take_over_logs
from jaild.supervisor.storage.outputs import OutputStore
from jaild.supervisor.storage.state import State
from jaild.supervisor.work.background import Jobs
from jaild.supervisor.work.call import Calls
from jaild.supervisor.work.context import Contexts
from jaild.supervisor.work.lease import Leases
from jaild.supervisor.work.sandboxes import Sandboxes
from jaild.supervisor.work.snapshots import Snapshots
from jaild.supervisor.work.transfer import Transfers


def main() -> None:
    """`jaild serve` checks the flags and makes the accounts, and then executes this in its place."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--embedded", action="store_true")
    for name in ("program", "command", "--config", "--socket", "--state-dir", "--policy", "--cgroups"):
        parser.add_argument(name)
    flags, stamp = parser.parse_args(), "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(level=logging.INFO, format=f"{stamp}%(levelname)s %(message)s")
    refusal = None
    try:
        _start(flags)
    except* JaildError as errors:
        refusal = f"jaild: {first_of(errors)}"  # an exit from this block would be wrapped in a group
    sys.exit(refusal)


def _start(flags: argparse.Namespace) -> None:
    settings = Settings(
        partial(load_config, flags.config, flags.policy, socket=flags.socket, state_dir=flags.state_dir)
    )
    if os.geteuid() != 0:
        raise JaildError("not_allowed", "The supervisor builds jails, which needs root. Run it with sudo.")
    files.write("/proc/self/comm", "jaild")
    os.umask(0o022)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        linux.unshare(linux.CLONE_NEWNS)  # before any thread starts, so that they all share it
        linux.mount("none", "/", "", linux.MS_REC | linux.MS_SLAVE)
        state = State(settings.config.state_dir, patience=10 if flags.embedded else 2)
        sweep(state)
    except OSError as error:
        message = f"The supervisor cannot start ({error}). It needs CAP_SYS_ADMIN and a writable state directory."
        raise JaildError("sandbox_error", message) from None
    trio.run(_serve, flags, settings, state)


async def _serve(flags: argparse.Namespace, settings: Settings, state: State) -> None:
    host = settings.host
    workspace_uids, scratch_uids = uids.halves(*host.uid_range)
    async with AsyncExitStack() as stack:
        signals = stack.enter_context(trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP))
        index = stack.enter_context(closing(Index(state.index, workspace_uids)))
        audit = await stack.enter_async_context(aclosing(Audit(state.audit, host.audit_log)))
        backend = await stack.enter_async_context(_cgroups(flags.cgroups, state.instance, host))
        meter = Meter(backend.directory)
        disk = Disk(state.path, host, lambda: meter.read().unwritten)
        images, writers = await stack.enter_async_context(Images(state, disk)), Writers(disk, host.queue_timeout)
        network = await stack.enter_async_context(open_network(index.main_of, settings, audit))
        launcher = await stack.enter_async_context(aclosing(Launcher()))
        nursery = await stack.enter_async_context(trio.open_nursery())  # ends once every jail is destroyed
        outputs = OutputStore(state, disk, host.output_store, index.main_of)
        take_over_logs(outputs)
        jails = Jails(launcher, backend, meter, network, uids.ScratchUids(scratch_uids, index.has_used), nursery)
        admission = Admission(host)
        templates = Templates(settings, jails, nursery)
        standbys = Standbys(settings, admission, jails, templates, nursery)
        new_session = partial(Session, settings, images, outputs, writers, jails)
        sessions = Sessions(host, index, standbys, new_session, partial(Presence, settings, jails), nursery)
        settings.after_reload.append(sessions.stop_outgrown)
        leases = Leases(admission, standbys, jails)
        snapshots = Snapshots(sessions, index, images, outputs)
        service = Service(
            settings=settings,
            audit=audit,
            index=index,
            disk=disk,
            images=images,
            outputs=outputs,
            jails=jails,
            admission=admission,
            sessions=sessions,
            calls=Calls(leases, Contexts(leases, outputs, nursery), outputs),
            jobs=Jobs(leases, jails, outputs, nursery),
            transfers=Transfers(leases, sessions, index, images),
            snapshots=snapshots,
            sandboxes=Sandboxes(settings, index, sessions, leases, snapshots, audit, nursery),
            membership=Membership(state.host_id, settings, sessions),
            listing=trio.Lock(),
        )
        await contained(delete_discarded, index, images, outputs, index.discarded())  # what a crash interrupted
        await service.sandboxes.recall()
        await jails.assemble(Root.under(settings, settings.config.policy))  # or the first call would wait for it
        gc.freeze()
        log.info(
            "jaild %s is starting on %s, with limits through %s", __version__, settings.config.socket, backend.name
        )
        chores: list[Chore] = [
            partial(every, 1, partial(_review, jails, sessions, standbys, outputs, meter)),
            partial(every, 0.25, partial(service.membership.if_settled, service.sandboxes.expire)),
            partial(every, 0.25, service.membership.review),
            templates.keep,
            images.spare.keep,
            writers.watch,
            writers.settle,
            MemoryGuard(meter, host.memory, jails, standbys).watch,
            partial(every, 0.2, audit.flush),
        ]
        await run_until_stopped(service, chores, signals, flags.embedded)


async def _review(jails: Jails, sessions: Sessions, standbys: Standbys, outputs: OutputStore, meter: Meter) -> None:
    jails.reap()
    sessions.stop_idle()
    standbys.review(meter.read().held)
    await outputs.expire()


def _cgroups(kind: str, instance: str, host: Host) -> AbstractAsyncContextManager[Backend]:
    """Each sweeps what an earlier supervisor of this instance left, and removes everything again at the end.

    Where systemd runs the host it owns the cgroup tree, so "auto" never falls back from it.
    """
    systemd = kind == "systemd" or (kind == "auto" and os.path.isdir("/run/systemd/system"))
    return (open_scopes if systemd else open_cgroupfs)(instance, host)
