"""Sandboxes. One is killed by deleting its workspace."""

import time
from contextlib import suppress

import msgspec

from jaild.errors import JaildError, quote
from jaild.policy.model import Policy
from jaild.policy.network import Rule
from jaild.protocol import sandboxes as op
from jaild.protocol.orders import AGENT_PORT
from jaild.protocol.sandboxes import SandboxInfo, Terms
from jaild.supervisor.api.call import Call
from jaild.supervisor.api.handlers import ports
from jaild.supervisor.storage.images import explained
from jaild.supervisor.storage.index import Sandbox, Snapshot
from jaild.supervisor.work.sandboxes import new_key


async def create(call: Call, operation: op.CreateSandbox) -> SandboxInfo:
    service, who = call.service, call.caller.who(operation)
    policy = service.settings.config.policy_for(*who)
    with call.trail.audited("sandbox_create", who) as entry, explained("new sandbox"):
        _check_lifetime(operation.seconds, policy)
        _check_hosts(operation.allow, policy)
        if sum(each is not None for each in (operation.image, operation.snapshot, operation.copy_of)) > 1:
            raise JaildError("invalid_argument", "A sandbox starts from one image, snapshot or sandbox. Name only one.")
        source: Snapshot | str | None = None
        if operation.image is not None:
            service.settings.store.require(operation.image)
        elif operation.snapshot is not None:
            source = service.index.require_snapshot(who, operation.snapshot)
        elif operation.copy_of is not None:
            source = service.sandboxes.require(who, operation.copy_of).name
        terms = Terms(
            key=new_key(),
            account=call.caller.account,
            tokens=(token,) if (token := call.caller.token_id) else (),
            seconds=operation.seconds,
            ends=time.time() + operation.seconds,
            pause_at_end=operation.pause_at_end,
            wake=operation.wake,
            allow=operation.allow,
            note=operation.note,
        )
        entry["workspace"] = name = await service.sandboxes.create(who, terms, source, operation.image)
        return _describe(call, service.sandboxes.require(who, name))


def _check_lifetime(seconds: float, policy: Policy) -> None:
    if seconds > (most := policy.limits.job_timeout):
        cure = "Ask for less, and extend it before it ends"
        raise JaildError("invalid_argument", f"A sandbox's time-out is at most {most:g} s (job_timeout). {cure}.")


def _check_hosts(allow: tuple[str, ...] | None, policy: Policy) -> None:
    rules = policy.network.rules()
    for entry in allow or ():
        try:
            wanted = Rule.parse(entry)
        except ValueError as error:
            raise JaildError("invalid_argument", f"{error}.") from None
        if not any(rule.includes(wanted) for rule in rules):
            cure = "Leave it out, or ask the operator to add it to [network] allow"
            raise JaildError("not_allowed", f"The policy does not allow {quote(entry)}, so a sandbox cannot. {cure}.")


async def list_own(call: Call, operation: op.ListSandboxes) -> list[SandboxInfo]:
    service, who = call.service, call.caller.who(operation)
    if operation.name is None:
        return [_describe(call, each) for each in service.index.sandboxes_of(who)]
    info = _describe(call, service.sandboxes.require(who, operation.name))
    session = service.sessions.find(who, info.name)
    with suppress(OSError):  # it is ending
        if (jail := service.sandboxes.jail_of(info.name)) and session and session.volume:
            info.cpu_ms, info.memory_used = jail.group.counters().cpu_ns / 1e6, jail.group.load()[0]
            info.disk_used = session.volume.used()
    return [info]


async def resume(call: Call, operation: op.ResumeSandbox) -> SandboxInfo:
    service, caller, who, name = call.service, call.caller, call.caller.who(operation), operation.name
    with call.trail.audited("sandbox_resume", who, workspace=name[:64], seconds=operation.seconds):
        service.sandboxes.require(who, name)
        _check_lifetime(operation.seconds, service.settings.config.policy_for(*who))
        await service.sandboxes.resume(who, name, operation.seconds, operation.shorten, caller.account, caller.token_id)
        return _describe(call, service.sandboxes.require(who, name))


async def pause(call: Call, operation: op.PauseSandbox) -> bool:
    who = call.caller.who(operation)
    with call.trail.audited("sandbox_pause", who, workspace=operation.name[:64]), explained("pause"):
        return await call.service.sandboxes.pause(who, operation.name, operation.keep_processes)


async def narrow(call: Call, operation: op.NarrowSandbox) -> None:
    who = call.caller.who(operation)
    with call.trail.audited("sandbox_narrow", who, workspace=operation.name[:64]):
        call.service.sandboxes.require(who, operation.name)
        _check_hosts(operation.allow, call.service.settings.config.policy_for(*who))
        await call.service.sandboxes.narrow(who, operation.name, operation.allow)


async def list_keys(call: Call, operation: op.ListSandboxKeys) -> dict[str, str]:
    async with call.service.listing:
        return await call.service.index.sandbox_keys(call.caller.account)


async def find(call: Call, operation: op.FindSandbox) -> SandboxInfo:
    return _describe(call, _opened(call))


async def connect(call: Call, operation: op.ConnectSandbox) -> None:
    sandbox, port = _opened(call), operation.port or AGENT_PORT
    details = {"workspace": sandbox.name, "port": port, "purpose": operation.purpose, "sha256": operation.sha256}
    with call.trail.audited("sandbox_connect", sandbox.who, **details):
        sandbox, jail = await call.service.sandboxes.running(sandbox)
        info = _describe(call, sandbox)
        if not (found := await ports.dial([jail], port)):
            raise JaildError("unavailable", f"Nothing listens on port {port} in the sandbox. Start a server there.")
    await ports.hand_over(call, found[1], msgspec.msgpack.encode(info))


def _opened(call: Call) -> Sandbox:
    assert call.caller.sandbox
    return call.caller.sandbox


def _describe(call: Call, sandbox: Sandbox) -> SandboxInfo:
    service = call.service
    terms, jail = sandbox.terms, service.sandboxes.jail_of(sandbox.name)
    policy, session = service.settings.config.policy_for(*sandbox.who), service.sessions.find(sandbox.who, sandbox.name)
    return SandboxInfo(
        name=sandbox.name,
        tenant=sandbox.who.tenant,
        user=sandbox.who.user,
        key=terms.key if call.caller.token_id in (None, *terms.tokens) else "",
        note=terms.note,
        created=sandbox.created,
        ends=terms.ends,
        pause_at_end=terms.pause_at_end,
        wake=terms.wake,
        allow=terms.allow,
        boot=jail.name if jail else None,
        writable=bool(session.system and session.system.writable) if session and jail else policy.system.writable,
        cpus=policy.limits.cpus,
        memory=int(policy.limits.memory),
        disk_quota=session.volume.quota if session and session.volume else int(policy.limits.workspace),
    )
