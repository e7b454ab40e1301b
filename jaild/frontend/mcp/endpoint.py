"""/mcp: the library's streamable HTTP transport, in both protocol eras."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import msgspec
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.responses import JSONResponse, Response
from starlette.types import Message

from jaild.errors import JaildError
from jaild.frontend.http.api import Api, Commons
from jaild.frontend.http.exchange import Exchange
from jaild.frontend.http.refusals import Refusal, require_method
from jaild.frontend.http.turns import Turns
from jaild.frontend.mcp import sessions
from jaild.frontend.mcp.server import Context, build_server
from jaild.frontend.mcp.stdio import MAX_MESSAGE
from jaild.frontend.mcp.toolbox import Caller, Toolbox
from jaild.protocol.identity import DEFAULT_USER


@asynccontextmanager
async def open_mcp(toolbox: Toolbox, commons: Commons) -> AsyncIterator[Api]:
    endpoint = _Endpoint(toolbox, commons)
    async with endpoint.running():
        yield Api("MCP", "/mcp", {"/mcp/?": endpoint.serve}, _as_json_rpc)


def _as_json_rpc(refusal: Refusal) -> Response:
    code = -32603 if refusal.status >= 500 else -32600
    error = {"code": code, "message": refusal.message, "data": {"code": refusal.code}}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, refusal.status, refusal.headers)


class _Arguments(msgspec.Struct):
    user_id: str | None = None


class _Parameters(msgspec.Struct, rename="camel"):
    request_id: sessions.RequestId | None = None
    arguments: _Arguments | None = None


class _Outline(msgspec.Struct):
    """As much of a message as sessions and turns need. Judging it is left to the library."""

    id: sessions.RequestId | None = None
    method: str = ""
    params: _Parameters | None = None

    @property
    def user(self) -> str | None:
        return self.params.arguments.user_id if self.params and self.params.arguments else None


class _Endpoint:
    def __init__(self, toolbox: Toolbox, commons: Commons) -> None:
        self._commons = commons
        self._sessions, self._turns = sessions.Sessions(), Turns()
        server = build_server(toolbox, _take_over, commons.drain)
        # No tool mirrors an argument in a header. Unless told so, the library lists the tools before every call.
        server.get_tool_input_schema = lambda _: None
        self._manager = StreamableHTTPSessionManager(
            server,
            stateless=True,
            # The HTTP service has checked Host and Origin, for links as well.
            security_settings=TransportSecuritySettings(enable_dns_rebinding_protection=False),
            max_request_body_size=MAX_MESSAGE,
        )

    def running(self) -> AbstractAsyncContextManager[None]:
        return self._manager.run()

    async def serve(self, exchange: Exchange) -> None:
        commons, request = self._commons, exchange.request
        visitor = await commons.gate.admit(request)
        request.state.issue_link = functools.partial(commons.links.issue, request, visitor)
        request.state.caller = Caller(visitor.client(commons.client), visitor.pinned, request, visitor.tenant)
        has_sessions = request.headers.get("mcp-protocol-version") in (None, *HANDSHAKE_PROTOCOL_VERSIONS)
        label = request.headers.get(sessions.HEADER) if has_sessions else None
        if request.method == "DELETE" and label is not None:
            self._sessions.end(self._sessions.find(visitor, label))
            await exchange.respond(Response(status_code=204))
            return
        require_method(request.method, "POST")
        # Under an any-user token, only the body says whose share this is.
        with commons.requests.hold(visitor.who, 1), commons.memory.hold(visitor.who) as take_memory:
            body = await _read(exchange, take_memory)
        message = _outline(body)
        who = (visitor.tenant, visitor.pinned or message.user or DEFAULT_USER)
        dispatch = functools.partial(self._dispatch, exchange, body, who)
        if has_sessions and message.method == "initialize":
            exchange.extra_headers.append((sessions.HEADER.encode(), sessions.new_label().encode()))
            await dispatch()
        elif label is None:
            await dispatch()
        else:
            await self._in_session(exchange, message, self._sessions.find(visitor, label), dispatch)

    async def _in_session(
        self, exchange: Exchange, message: _Outline, session: sessions.Session, dispatch: Callable[[], Awaitable[None]]
    ) -> None:
        if message.method == "notifications/cancelled" and message.params and message.params.request_id is not None:
            self._sessions.cancel(session, message.params.request_id)
        with self._sessions.cancellable(session, message.id) as scope:
            await dispatch()
        if scope.cancelled_caught:  # a cancelled request gets no answer: its event stream just ends
            if exchange.status is None:
                await exchange.respond(Response(media_type="text/event-stream"))
            elif not exchange.answered:
                await exchange.send({"type": "http.response.body"})

    async def _dispatch(self, exchange: Exchange, body: bytes, who: tuple[str | None, str]) -> None:
        """The user's turn ends when a tool takes over, or the answer begins."""
        pending: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return pending.pop() if pending else await exchange.receive()

        async def send(message: Message) -> None:
            if message["type"] == "http.response.body":
                end_turn()
            await exchange.send(message)

        with self._commons.requests.hold(who, 1), self._commons.memory.hold(who, _counted(len(body))):
            async with self._turns.turn(who) as end_turn:
                exchange.request.state.end_turn = end_turn
                await self._manager.handle_request(exchange.request.scope, receive, send)


def _outline(body: bytes) -> _Outline:
    try:
        return msgspec.json.decode(body, type=_Outline)
    except (ValueError, RecursionError):
        return _Outline()


def _take_over(context: Context) -> Caller:
    assert context.request is not None
    context.request.state.end_turn()
    caller: Caller = context.request.state.caller
    return caller


async def _read(exchange: Exchange, take_memory: Callable[[int], None]) -> bytes:
    body = bytearray()
    _check_size(exchange.declared_size)
    async for piece in exchange.body():
        _check_size(len(body) + len(piece))
        take_memory(_counted(len(body) + len(piece)) - _counted(len(body)))
        body += piece
    return bytes(body)


def _counted(size: int) -> int:
    """The number of requests bounds the small ones, which therefore pass however many large ones are held."""
    return max(0, size - (16 << 10))


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE:
        cure = "Send large content in pieces with write_file's append, or through file_link."
        raise JaildError("too_large", f"The request is over the limit of {MAX_MESSAGE >> 20} MiB. {cure}")
