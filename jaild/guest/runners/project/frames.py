"""What the two ends say to each other: frames of a length and that many bytes, of which some hold JSON."""

import json
import os
from collections.abc import Callable
from typing import Any

PIECE = 1 << 20
WHOLE, WITHDRAWN = bytes(8), bytes(7) + b"\1!"  # each ends a file: an empty frame, and one that may object


def frame(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def message(value: object) -> bytes:
    """The standard library's JSON, because it alone carries names that are not UTF-8."""
    return frame(json.dumps(value, separators=(",", ":")).encode())


def file_header(path: str, version: str) -> bytes:
    return frame(os.fsencode(f"{path}\0{version}"))


def take(read: Callable[[int], bytes]) -> bytes:
    header = read(4)
    if len(header) < 4 or len(data := read(length := int.from_bytes(header))) < length:
        raise EOFError
    return data


def take_message(read: Callable[[int], bytes]) -> Any:
    return json.loads(take(read).decode())
