"""Makes sandboxes, and changes them."""

import hashlib
from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import replace
from starlette.responses import Response

from jaild.errors import JaildError, quote
from jaild.frontend.e2b import network, templates
from jaild.frontend.e2b.call import Call, answer, done, unsupported
from jaild.frontend.e2b.keys import Keys
from jaild.frontend.e2b.note import Note
from jaild.frontend.e2b.views import Views
from jaild.frontend.http.refusals import HttpError, refusal_for
from jaild.frontend.http.turns import Turns
from jaild.policy.images import Variable
from jaild.protocol.sandboxes import SandboxInfo
from jaild.protocol.shares import Overloaded

_Timeout = Annotated[float, Meta(ge=0)]
_Value = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]


class _Lifetime(Struct, rename="camel"):
    timeout: _Timeout | None = None

    @property
    def seconds(self) -> float:
        return 300 if self.timeout is None else max(self.timeout, 0.001)


class _Sized(_Lifetime):
    cpu_count: int | None = None
    memory_mb: int | None = field(default=None, name="memoryMB")


class _Switch(Struct):
    enabled: bool = False


class _Create(_Sized):
    template: Annotated[str, Meta(min_length=1, max_length=200)] = field(default="base", name="templateID")
    metadata: dict[str, str] | None = None
    env_vars: dict[Variable, _Value] | None = None
    auto_pause: bool = False
    auto_pause_memory: bool = True
    auto_resume: _Switch | None = None
    paused_retention_seconds: int | None = None
    internet: bool | None = field(default=None, name="allow_internet_access")
    traffic: network.Traffic | None = field(default=None, name="network")
    mcp: Any = None
    iam: Any = None
    volume_mounts: Any = None


class _Connect(_Sized):
    memory: bool = True


class _Pause(Struct):
    memory: bool = True


class _Fork(_Lifetime):
    count: Annotated[int, Meta(ge=1, le=20)] = 1


class _Retention(Struct, rename="camel"):
    paused_retention_seconds: int | None = None


class Lifecycle:
    def __init__(self, keys: Keys, views: Views) -> None:
        self._keys, self._views, self._attempts = keys, views, Turns()

    async def create(self, call: Call) -> Response:
        """The sandbox itself records an Idempotency-Key, which therefore lasts as long as it does."""
        asked = call.json(_Create)
        if (key := call.request.headers.get("idempotency-key")) is None:
            return self._grant(await _create(call, asked, None), 201)
        label, content = (hashlib.sha256(each).hexdigest()[:32] for each in (key.encode(), repr(asked).encode()))
        async with self._attempts.turn((call.tenant, call.user, label)):
            for info in await call.client.sandboxes(user=call.user):
                if (attempt := Note.of(info).attempt or "") == label + content:
                    if not info.key:  # another of the user's API keys made it
                        info = await call.client.resume_sandbox(info.name, asked.seconds, user=call.user)
                    return self._grant(info, 201)
                if attempt.startswith(label):
                    message = "This idempotency key made a sandbox with other options. Use a new key."
                    raise HttpError(422, "conflict", message)
            return self._grant(await _create(call, asked, label + content), 201)

    async def connect(self, call: Call) -> Response:
        asked, client = call.json(_Connect), call.client
        await _check_size(call, asked)
        if not asked.memory and (await client.sandbox(call.name, user=call.user)).ends is None:
            await client.pause_sandbox(call.name, user=call.user, keep_processes=False)
        return self._grant(await client.resume_sandbox(call.name, asked.seconds, user=call.user), 200)

    async def kill(self, call: Call) -> Response:
        await call.client.sandbox(call.name, user=call.user)  # or any workspace of the user's could be deleted
        await call.client.delete_workspace(call.name, user=call.user)
        self._keys.forget(call.name)
        return done()

    async def set_timeout(self, call: Call) -> Response:
        seconds = call.json(_Lifetime).seconds
        if (await call.client.sandbox(call.name, user=call.user)).ends is None:
            raise JaildError("conflict", "The sandbox is paused, and so has no time-out. Connect to it first.")
        await call.client.resume_sandbox(call.name, seconds, user=call.user, shorten=True)
        return done()

    async def pause(self, call: Call) -> Response:
        if not await call.client.pause_sandbox(call.name, user=call.user, keep_processes=call.json(_Pause).memory):
            raise JaildError("conflict", "The sandbox is paused already. Connect to it to resume it.")
        return done()

    async def set_retention(self, call: Call) -> Response:
        await call.client.sandbox(call.name, user=call.user)
        _refuse_retention(call.json(_Retention).paused_retention_seconds)
        return done()

    async def set_network(self, call: Call) -> Response:
        asked = call.json(network.Egress)
        allow = await network.hosts_for(call, asked, asked.internet)
        await call.client.narrow_sandbox(call.name, allow, user=call.user)
        return done()

    async def fork(self, call: Call) -> Response:
        """The first copy is the source of the others, so that all are of one instant."""
        asked, source = call.json(_Fork), await call.client.sandbox(call.name, user=call.user)
        note, results = replace(Note.of(source), attempt=None).encode(), list[dict[str, object]]()
        original = source.name
        for _ in range(asked.count):
            try:
                info = await call.client.create_sandbox(
                    asked.seconds,
                    user=call.user,
                    pause_at_end=source.pause_at_end,
                    wake=source.wake,
                    copy_of=original,
                    allow=source.allow,
                    note=note,
                )
            except JaildError as error:
                refusal = refusal_for(_final(error))
                results.append({"error": {"code": refusal.status, "message": refusal.message}})
            else:
                original = info.name if original == source.name else original
                self._keys.learn(info.name, info.key)
                results.append({"sandbox": self._views.access(info)})
        return answer(results, 201)

    def _grant(self, info: SandboxInfo, status: int) -> Response:
        self._keys.learn(info.name, info.key)
        return answer(self._views.access(info), status)


async def _create(call: Call, asked: _Create, attempt: str | None) -> SandboxInfo:
    _refuse_extras(asked)
    await _check_size(call, asked)
    traffic, start = asked.traffic or network.Traffic(), await templates.resolve(call, asked.template)
    note = Note(
        template=start.name,
        metadata=asked.metadata or {},
        env=asked.env_vars or {},
        public=traffic.allow_public_traffic is not False,
        host=traffic.mask_request_host,
        tls_ports=traffic.https_ports,
        attempt=attempt,
    )
    try:
        return await call.client.create_sandbox(
            asked.seconds,
            user=call.user,
            pause_at_end=asked.auto_pause,
            wake=bool(asked.auto_resume and asked.auto_resume.enabled),
            image=start.image,
            snapshot=start.snapshot,
            allow=await network.hosts_for(call, traffic, asked.internet),
            note=note.encode(),
        )
    except JaildError as error:
        if error.code == "not_found" and start.image:
            message = f"The template {quote(start.name)} is not `base` or a snapshot of yours. {error.message}"
            raise JaildError("not_found", message) from None
        raise _final(error) from None


def _final(error: JaildError) -> JaildError:
    """At a limit, an SDK would otherwise try for half a minute before it showed the reason."""
    if error.code == "busy" and not isinstance(error, Overloaded):
        return HttpError(429, "busy", error.message, {"Should-Retry": "false"})
    return error


def _refuse_extras(asked: _Create) -> None:
    _refuse_retention(asked.paused_retention_seconds)
    if asked.volume_mounts:
        raise unsupported("volumes", "Use a snapshot, or a folder from the policy's [mounts]")
    if asked.mcp is not None:
        raise unsupported("E2B's MCP gateway", "Start the MCP server as a command in the sandbox")
    if asked.iam:
        raise unsupported("workload identity", "Ask the operator to add a credential to the policy's [secrets]")
    if asked.auto_pause and not asked.auto_pause_memory:
        raise unsupported("dropping a sandbox's processes at its time-out", "Leave the mode out, or pause it yourself")
    if asked.traffic and asked.traffic.expose_localhost_ports is False:
        raise unsupported("hiding localhost's ports from previews", "Set allow_public_traffic to false instead")


def _refuse_retention(seconds: int | None) -> None:
    if seconds is not None:
        raise unsupported("deleting a paused sandbox after a time", "Leave the retention out, and kill it yourself")


async def _check_size(call: Call, asked: _Sized) -> None:
    """Every sandbox has the policy's size, which serves a request for less."""
    if asked.cpu_count or asked.memory_mb:
        limits = (await call.client.session(user=call.user, start=False)).limits
        cpus, mebibytes = limits["cpus"], int(limits["memory"]) >> 20
        if (asked.cpu_count or 0) > cpus or (asked.memory_mb or 0) > mebibytes:
            cure = "Ask for no more, or ask the operator to raise [limits] cpus and memory."
            raise JaildError(
                "invalid_argument", f"The policy gives a sandbox {cpus:g} CPUs and {mebibytes} MiB. {cure}"
            )
