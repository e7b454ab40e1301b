"""Folds the tools into one, for --single-tool.

Clients cut a description at 2,048 characters. So the folded tool's has only the signatures, and what each tool says
of itself goes with its first required argument.
"""

from collections import defaultdict
from collections.abc import Sequence

from jaild.frontend.mcp.tool import LARGE, Json, Tool

NAME = "jaild"
_INTRODUCTION = (
    "A code sandbox with a persistent workspace. Set `tool`, and pass that tool's arguments beside it (? marks an "
    "optional one). Those that act on a workspace also take `workspace`. A tool's first argument, or else "
    "`tool`, describes it in full."
)


def fold(tools: Sequence[Tool], pinned: bool) -> Json:
    properties: Json = {"tool": {"type": "string", "enum": [tool.name for tool in tools]}}
    meanings: dict[str, dict[str, list[str]]] = defaultdict(dict)  # for each argument, the tools that share a meaning
    manuals: dict[str, list[str]] = defaultdict(list)
    lines = [_INTRODUCTION]
    for tool in tools:
        for name, schema in tool.input_schema(pinned)["properties"].items():
            properties.setdefault(name, schema)
            meanings[name].setdefault(schema["description"], []).append(tool.name)
        required = [name for name, parameter in tool.parameters.items() if parameter.required]
        optional = [f"{name}?" for name in tool.parameters if name not in required]
        lines.append(f"{tool.name}({', '.join(required + optional)}): {tool.title}")
        manuals[required[0] if required else "tool"].append(f"{tool.name}: {tool.description}")
    for name, schema in properties.items():
        schema["description"] = "\n".join([_meaning(meanings[name]), *manuals[name]])
    read_only = all(tool.read_only for tool in tools)
    return {
        "name": NAME,
        "title": "Code sandbox",
        "description": "\n".join(lines),
        "inputSchema": {"type": "object", "properties": properties, "required": ["tool"]},
        "annotations": {"readOnlyHint": read_only, "destructiveHint": not read_only},
    } | (LARGE if any(tool.large for tool in tools) else {})


def _meaning(meanings: dict[str, list[str]]) -> str:
    if len(meanings) <= 1:
        return next(iter(meanings), "What to do.")
    return " ".join(f"For {', '.join(names)}: {text}" for text, names in meanings.items())
