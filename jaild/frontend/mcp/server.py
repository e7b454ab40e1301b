"""The MCP server: the toolbox behind the library's low-level interface."""

import base64
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import mcp_types as types
import msgspec
import trio
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError

from jaild import __version__
from jaild.errors import JaildError
from jaild.frontend.drain import SECONDS, Drain
from jaild.frontend.mcp.tool import Outcome
from jaild.frontend.mcp.toolbox import Caller, Toolbox, UnknownTool

Context = ServerRequestContext[Any, Any]

INSTRUCTIONS = (
    "Runs code in isolated Linux sandboxes. Each call starts fresh, but files in your workspace persist. "
    "A result's notes say what went wrong and what to do next."
)
_PROGRESS_SECONDS = 1
log = logging.getLogger("jaild")


def build_server(toolbox: Toolbox, identify: Callable[[Context], Caller], drain: Drain) -> Server[Any]:
    async def list_tools(context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        listed = toolbox.describe(pinned=identify(context).pinned is not None)
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in listed])

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        async def call() -> types.CallToolResult:
            arguments = params.arguments or {}
            only_waits = "read_job" in (params.name, arguments.get("tool"))
            try:
                with drain.admitted(0 if only_waits else SECONDS):
                    return _result(await toolbox.call(identify(context), params.name, arguments))
            except UnknownTool as error:
                raise MCPError(types.INVALID_PARAMS, error.message, {"code": error.code}) from None
            except JaildError as error:
                return _refusal(error)
            except Exception:
                log.exception("%r failed", params.name[:60])
                return _refusal(
                    JaildError("sandbox_error", "jaild's front end failed. Try again, or tell the operator.")
                )

        wants_progress = context.meta is not None and context.meta.get("progress_token") is not None
        return await (_with_progress(context, call) if wants_progress else call())

    instructions = f"{INSTRUCTIONS} {toolbox.mirror.instructions}" if toolbox.mirror else INSTRUCTIONS
    server = Server(
        "jaild", version=__version__, instructions=instructions, on_list_tools=list_tools, on_call_tool=call_tool
    )
    server.middleware.clear()  # it only makes tracing spans, which nothing here exports
    return server


async def _with_progress(context: Context, call: Callable[[], Awaitable[types.CallToolResult]]) -> types.CallToolResult:
    """Many clients give up on a silent call after a minute."""

    async def tick() -> None:
        seconds = 0
        while True:
            await trio.sleep(_PROGRESS_SECONDS)
            seconds += _PROGRESS_SECONDS
            await context.session.report_progress(seconds, message=f"still running after {seconds} s")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(tick)
        try:
            result: types.CallToolResult | MCPError = await call()
        except MCPError as error:  # the nursery would wrap it in a group, which the library does not know
            result = error
        nursery.cancel_scope.cancel()
    if isinstance(result, MCPError):
        raise result
    return result


def _result(outcome: Outcome) -> types.CallToolResult:
    content: list[types.ContentBlock] = [
        types.TextContent(type="text", text=msgspec.json.encode(outcome.result).decode())
    ]
    for data, mime_type in outcome.images:
        content.append(types.ImageContent(type="image", data=base64.b64encode(data).decode(), mime_type=mime_type))
    # Some clients show a model structuredContent alone when there is any, which would hide the images.
    if outcome.images and not outcome.has_schema:
        return types.CallToolResult(content=content, is_error=outcome.is_error)
    return types.CallToolResult(content=content, structured_content=outcome.result, is_error=outcome.is_error)


def _refusal(error: JaildError) -> types.CallToolResult:
    text = types.TextContent(type="text", text=error.message.encode(errors="replace").decode())
    return types.CallToolResult(content=[text], is_error=True, _meta={"code": error.code})
