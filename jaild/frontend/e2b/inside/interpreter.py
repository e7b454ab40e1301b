"""The code interpreter: /execute and /contexts."""

import math
import signal

import msgspec
import trio
from starlette.responses import Response

from jaild.errors import JaildError
from jaild.frontend.e2b.inside.agent import Agent, Lost
from jaild.frontend.e2b.inside.commands import ending, memory_hint
from jaild.frontend.e2b.inside.connect import keepalive_seconds
from jaild.frontend.e2b.inside.door import Door, decode, environment
from jaild.frontend.e2b.inside.replies import Stream, as_json, gathered
from jaild.frontend.e2b.inside.transcript import Error, Transcript
from jaild.frontend.http.exchange import Exchange
from jaild.frontend.http.refusals import require_method
from jaild.guest.runners.agent import messages
from jaild.guest.runners.agent.messages import MAX_CODE, PIECE, Began, Context, Done, Finished, Output
from jaild.protocol.sandboxes import SandboxInfo

_ALIASES = {"": "python", "py": "python", "js": "javascript", "node": "javascript", "ts": "typescript"}
_GATHERING_SECONDS = 0.1


class Execute(msgspec.Struct):
    code: str
    context_id: str | None = None
    language: str | None = None
    env_vars: dict[str, str] | None = None


class NewContext(msgspec.Struct):
    language: str | None = None
    cwd: str | None = None


async def execute(door: Door, exchange: Exchange) -> None:
    require_method(exchange.request.method, "POST")
    async with door.visit(exchange) as visit:
        request = decode(await visit.body(MAX_CODE), Execute)
        if request.context_id and request.language:
            raise JaildError("invalid_argument", "A context has its language already. Name only one of the two.")
        # Python's older SDKs time a cell out only by its silence. Node, though, cuts a response after 300 s of that.
        from_python = "python" in exchange.request.headers.get("user-agent", "").lower()
        silence = math.inf if from_python else keepalive_seconds(exchange)
        async with visit.enter("code", request.code) as (info, agent):
            where, variables = (request.context_id or None, _language(request.language)), request.env_vars or {}
            order = messages.Execute(request.code, *where, variables, info.name, environment(info))
            await agent.ask(order, Context)
            stream = Stream(exchange, "application/x-ndjson")
            transcript = Transcript(stream.post, visit.take_memory)
            try:
                with visit.drain.admitted():
                    finished = await _follow(agent, transcript, stream, silence)
                error = _failure(finished, transcript.failed, info)
            except Lost:  # an SDK learns that a sandbox has ended from a response that is cut short
                raise
            except JaildError as refusal:
                error = Error("SandboxError", refusal.message, refusal.message)
            transcript.end()
            if error:
                transcript.tell(error)
            transcript.tell({"type": "end_of_execution"})
            await stream.flush(last=True)


async def _follow(agent: Agent, transcript: Transcript, stream: Stream, silence: float) -> Finished:
    due, keepalive = math.inf, trio.current_time() + silence
    while True:
        if not agent.has_more():
            await stream.flush()
        with trio.move_on_at(min(due, keepalive)):
            match await agent.receive(Began, Output, Finished):
                case Finished() as finished:
                    return finished
                case Began(count):
                    transcript.tell({"type": "number_of_executions", "execution_count": count})
                case Output() as output:
                    transcript.add(output)
        if trio.current_time() >= keepalive:
            stream.post(b'{"type":"keepalive"}\n')
            keepalive = trio.current_time() + silence
        if transcript.waiting >= PIECE or trio.current_time() >= due:
            transcript.tell_text("lines")
            due = math.inf
        if transcript.waiting:
            due = min(due, trio.current_time() + _GATHERING_SECONDS)


def _failure(finished: Finished, told: bool, info: SandboxInfo) -> Error | None:
    """`told`: the interpreter has reported an error itself."""
    if finished.interpreter == "stopped":
        name, value = "ContextRestarting", "The context was restarted or removed before the code ended. Run it again."
    elif finished.interpreter == "ended":
        hint = f" {memory_hint(info)}." * (finished.code == -signal.SIGKILL)
        name, value = "ContextEnded", f"The interpreter ended ({ending(finished.code)}), and its state is lost.{hint}"
    elif finished.code and not told:
        return Error("ExitStatus", str(finished.code), f"The code ended with {ending(finished.code)}.")
    else:
        return None
    return Error(name, value, value)


async def contexts(door: Door, exchange: Exchange) -> None:
    require_method(exchange.request.method, "GET", "POST")
    async with door.visit(exchange, by_traffic_token=True) as visit:
        body = await visit.body(PIECE)
        async with visit.enter("control") as (info, agent):
            if exchange.request.method == "GET":
                await agent.send(messages.ListContexts())
                answer: object = await gathered(visit, agent.series(Context), _shown)
            else:
                request = decode(body, NewContext)
                order = messages.MakeContext(_language(request.language), request.cwd, environment(info))
                answer = _shown(await agent.ask(order, Context))
        await exchange.respond(as_json(answer))


async def change_context(door: Door, exchange: Exchange) -> None:
    name, *restart = exchange.request.scope["path"].split("/")[2:]
    require_method(exchange.request.method, "POST" if restart else "DELETE")
    async with door.visit(exchange, by_traffic_token=True) as visit:
        await visit.body(PIECE)
        await visit.ask("control", (messages.RestartContext if restart else messages.RemoveContext)(name), Done)
        await exchange.respond(Response(status_code=204))


def _language(name: str | None) -> str:
    name = (name or "").strip().lower()
    return _ALIASES.get(name, name)


def _shown(context: Context) -> object:
    return {"id": context.id, "language": context.language, "cwd": context.directory}
