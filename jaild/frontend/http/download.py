"""Sends one version of a link's file, whole or in part."""

import posixpath
import re
import urllib.parse

from starlette.datastructures import Headers
from starlette.responses import Response

from jaild.client import Client
from jaild.frontend.http.exchange import Exchange
from jaild.frontend.http.links import Link
from jaild.frontend.http.refusals import HttpError
from jaild.protocol.files import Stamp

_ONE_RANGE = re.compile(r"bytes=([0-9]{1,19})-([0-9]{1,19})?|bytes=-([0-9]{1,19})")


async def download(exchange: Exchange, client: Client, link: Link, headers: dict[str, str]) -> None:
    """A guest wrote these bytes, so a browser must save them and never show them."""
    async with client.open_file(link.path, user=link.user) as version:
        stamp, sending = version.stamp, exchange.request.method == "GET"
        tag = f'"{stamp.inode:x}-{stamp.size:x}-{stamp.changed:x}"'
        part = _part(exchange.request.headers, link, stamp, tag) if sending else None
        start, end = part or (0, stamp.size)
        headers = headers | {
            "Content-Type": "application/octet-stream",
            "Content-Disposition": attachment(posixpath.basename(link.path)),
            "Content-Security-Policy": "default-src 'none'; sandbox",
            "Content-Length": str(end - start),
            "Accept-Ranges": "bytes",
            "ETag": tag,
        }
        if part:
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{stamp.size}"
        head = Response(None, 206 if part else 200, headers)
        pieces = version.pieces(start, end if sending else start)
        piece = await anext(pieces, b"")  # until the head is sent, a refusal can still name its cause
        await exchange.send({"type": "http.response.start", "status": head.status_code, "headers": head.raw_headers})
        while piece:
            await exchange.send({"type": "http.response.body", "body": piece, "more_body": True})
            piece = await anext(pieces, b"")
    await exchange.send({"type": "http.response.body"})


def _part(asked: Headers, link: Link, stamp: Stamp, tag: str) -> tuple[int, int] | None:
    """A range is served only from the version that the client names or, if it names none, that the link was made to."""
    changed = HttpError(
        412, "conflict", "The file has changed, so a part of it would not fit what you have. Download it whole."
    )
    named = tag in map(str.strip, asked.get("if-match", "").split(","))
    if not named and asked.get("if-match", "*") != "*":
        raise changed
    wanted = _ONE_RANGE.fullmatch(asked.get("range", ""))
    if wanted is None or asked.get("if-range", tag) != tag:
        return None
    if not named and "if-range" not in asked and stamp.changed > link.issued:
        raise changed
    first, last, suffix = wanted.groups()
    start = max(stamp.size - int(suffix), 0) if suffix else int(first)
    end = min(int(last) + 1, stamp.size) if last else stamp.size
    if start >= end:
        message = f"The file has {stamp.size} bytes. Ask for a range within them."
        raise HttpError(416, "invalid_argument", message, {"Content-Range": f"bytes */{stamp.size}"})
    return start, end


def attachment(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{urllib.parse.quote(name, safe='')}"
