"""Reads a TOML file into a typed struct, with errors that name the file, the key and the nearest valid name."""

import difflib
import os
import re
import stat
import tomllib
import unicodedata
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from jaild.errors import JaildError, quote
from jaild.policy.sizes import Size

MAX_FILE = Size(1 << 20)
T = TypeVar("T")


def invalid(path: str, problem: str) -> JaildError:
    return JaildError("invalid_config", f"{path}: {problem}")


def suggestion(name: str, known: Iterable[str]) -> str:
    known = sorted(known)
    nearest = difflib.get_close_matches(name[:100].lower(), known, n=1, cutoff=0.5)
    return f"did you mean {nearest[0]!r}?" if nearest else f"valid names: {', '.join(known)}"


def expect(key: str, values: Iterable[str], pattern: str, description: str) -> None:
    for value in values:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{key}: {value!r:.80} must be {description}")


def read_text(path: str) -> str:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise invalid(path, "not a regular file")
            data = file.read(MAX_FILE + 1)
    except (OSError, ValueError) as error:
        raise invalid(path, f"cannot be read ({getattr(error, 'strerror', error)})") from None
    if len(data) > MAX_FILE:
        raise invalid(path, f"larger than the {MAX_FILE} limit for a settings file")
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise invalid(path, f"byte {error.start} is not UTF-8; save the file as UTF-8") from None


def read_lines(path: str) -> str:
    """With one kind of line end."""
    return re.sub(r"\r\n?", "\n", read_text(path))


def read(path: str) -> dict[str, Any]:
    text = read_lines(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise invalid(path, f"not valid TOML: {error}{_culprit(text, str(error))}") from None


def _culprit(text: str, error: str) -> str:
    """Names the character, which may be invisible. Not the whole line, which may hold a password."""
    if position := re.search(r"line (\d+), column (\d+)", error):
        line, column = map(int, position.groups())
        if found := text.split("\n")[line - 1][column - 1 : column]:
            return f", at {found!r} ({unicodedata.name(found, 'a control character').lower()})"
    return ""


def convert(path: str, table: dict[str, Any], kind: type[T]) -> T:
    _check_keys(path, table, inspect.type_info(kind), "")
    try:
        return msgspec.convert(table, kind, dec_hook=lambda _, value: Size.parse(value))
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$")
        raise invalid(path, f"{key.strip('.`')}: {problem}" if key else problem) from None


def _check_keys(path: str, value: object, kind: inspect.Type, prefix: str) -> None:
    match kind, value:
        case inspect.StructType(), dict() as table:
            fields = {field.encode_name: field.type for field in kind.fields}
            for key, item in table.items():
                if key not in fields:
                    raise invalid(path, f"unknown key {quote(prefix + key)}; {_nearest(key, fields)}")
                _check_keys(path, item, fields[key], f"{prefix}{key}.")
        case inspect.DictType(), dict() as table:
            for key, item in table.items():
                if isinstance(kind.value_type, inspect.StrType) and not isinstance(item, str):  # msgspec names no key
                    raise invalid(path, f"{prefix}{quote(key, 60)}: Expected `str`, so give one text in quotes")
                _check_keys(path, item, kind.value_type, f"{prefix}{key}.")
        case inspect.CollectionType(), list() as items:
            for item in items:
                _check_keys(path, item, kind.item_type, prefix)
        case inspect.UnionType(), _:
            for member in kind.types:
                _check_keys(path, value, member, prefix)


def _nearest(key: str, fields: dict[str, inspect.Type]) -> str:
    for name, kind in fields.items():
        if isinstance(kind, inspect.StructType) and any(field.encode_name == key for field in kind.fields):
            return f"it belongs under [{name}]"
    return suggestion(key, fields)
