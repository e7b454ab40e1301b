"""Answers a well-formed tools/call on stdio without the library, whose layers cost more CPU than the call itself.

It takes over only after a handshake. Every other message, and a call of any other shape, is still the library's.
"""

import json
from collections.abc import Awaitable, Callable
from functools import partial

import mcp_types as types
import msgspec
import trio
from mcp.shared.dispatcher import coerce_request_id

from jaild.frontend.mcp.calls import Progress
from jaild.frontend.mcp.tool import Json
from jaild.frontend.mcp.toolbox import UnknownTool

Answer = Callable[[str, Json, Progress | None], Awaitable[Json | UnknownTool]]
RequestId = int | str


class _Meta(msgspec.Struct, rename="camel"):
    progress_token: int | str | None = None
    later_era: None = msgspec.field(default=None, name=types.PROTOCOL_VERSION_META_KEY)  # any value fails to decode


class _Parameters(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    arguments: Json | None = None
    meta: _Meta | None = msgspec.field(default=None, name="_meta")


class _Call(msgspec.Struct, forbid_unknown_fields=True):
    jsonrpc: str
    id: RequestId
    method: str
    params: _Parameters


class Shortcut:
    def __init__(self, answer: Answer, write: Callable[[bytes], Awaitable[None]], nursery: trio.Nursery) -> None:
        self._answer, self._write, self._nursery = answer, write, nursery
        self._running: dict[RequestId, trio.CancelScope] = {}

    def takes(self, request: Json) -> bool:
        """`request` has a valid id."""
        try:
            call = msgspec.convert(request, _Call)
        except (ValueError, RecursionError):
            return False
        if (call.jsonrpc, call.method) != ("2.0", "tools/call"):
            return False
        self._running[coerce_request_id(call.id)] = scope = trio.CancelScope()
        self._nursery.start_soon(self._serve, call, scope)
        return True

    def cancel(self, request_id: RequestId) -> None:
        if scope := self._running.get(coerce_request_id(request_id)):
            scope.cancel()

    async def _serve(self, call: _Call, scope: trio.CancelScope) -> None:
        token = call.params.meta.progress_token if call.params.meta else None
        progress = None if token is None else partial(self._report, token)
        reply: Json = {"error": {"code": types.CONNECTION_CLOSED, "message": "Connection closed"}}
        try:
            with scope:
                result = await self._answer(call.params.name, call.params.arguments or {}, progress)
                if isinstance(result, UnknownTool):
                    data = {"code": result.code}
                    reply = {"error": {"code": types.INVALID_PARAMS, "message": result.message, "data": data}}
                else:
                    reply = {"result": result}
        finally:
            if self._running.get(key := coerce_request_id(call.id)) is scope:  # an id may have been used twice
                del self._running[key]
            if not scope.cancel_called:  # a cancelled request gets no answer
                await self._write(msgspec.json.encode({"jsonrpc": "2.0", "id": call.id, **reply}))

    async def _report(self, token: int | str, seconds: int, message: str) -> None:
        said = {"progressToken": token, "progress": seconds, "message": message}
        await self._write(json.dumps({"jsonrpc": "2.0", "method": "notifications/progress", "params": said}).encode())
