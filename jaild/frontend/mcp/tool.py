"""How a tool is declared, and how its arguments are checked.

Schemas stay flat, because popular clients reject anyOf and $ref. Checking is lenient where models often slip and
the meaning is plain ("10" for 10, null for absent); a string argument is never parsed or altered.
"""

import functools
import json
import math
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from jaild.client import Client
from jaild.client.loops import on_trio  # noqa: F401 (now, since the checkout may be unreadable once root is given up)
from jaild.errors import JaildError, quote
from jaild.frontend.mcp.options import Options
from jaild.policy.tomlfile import suggestion

Json = dict[str, Any]
Kind = Literal["string", "number", "integer", "boolean", "array"]  # an array holds integers

LARGEST_RESULT = 500_000  # the most that Claude Code lets a tool declare
LARGE = {"_meta": {"anthropic/maxResultSizeChars": LARGEST_RESULT}}

_WORDS = {"string": "a string", "number": "a number", "integer": "a whole number", "boolean": "true or false"}


@dataclass(frozen=True)
class Parameter:
    kind: Kind
    description: str
    required: bool = False
    minimum: float | None = None
    maximum: float | None = None
    choices: tuple[str, ...] = ()

    def schema(self) -> Json:
        bounds = {key: value for key in ("minimum", "maximum") if (value := getattr(self, key)) is not None}
        details: Json = {"items": {"type": "integer", **bounds}} if self.kind == "array" else bounds
        choices = {"enum": list(self.choices)} if self.choices else {}
        return {"type": self.kind, "description": self.description, **details, **choices}

    def check(self, name: str, value: object) -> Any:
        if self.kind != "array":
            return self._scalar(name, self.kind, value)
        if isinstance(value, str) and len(value) < 1000:
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        return [self._scalar(name, "integer", item) for item in (value if isinstance(value, list) else [value])]

    def _scalar(self, name: str, kind: str, given: object) -> Any:
        value = _coerce(kind, given)
        if value is None:
            shown = quote(given, 40) if isinstance(given, str) else f"{given!r:.40}"
            raise _invalid(f"{name} must be {_WORDS[kind]}, not {shown}")
        if self.choices and (value := value.lower().replace("utf8", "utf-8")) not in self.choices:
            raise _invalid(f"{name} must be one of {', '.join(self.choices)}")
        if self.minimum is not None and value < self.minimum:
            raise _invalid(f"{name} must be at least {self.minimum}")
        if self.maximum is not None and value > self.maximum:
            raise _invalid(f"{name} must be at most {self.maximum}")
        return value


def _coerce(kind: str, value: object) -> Any:
    if kind == "string":
        return value if isinstance(value, str) else None
    if kind == "boolean":
        return {"true": True, "false": False}.get(str(value).lower()) if isinstance(value, bool | str) else None
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    with suppress(ValueError, OverflowError):
        if math.isfinite(number := float(value)) and (kind == "number" or number.is_integer()):
            return number if kind == "number" else value if isinstance(value, int) else int(number)
    return None


def _invalid(problem: str) -> JaildError:
    return JaildError("invalid_argument", f"{problem}. Correct it and call again.")


@dataclass(frozen=True)
class Invocation:
    client: Client  # it acts on `workspace`
    options: Options
    user: str | None  # None: the supervisor's default
    arguments: Json
    request: Any = None  # the HTTP request, if there is one
    workspace: str | None = None  # None: the main one
    sender: Hashable = None  # the same for calls whose order is known


@dataclass
class Outcome:
    result: Json
    is_error: bool = False
    images: list[tuple[bytes, str]] = field(default_factory=list)  # data and MIME type
    has_schema: bool = False  # then clients insist on structuredContent


@dataclass(frozen=True)
class Tool:
    name: str
    title: str
    description: str
    parameters: dict[str, Parameter]
    handler: Callable[[Invocation], Awaitable[Outcome]]
    output: Json | None  # the result's properties; None for a tool that can return images
    read_only: bool = False
    destructive: bool = True  # unless it is read-only
    idempotent: bool = False
    in_workspace: bool = True
    runs_code: bool = False
    large: bool = False  # its text may pass the 50,000 characters at which Claude Code puts a result in a file

    @functools.cached_property
    def accepted(self) -> dict[str, Parameter]:
        """Its own parameters, and those that say where it acts."""
        return self.parameters | ({"workspace": WORKSPACE} if self.in_workspace else {}) | {"user_id": USER_ID}

    def input_schema(self, pinned: bool) -> Json:
        parameters = {name: each for name, each in self.accepted.items() if not (pinned and each is USER_ID)}
        properties = {name: parameter.schema() for name, parameter in parameters.items()}
        required = [name for name, parameter in parameters.items() if parameter.required]
        return {"type": "object", "properties": properties} | ({"required": required} if required else {})

    def describe(self, pinned: bool) -> Json:
        """The tool as MCP lists it."""
        hints = {
            "title": self.title,
            "readOnlyHint": self.read_only,
            "destructiveHint": self.destructive and not self.read_only,
            "openWorldHint": self.runs_code,  # a policy may allow hosts
        } | ({"idempotentHint": True} if self.read_only or self.idempotent else {})  # false is MCP's default
        listed = {"name": self.name, "title": self.title, "description": self.description, "annotations": hints}
        output = {} if self.output is None else {"outputSchema": {"type": "object", "properties": self.output}}
        return listed | {"inputSchema": self.input_schema(pinned)} | output | (LARGE if self.large else {})

    def check(self, given: Json) -> Json:
        checked = {}
        for name, value in given.items():
            parameter = self.accepted.get(name)
            if value is None:
                continue
            if parameter is None:
                hint = suggestion(name, self.accepted)
                raise JaildError("invalid_argument", f"{self.name} has no argument {quote(name, 40)}; {hint}")
            checked[name] = parameter.check(name, value)
        for name, parameter in self.parameters.items():
            if parameter.required and name not in checked:
                raise _invalid(f"{self.name} needs the argument {name}")
        return checked


def fields(**kinds: str) -> Json:
    """Output properties, each from a type or from several joined by "|"."""
    return {name: {"type": kind.split("|") if "|" in kind else kind} for name, kind in kinds.items()}


WORKSPACE = Parameter("string", "Default: main.")
USER_ID = Parameter("string", "Omit unless given one.")
