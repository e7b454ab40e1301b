"""Edits the operator's policy file, keeping its comments and layout."""

import os
import stat
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import tomlkit

from jaild import locations
from jaild.errors import JaildError
from jaild.policy import tomlfile
from jaild.policy.config import Config, load_config
from jaild.policy.load import BUILT_IN, load_policy, policy_path

# By path of tables. A list is added to, a tuple replaces the list that is there, and None removes the key.
Changes = dict[tuple[str, ...], str | bool | list[str] | tuple[str, ...] | None]


class PolicyFile:
    """The file that `policy` names, or else the settings. A built-in policy gets a new file that extends it."""

    def __init__(self, config: str | None, policy: str | None) -> None:
        self._config = os.path.abspath(config or locations.CONFIG)
        settings = tomlfile.read(self._config) if os.path.exists(self._config) else {}
        self.socket = load_config(self._config).socket if settings else locations.SOCKET
        name, directory = policy or settings.get("policy", "default"), os.path.dirname(self._config)
        self._adopt = name in BUILT_IN
        self._extends = name if self._adopt else "default"
        self.path = f"{directory}/policy.toml" if self._adopt else policy_path(name, "." if policy else directory)
        exists = os.path.exists(self.path)
        self.policy = load_policy(name if self._adopt else self.path if exists else "default")
        if self.policy.isolated:
            raise JaildError(
                "not_allowed",
                f'The policy {name} is isolated, so it can allow no host. Use one with extends = "default".',
            )
        if self._adopt and settings.get("policy", name) != name:
            raise JaildError(
                "conflict",
                f"{self._config} names {settings['policy']}, and a new file that extends {name} would take its place. "
                "Leave out --policy, or give it a file.",
            )
        if self._adopt and exists:
            raise JaildError(
                "conflict",
                f"{self.path} exists, but {self._config} doesn't use it. Pass --policy {self.path}, or set "
                f'policy = "policy.toml" in {self._config}.',
            )

    def config(self) -> Config:
        return load_config(self._config if os.path.exists(self._config) else None)

    def own(self) -> dict[str, Any]:
        """What the file itself says, without the policy that it extends."""
        return tomlfile.read(self.path) if os.path.exists(self.path) else {}

    def secret_path(self, name: str) -> str:
        folder, policy = os.path.split(self.path)
        return f"{folder}/secrets/{policy.removesuffix('.toml')}-{name.lower().removeprefix('jaild_')}"

    def save(self, changes: Changes, values: Mapping[str, str | None]) -> None:
        """Make the changes, and write or delete each secret's file. A failure changes nothing."""
        with ExitStack() as undo:
            for path, value in values.items():
                old = tomlfile.read_lines(path) if os.path.exists(path) else None
                _put_secret(path, value and f"{value}\n")
                undo.callback(_put_secret, path, old)
            if changes:
                self._change(changes, undo)
            undo.pop_all()

    def _change(self, changes: Changes, undo: ExitStack) -> None:
        document = _parse(self.path, f'extends = "{self._extends}"\n')
        for (*tables, key), value in changes.items():
            _set(_table(document, tables), key, value)
        secret = "@" in str(changes.get(("network", "proxy"), ""))
        _replace(self.path, tomlkit.dumps(document), load_policy, secret)
        if self._adopt:
            undo.callback(os.unlink, os.path.realpath(self.path))  # it is new, and would make the next try a conflict
            settings = _parse(self._config, "")
            settings["policy"] = os.path.basename(self.path)
            _replace(self._config, tomlkit.dumps(settings), load_config, False)


def _parse(path: str, default: str) -> tomlkit.TOMLDocument:
    return tomlkit.parse(tomlfile.read_text(path) if os.path.exists(path) else default)


def _table(document: tomlkit.TOMLDocument, names: list[str]) -> Any:
    table: Any = document
    for name in names:
        if name not in table:
            table[name] = tomlkit.table() if table is document else tomlkit.inline_table()
        table = table[name]
    return table


def _set(table: Any, key: str, value: object) -> None:
    if value is None:
        del table[key]
    elif isinstance(value, list) and key in table:  # append, so that the comments among its items stay
        table[key].extend([item for item in value if item not in table[key]])
    else:
        table[key] = list(value) if isinstance(value, tuple) else value


def _put_secret(path: str, text: str | None) -> None:
    if text is not None:
        _replace(path, text, None, secret=True)
        return
    try:
        os.unlink(path)
    except OSError as error:
        raise JaildError("invalid_config", f"{path} cannot be deleted ({error.strerror}).") from None


def _replace(path: str, text: str, check: Callable[[str], object] | None, secret: bool) -> None:
    # Checked beside `path`, where its relative names resolve; replaced at a link's target, so that the link stays.
    target = os.path.realpath(path)
    try:
        os.makedirs(os.path.dirname(path), 0o755 if check else 0o700, exist_ok=True)
        if check:
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=os.path.dirname(path), suffix=".toml") as draft:
                draft.write(text)
                draft.flush()
                check(draft.name)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=os.path.dirname(target), delete=False) as new:
            try:
                mode = 0o644
                if os.path.exists(target):
                    old = os.stat(target)
                    mode = stat.S_IMODE(old.st_mode)
                    os.fchown(new.fileno(), old.st_uid, old.st_gid)
                os.fchmod(new.fileno(), mode & 0o700 if secret else mode)
                new.write(text)
                new.flush()
                os.fsync(new.fileno())
                os.replace(new.name, target)
            except BaseException:
                os.unlink(new.name)
                raise
    except OSError as error:
        cure = " Run this as root." if isinstance(error, PermissionError) else ""
        raise JaildError("invalid_config", f"{path} cannot be written ({error.strerror}).{cure}") from None
