"""jaild's public names, as a set of one-line facts. A release may add facts, and must keep those of the one before."""

import inspect
import json
import subprocess
from pathlib import Path

import click
import msgspec

from jaild import client, errors
from jaild.admin.toolchains.recipe import InstallTable
from jaild.cli import jaild
from jaild.policy import config
from jaild.policy.languages import Language
from jaild.policy.load import BUILT_IN, load_policy
from jaild.policy.model import Policy
from tests.support import JAILD

SNAPSHOT = Path(__file__).with_name("surface.txt")


def recorded():
    return set(SNAPSHOT.read_text().splitlines())


def current():
    return {
        *_listed_by_the_front_end(),
        *_command("jaild", jaild),
        *_keys("policy", msgspec.inspect.type_info(Policy)),
        *_keys("jaild.toml", msgspec.inspect.type_info(config._File)),
        *_keys("language file", msgspec.inspect.type_info(Language)),
        *_keys("language file", msgspec.inspect.type_info(InstallTable)),
        *(f"built-in policy {name} allows no host" for name in BUILT_IN if not load_policy(name).network.allow),
        *(f"refusal code {code}" for code in errors.Code.__args__),
        *_client(),
    }


def _requires(subject, names):
    """One fact for them all, so that a new required argument loses it."""
    return f"{subject} requires: {' '.join(sorted(names)) or 'nothing'}"


def _listed_by_the_front_end():
    command = [*JAILD, "mcp", "--list-tools", "--json"]
    listed = json.loads(subprocess.run(command, env={}, check=True, capture_output=True, timeout=120).stdout)
    for tool in listed["tools"]:
        yield from _tool(tool)
    for language in listed["languages"]:
        yield from (f"language {name} means {language['name']}" for name in (language["name"], *language["aliases"]))


def _tool(tool):
    subject = f"tool {tool['name']}"
    yield _requires(subject, tool["inputSchema"].get("required", ()))
    for name, schema in tool["inputSchema"]["properties"].items():
        yield f"{subject} argument {name}: {schema['type']}"
        yield from (f"{subject} argument {name} accepts {value}" for value in schema.get("enum", ()))
    for name, schema in tool.get("outputSchema", {}).get("properties", {}).items():
        yield f"{subject} result {name}: {json.dumps(schema['type']).replace(chr(34), '')}"


def _command(name, command):
    subject, parameters = f"command {name}", [each for each in command.params if not getattr(each, "hidden", False)]
    required = (each for each in parameters if each.required)
    yield _requires(subject, (each.opts[-1] if isinstance(each, click.Option) else "ARGUMENT" for each in required))
    for position, argument in enumerate(each for each in parameters if isinstance(each, click.Argument)):
        yield f"{subject} argument {position + 1}"
        yield from (f"{subject} argument {position + 1} accepts {value}" for value in _choices(argument))
    for option in (each for each in parameters if isinstance(each, click.Option)):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{subject} {flag}{'' if option.is_flag else ' VALUE'}"
            yield from (f"{subject} {flag} accepts {value}" for value in _choices(option))
        variables = [option.envvar] if isinstance(option.envvar, str) else option.envvar or ()
        yield from (f"{subject} reads ${variable}" for variable in variables)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from _command(f"{name} {word}", command.get_command(context, word))


def _choices(parameter):
    return getattr(parameter.type, "choices", ())


def _keys(file, kind, prefix=""):
    match kind:
        case msgspec.inspect.StructType():
            for field in kind.fields:
                yield f"{file} key {prefix}{field.encode_name}"
                yield from _keys(file, field.type, f"{prefix}{field.encode_name}.")
        case msgspec.inspect.DictType():
            yield from _keys(file, kind.value_type, f"{prefix}*.")
        case msgspec.inspect.CollectionType():
            yield from _keys(file, kind.item_type, prefix)
        case msgspec.inspect.UnionType():
            for member in kind.types:
                yield from _keys(file, member, prefix)


def _client():
    for name in client.__all__:
        yield f"client {name}"
        for attribute, value in _members(getattr(client, name)).items():
            if attribute == "__init__" or not attribute.startswith("_"):
                yield f"client {name}.{attribute}"
                if inspect.isfunction(value):
                    yield from _signature(f"client {name}.{attribute}", value)


def _members(kind):
    """Its own, and those that it inherits from jaild's classes."""
    bases = (base for base in reversed(kind.__mro__) if base.__module__.startswith("jaild."))
    return {name: value for base in bases for name, value in vars(base).items()}


def _signature(subject, function):
    _, *parameters = inspect.signature(function).parameters.values()
    parameters = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
    yield _requires(subject, (each.name for each in parameters if each.default is each.empty))
    for position, parameter in enumerate(parameters, 1):
        yield f"{subject} takes {parameter.name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{subject} takes {parameter.name} in position {position}"
