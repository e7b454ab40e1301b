"""The tools that one front end offers, and the way from a name and arguments to an outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jaild.client import Client
from jaild.errors import JaildError, quote
from jaild.frontend.mcp.options import Options
from jaild.frontend.mcp.tool import Invocation, Json, Outcome, Tool
from jaild.policy.tomlfile import suggestion
from jaild.protocol.identity import check_name

SINGLE_TOOL = "jaild"


@dataclass(frozen=True)
class Caller:
    client: Client
    pinned: str | None
    request: Any = None  # the HTTP request, if there is one


class Toolbox:
    def __init__(self, tools: Sequence[Tool], options: Options) -> None:
        self._options = options
        known = [tool.name for tool in tools]
        for name in options.tools.difference(known):
            raise JaildError("invalid_argument", f"--tools: there is no tool {quote(name)}; {suggestion(name, known)}")
        self._tools = {tool.name: tool for tool in tools if not options.tools or tool.name in options.tools}

    def describe(self, pinned: bool) -> list[Json]:
        listed = [tool.describe(pinned) for tool in self._tools.values()]
        return [self._fold(listed)] if self._options.single_tool else listed

    async def call(self, caller: Caller, name: str, given: Json) -> Outcome:
        if self._options.single_tool and name == SINGLE_TOOL:
            given = dict(given)
            if not isinstance(name := given.pop("tool", None), str):
                raise JaildError("invalid_argument", f"Set the argument tool to one of: {', '.join(self._tools)}.")
        if name not in self._tools:
            raise JaildError("not_found", f"There is no tool {quote(name, 60)}; {suggestion(name, self._tools)}")
        tool = self._tools[name]
        arguments = tool.check(given)
        user = arguments.pop("user_id", caller.pinned)
        if caller.pinned not in (None, user):
            raise JaildError("not_allowed", "This connection is pinned to another user. Leave user_id out.")
        if user is not None:
            check_name(user)
        return await tool.handler(Invocation(caller.client, self._options, user, arguments, caller.request))

    def _fold(self, listed: list[Json]) -> Json:
        properties: Json = {"tool": {"type": "string", "enum": list(self._tools), "description": "What to do."}}
        lines = ["A code sandbox with a persistent workspace. Set `tool`, and pass that tool's arguments beside it."]
        for tool in listed:
            schema = tool["inputSchema"]
            properties |= {name: each for name, each in schema["properties"].items() if name not in properties}
            names = (name if name in schema.get("required", ()) else f"{name}?" for name in schema["properties"])
            lines.append(f"{tool['name']}({', '.join(names)}): {tool['description']}")
        read_only = all(tool.read_only for tool in self._tools.values())
        return {
            "name": SINGLE_TOOL,
            "title": "Code sandbox",
            "description": "\n\n".join(lines),
            "inputSchema": {"type": "object", "properties": properties, "required": ["tool"]},
            "annotations": {"readOnlyHint": read_only, "destructiveHint": not read_only},
        }
