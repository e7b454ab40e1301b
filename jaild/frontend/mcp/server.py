"""The MCP server: the toolbox behind the library's low-level interface."""

from collections.abc import Callable
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError

from jaild import __version__
from jaild.frontend.drain import Drain
from jaild.frontend.mcp.calls import answer
from jaild.frontend.mcp.toolbox import Caller, Toolbox, UnknownTool

Context = ServerRequestContext[Any, Any]

INSTRUCTIONS = (
    "Runs code in isolated Linux sandboxes. Each call starts fresh, but files in your workspace persist. "
    "A result's notes say what went wrong and what to do next. get_session_info's notes say how a person gets a file "
    "(jaild cp, or file_link) or opens a job's port (jaild forward)."
)


def build_server(toolbox: Toolbox, identify: Callable[[Context], Caller], drain: Drain) -> Server[Any]:
    async def list_tools(context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        listed = toolbox.describe(pinned=identify(context).pinned is not None)
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in listed])

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        async def report(seconds: int, message: str) -> None:
            await context.session.report_progress(seconds, message=message)

        progress = None if context.meta is None or context.meta.get("progress_token") is None else report
        result = await answer(toolbox, drain, identify(context), params.name, params.arguments or {}, progress)
        if isinstance(result, UnknownTool):
            raise MCPError(types.INVALID_PARAMS, result.message, {"code": result.code})
        return types.CallToolResult.model_validate(result)

    instructions = f"{INSTRUCTIONS} {toolbox.mirror.instructions}" if toolbox.mirror else INSTRUCTIONS
    server = Server(
        "jaild", version=__version__, instructions=instructions, on_list_tools=list_tools, on_call_tool=call_tool
    )
    server.middleware.clear()  # it only makes tracing spans, which nothing here exports
    return server
