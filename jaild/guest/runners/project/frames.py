"""What the two ends say to each other: frames of a length and that many bytes, of which some hold JSON."""

import json
from collections.abc import Callable
from typing import Any

PIECE = 1 << 20


def frame(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def message(value: object) -> bytes:
    """The standard library's JSON, because it alone carries names that are not UTF-8."""
    return frame(json.dumps(value, separators=(",", ":")).encode())


def take(read: Callable[[int], bytes]) -> bytes:
    header = read(4)
    if len(header) < 4 or len(data := read(length := int.from_bytes(header))) < length:
        raise EOFError
    return data


def take_message(read: Callable[[int], bytes]) -> Any:
    return json.loads(take(read).decode())
