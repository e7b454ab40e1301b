"""Finds a policy by name or path, and merges it over the one that it extends."""

import os
from typing import Any

from msgspec.structs import replace

from jaild import locations
from jaild.errors import JaildError, quote
from jaild.policy import mounts, secrets, tomlfile
from jaild.policy.model import Policy

BUILT_IN = ("default", "strict", "batch")
SECCOMP_LISTS = ("default", "strict")


def load_policy(name: str, directory: str = ".") -> Policy:
    """Load a built-in policy, or a file whose path is relative to `directory`."""
    path = policy_path(name, directory)
    policy = tomlfile.convert(path, _merged(path, ()), Policy)
    if policy.seccomp not in SECCOMP_LISTS:
        raise tomlfile.invalid(path, f"seccomp: no such list; {tomlfile.suggestion(policy.seccomp, SECCOMP_LISTS)}")
    try:
        mounts.check_sources(policy.mounts)
        policy = replace(policy, secrets=secrets.with_placeholders(policy.secrets, path))
        secrets.check_files(policy.secrets)
    except (ValueError, JaildError) as error:
        raise tomlfile.invalid(path, str(error)) from None
    return policy


def policy_path(name: str, directory: str = ".") -> str:
    if name in BUILT_IN:
        return f"{locations.POLICIES}/{name}.toml"
    path = os.path.abspath(os.path.join(directory, name))
    if not os.path.isfile(path) and "/" not in name and not name.endswith(".toml"):
        problem = f"no file or built-in policy is called {quote(name)}; {tomlfile.suggestion(name, BUILT_IN)}"
        raise JaildError("invalid_config", problem)
    return path


def _merged(path: str, children: tuple[str, ...]) -> dict[str, Any]:
    if path in children or len(children) > 16:
        raise tomlfile.invalid(path, "the chain of policies loops, or is more than 16 deep")
    table = tomlfile.read(path)
    if path == policy_path("default"):
        return table
    parent = table.pop("extends", "default")
    if not isinstance(parent, str):
        raise tomlfile.invalid(path, 'extends: expected a name or a path, such as "default"')
    for key in table:
        if key.lower().startswith("ext"):
            raise tomlfile.invalid(path, f"unknown key {quote(key)}; did you mean 'extends'?")
    try:
        base = _merged(policy_path(parent, os.path.dirname(path)), (*children, path))
    except JaildError as error:
        raise tomlfile.invalid(path, f"extends: {error}") from None
    if base.get("isolated") and table.get("isolated") is False:
        raise tomlfile.invalid(path, 'isolated: cannot be switched off again; use extends = "default"')
    merged = _overlay(base, table)
    tomlfile.convert(path, merged, Policy)  # here, so that an error names the file that holds the mistake
    return merged


def _overlay(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key; a list or a value replaces the one below it."""
    return base | {
        key: _overlay(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in top.items()
    }
