"""The service process.Process: commands and terminals."""

import signal
from contextlib import aclosing
from typing import Annotated, Literal

import msgspec

from jaild.errors import JaildError
from jaild.frontend.e2b.inside import connect
from jaild.frontend.e2b.inside.agent import Agent
from jaild.frontend.e2b.inside.connect import Events, Request
from jaild.frontend.e2b.inside.door import Door, Visit, environment
from jaild.frontend.e2b.inside.replies import gathered
from jaild.frontend.http.api import Handler
from jaild.guest.runners.agent import messages
from jaild.guest.runners.agent.messages import Done, Ended, Output
from jaild.protocol.sandboxes import SandboxInfo

MAX_INPUT = 16 << 20  # one message, in which bytes take a third more
_KEEPALIVE: object = {"event": {"keepalive": {}}}
_Number = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]


class Config(Request):
    cmd: str = ""
    args: list[str] = []
    envs: dict[str, str] = {}
    cwd: str | None = None


class Size(Request):
    cols: _Number = 0
    rows: _Number = 0


class Pty(Request):
    size: Size = msgspec.field(default_factory=Size)


class Start(Request):
    process: Config
    pty: Pty | None = None
    tag: str | None = None
    stdin: bool = True  # as for SDKs from before the flag


class Selector(Request):
    pid: _Number = 0
    tag: str | None = None


class About(Request):
    process: Selector

    @property
    def command(self) -> messages.Selector:
        return self.process.pid if self.process.tag is None else self.process.tag


class Update(About):
    pty: Pty


class SendSignal(About):
    signal: Literal["SIGNAL_SIGKILL", "SIGNAL_SIGTERM", 9, 15]


class Input(Request):
    stdin: bytes = b""
    pty: bytes = b""


class SendInput(About):
    input: Input


class InputData(Request):
    input: Input


class InputEvent(Request):
    """With neither, it is a keepalive."""

    start: About | None = None
    data: InputData | None = None


def methods(door: Door) -> dict[str, Handler]:
    return {
        "Start": connect.streaming(door, _start),
        "Connect": connect.streaming(door, _attach),
        "StreamInput": connect.streaming(door, _stream_input),
        "List": connect.unary(door, Request, _list),
        "SendInput": connect.unary(door, SendInput, _send_input, MAX_INPUT),
        "CloseStdin": connect.unary(door, About, _close_input),
        "SendSignal": connect.unary(door, SendSignal, _signal),
        "Update": connect.unary(door, Update, _resize),
    }


async def _start(visit: Visit, events: Events) -> None:
    request = await connect.only_message(visit, Start)
    config, size = request.process, request.pty and request.pty.size
    argv = [config.cmd, *config.args]
    text = argv[-1] if argv[-2:-1] == ["-c"] else "\0".join(argv)
    async with visit.enter("terminal" if size else "command", text) as (info, agent):
        order = messages.Start(
            messages.Program(argv, config.envs, config.cwd, request.tag),
            environment(info),
            terminal=(size.rows or 24, size.cols or 80) if size else None,
            stdin=request.stdin,
            sudo=connect.as_root(visit.exchange) and info.writable,
            seconds=connect.timeout_of(visit.exchange),
        )
        await _relay(info, agent, order, events)


async def _attach(visit: Visit, events: Events) -> None:
    request = await connect.only_message(visit, About)
    async with visit.enter("control") as (info, agent):
        await _relay(info, agent, messages.Attach(request.command), events)


async def _relay(info: SandboxInfo, agent: Agent, order: messages.Message, events: Events) -> None:
    events.post({"event": {"start": {"pid": (await agent.ask(order, messages.Started)).pid}}})
    while isinstance(answer := await events.next_from(agent, _KEEPALIVE, Output, Ended), Output):
        events.post({"event": {"data": {answer.stream: answer.data}}})
    assert isinstance(answer, Ended)
    if answer.cause == "timeout":
        raise connect.timed_out()
    status = error = ending(answer.code)
    if answer.code == -signal.SIGKILL and answer.cause == "itself":
        error += f". {memory_hint(info)}"
    end = {"exitCode": max(answer.code, -1), "exited": answer.code >= 0, "status": status}
    events.post({"event": {"end": end | ({"error": error} if answer.code else {})}})


def ending(code: int) -> str:
    return f"exit status {code}" if code >= 0 else f"signal: {(signal.strsignal(-code) or str(-code)).lower()}"


def memory_hint(info: SandboxInfo) -> str:
    return f"Unless a program sent that, the sandbox reached its {info.memory >> 20} MiB memory limit: use less at once"


async def _list(visit: Visit, _: Request) -> object:
    def shown(running: messages.Running) -> object:
        program = running.program
        config = Config(program.argv[0], program.argv[1:], program.env, program.directory)
        return {"pid": running.pid, "tag": program.tag, "config": config}

    async with visit.enter("control") as (_info, agent):
        await agent.send(messages.ListCommands())
        return {"processes": await gathered(visit, agent.series(messages.Running), shown)}


async def _send_input(visit: Visit, request: SendInput) -> object:
    async with visit.enter("control") as (_, agent):
        await agent.send(messages.Feed(request.command))
        await agent.send_data(request.input.stdin or request.input.pty)
        await agent.ask(Done(), Done)
    return {}


async def _stream_input(visit: Visit, events: Events) -> None:
    feeding = False
    async with (
        visit.enter("control") as (_, agent),
        aclosing(connect.each_message(visit, InputEvent, MAX_INPUT)) as stream,
    ):
        async for event in stream:
            if event.start:
                if feeding:
                    await agent.ask(Done(), Done)
                await agent.send(messages.Feed(event.start.command))
                feeding = True
            elif event.data and not feeding:
                raise JaildError("invalid_argument", "Input came before its process was named. Send `start` first.")
            elif event.data:
                await agent.send_data(event.data.input.stdin or event.data.input.pty)
        if feeding:
            await agent.ask(Done(), Done)
    events.post({})


async def _close_input(visit: Visit, request: About) -> object:
    return await _order(visit, messages.CloseInput(request.command))


async def _signal(visit: Visit, request: SendSignal) -> object:
    return await _order(visit, messages.Signal(request.command, 9 if request.signal in (9, "SIGNAL_SIGKILL") else 15))


async def _resize(visit: Visit, request: Update) -> object:
    return await _order(visit, messages.Resize(request.command, request.pty.size.rows, request.pty.size.cols))


async def _order(visit: Visit, order: messages.Message) -> object:
    await visit.ask("control", order, Done)
    return {}
