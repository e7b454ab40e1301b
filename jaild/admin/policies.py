"""A policy as an operator is shown it: in TOML's terms, and with no password."""

import re
from typing import Any
from urllib.parse import unquote, urlsplit

from msgspec import Struct
from msgspec.structs import asdict

from jaild.policy.model import Policy
from jaild.policy.sizes import Size


def as_table(policy: Policy) -> dict[str, Any]:
    table: dict[str, Any] = _plain(policy)
    if policy.network.proxy:
        table["network"]["proxy"] = without_password(policy.network.proxy)
    if not policy.sql.sqlite_path():
        table["sql"]["url"] = without_password(policy.sql.url)
    return table


def without_password(text: str) -> str:
    url = urlsplit(text)
    netloc = f"{url.username}:***@{url.netloc.rpartition('@')[2]}" if url.password else url.netloc
    pairs = ("password=***" if unquote(pair).startswith("password=") else pair for pair in url.query.split("&"))
    return url._replace(netloc=netloc, query="&".join(pairs)).geturl()


def may_be_a_token(text: str) -> bool:
    return len(text) >= 20 and bool(re.search("[0-9]", text))


def exact(size: int) -> str:
    """The spelling that parses back to the same number."""
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size and size % (1 << power) == 0:
            return f"{size >> power}{unit}"
    return f"{int(size)}B"


def _plain(value: Any) -> Any:
    match value:
        case Size():
            return exact(value)
        case Struct():
            return {key: _plain(item) for key, item in asdict(value).items() if item != ""}
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case float() if value.is_integer():
            return int(value)
        case tuple():
            return list(value)
    return value
