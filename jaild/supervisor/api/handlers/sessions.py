"""Sessions and their jails: describing them, and stopping them."""

import time
from contextlib import nullcontext, suppress

import msgspec
import trio

from jaild.errors import JaildError, quote
from jaild.protocol.identity import MAIN, Who, home_of
from jaild.protocol.operations import GetSession, Kill, ListJails, StopSession
from jaild.protocol.results import JailInfo, NamedWorkspace, SessionInfo, Stopped
from jaild.supervisor.api.call import Call
from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.jails.jail import Jail, Kind
from jaild.supervisor.sessions.registry import Sessions
from jaild.supervisor.storage.images import explained
from jaild.supervisor.work.job import Job, jobs_of


async def describe(call: Call, operation: GetSession) -> SessionInfo:
    who, name = call.caller.who(operation), operation.workspace
    sessions, index = call.service.sessions, call.service.index
    images = await in_thread(call.service.settings.store.names)
    index.require_known(who, name)
    if operation.start:
        with (started := await sessions.get(who, name)).held():
            await started.mount()
    session = started if operation.start else sessions.find(who, name)
    volume, policy = session.volume if session else None, call.service.settings.config.policy_for(*who)
    limits = {key: value + 0 for key, value in msgspec.structs.asdict(policy.limits).items()}  # + 0: Size to int
    quota = volume.quota if volume else int(policy.limits.workspace)
    workspaces = [NamedWorkspace(each.name, each.created) for each in index.workspaces_of(who)]
    return SessionInfo(
        id=session.id if session else "",
        workspace=session.account.home if session else home_of(who.user),
        workspace_name=name or MAIN,
        created=session.created if session else 0,
        limits=limits | {"workspace": quota},
        disk_used=volume.used() if volume else 0,
        disk_free=volume.free() if volume else 0,
        disk_quota=quota,
        allowed_hosts=policy.network.allow,
        image=session.system.base.name if session and session.system else policy.system.image,
        images=images,
        writable_system=policy.system.writable,
        debuggers=policy.system.debuggers,
        templates=policy.system.templates,
        mounts=tuple(policy.mounts),
        secrets={variable: secret.hosts for variable, secret in policy.secrets.items()},
        jobs=[job.info() for job in jobs_of(session) if job.ready] if session else [],
        snapshots=[each.info() for each in index.snapshots_of(who)],
        workspaces=workspaces or [NamedWorkspace(MAIN, 0)],
    )


async def stop(call: Call, operation: StopSession) -> Stopped:
    who, name, sessions = call.caller.who(operation), operation.workspace, call.service.sessions
    call.service.index.require_known(who, name)
    session = sessions.find(who, name) or (sessions.stateless.get(who) if name in (None, MAIN) else None)
    if operation.session_id is not None:  # the id alone finds any session of the caller's that the rest allows
        for place, each in sessions.live.items():
            mine = call.caller.sees(place.who) and (operation.user is None or place.who == who)
            if mine and each.id == operation.session_id and name in (None, place.name):
                session, (who, name) = each, place
    if session and operation.session_id not in (None, session.id):
        named = quote(operation.session_id or "", 40)
        raise JaildError("not_found", f"{named} is not this user's session. Leave session_id out.")
    with call.trail.audited("session_stop", who) if session else nullcontext():
        await sessions.stop(who, name)
    if operation.reset_system:
        with call.trail.audited("system_reset", who), explained("reset"):
            await _reset_system(sessions, who, name)
    return Stopped(session is not None, session.id if session else None)


async def _reset_system(sessions: Sessions, who: Who, name: str | None) -> None:
    with trio.CancelScope(shield=True):
        with (session := await sessions.get(who, name)).held():
            if not await session.reset.begin():
                return
        await sessions.stop(who, name)
    with (session := await sessions.get(who, name)).held():
        await session.reset.finish()


async def list_jails(call: Call, operation: ListJails) -> list[JailInfo]:
    found, by_uid = [], {session.workspace.uid: session for session in call.service.sessions.live.values()}
    for jail in call.service.jails.live():
        if call.caller.sees(jail.who):
            with suppress(OSError):  # it is ending
                memory, tasks = jail.group.load()
                job = (session := by_uid.get(jail.uid)) and session.residents.get(jail.label)
                info = JailInfo(
                    id=_public_id(jail),
                    tenant=jail.who.tenant,
                    user=jail.who.user,
                    workspace=session.place.name if session else None,
                    kind=jail.kind,
                    label=(job.context or job.command) if isinstance(job, Job) else jail.label,
                    pid=jail.pid,
                    age_seconds=round(time.monotonic() - jail.since, 1),
                    cpu_ms=round(jail.group.counters().cpu_ns / 1e6, 1),
                    memory_bytes=memory,
                    tasks=tasks,
                )
                found.append(info)
    return found


async def kill(call: Call, operation: Kill) -> None:
    for jail in call.service.jails.all.values():
        if operation.id in (jail.name, _public_id(jail)) and call.caller.sees(jail.who):
            with call.trail.audited("kill", jail.who, id=operation.id):
                if jail.kind.at_work:
                    jail.end("cancelled", "was stopped by the operator, with `jaild kill`.")
                    await jail.gone.wait()
                else:
                    jail.kill()  # its owner finds it dead, and builds another
            return
    raise JaildError("not_found", f"No jail has the id {quote(operation.id, 40)}. `jaild ps` lists them.")


def _public_id(jail: Jail) -> str:
    return jail.label if jail.kind in (Kind.JOB, Kind.CONTEXT) else jail.name
