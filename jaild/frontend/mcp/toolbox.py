"""The tools that one front end offers, and the way from a name and arguments to an outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jaild.client import Client
from jaild.errors import JaildError, quote
from jaild.frontend.mcp import single_tool
from jaild.frontend.mcp.mirror import Mirror
from jaild.frontend.mcp.options import Options
from jaild.frontend.mcp.tool import Invocation, Json, Outcome, Tool
from jaild.policy.tomlfile import suggestion
from jaild.protocol.identity import check_name


class UnknownTool(JaildError):
    """MCP makes this an error of the protocol, not of a tool."""


@dataclass(frozen=True)
class Caller:
    client: Client
    pinned: str | None
    request: Any = None  # the HTTP request, if there is one
    tenant: str | None = None  # its token's


class Toolbox:
    def __init__(self, tools: Sequence[Tool], options: Options) -> None:
        self._options = options
        self.mirror: Mirror | None = None
        known = [tool.name for tool in tools]
        for name in options.tools.difference(known):
            raise JaildError("invalid_argument", f"--tools: there is no tool {quote(name)}; {suggestion(name, known)}")
        self._tools = {tool.name: tool for tool in tools if not options.tools or tool.name in options.tools}

    def describe(self, pinned: bool) -> list[Json]:
        tools = list(self._tools.values())
        return [single_tool.fold(tools, pinned)] if self._options.single_tool else [t.describe(pinned) for t in tools]

    async def call(self, caller: Caller, name: str, given: Json) -> Outcome:
        folded = self._options.single_tool and name == single_tool.NAME
        if folded:
            given = dict(given)
            if not isinstance(name := given.pop("tool", None), str):
                raise JaildError("invalid_argument", f"Set the argument tool to one of: {', '.join(self._tools)}.")
        if name not in self._tools:
            message = f"There is no tool {quote(name, 60)}; {suggestion(name, self._tools)}"
            raise (JaildError if folded else UnknownTool)("not_found", message)
        tool = self._tools[name]
        arguments = tool.check(given)
        user = arguments.pop("user_id", caller.pinned)
        if caller.pinned not in (None, user):
            raise JaildError("not_allowed", "This connection is pinned to another user. Leave user_id out.")
        if user is not None:
            check_name(user)
        workspace = arguments.pop("workspace", None) or None
        notices: list[str] = []
        client = (caller.client.with_workspace(workspace) if workspace else caller.client).with_notices(notices.append)
        call = Invocation(client, self._options, user, arguments, caller.request, workspace, caller.client)
        try:
            if self.mirror and (caller.request is None or self.mirror.serves(caller.tenant, user)):
                outcome = await self.mirror.around(tool, call)
            else:
                outcome = await tool.handler(call)
        except JaildError as error:
            raise JaildError(error.code, " ".join([*notices, error.message])) if notices else error from None
        if notices:
            outcome.result["notes"] = [*dict.fromkeys(notices), *outcome.result.get("notes", ())]
        outcome.has_schema = tool.output is not None
        return outcome
