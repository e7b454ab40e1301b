"""What opening a link does. Files pass through in pieces, so their size costs no memory."""

import posixpath
import re
import urllib.parse

from starlette.responses import HTMLResponse, PlainTextResponse, Response

from jaild.client import Client
from jaild.errors import JaildError
from jaild.frontend.http import upload_page
from jaild.frontend.http.exchange import Exchange
from jaild.frontend.http.link_target import size_of
from jaild.frontend.http.links import Link
from jaild.frontend.http.refusals import require_method
from jaild.protocol.files import MAX_READ

MEMORY = 2 * MAX_READ  # what one transfer may hold at a time

_PRIVATE = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}


async def transfer(exchange: Exchange, client: Client, link: Link) -> None:
    method = exchange.request.method
    require_method(method, "GET", "HEAD", *["PUT"] * link.upload)
    try:
        size = await size_of(client, link.user, link.path, may_be_new=link.upload)
        if not link.upload:
            await _download(exchange, client, link, size)
        elif method == "PUT":
            written = await client.upload(link.path, exchange.body(), user=link.user)
            await exchange.respond(PlainTextResponse(f"Saved {written.bytes} bytes as {link.path}\n", 200, _PRIVATE))
        else:
            headers = _PRIVATE | {"Content-Security-Policy": upload_page.POLICY}
            await exchange.respond(HTMLResponse(upload_page.render(link), 200, headers))
    except JaildError as error:
        if error.code == "unauthenticated":
            raise JaildError("not_allowed", "The access behind this link has ended. Ask for a new one.") from None
        raise


async def _download(exchange: Exchange, client: Client, link: Link, size: int) -> None:
    """A guest wrote these bytes, so a browser must save them and never show them."""
    headers = _PRIVATE | {
        "Content-Type": "application/octet-stream",
        "Content-Disposition": _attachment(posixpath.basename(link.path)),
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "Content-Length": str(size),
    }
    await exchange.send(
        {"type": "http.response.start", "status": 200, "headers": Response(None, 200, headers).raw_headers}
    )
    offset = 0
    while offset < size and exchange.request.method == "GET":
        piece = await client.read_file(link.path, user=link.user, offset=offset, length=min(size - offset, MAX_READ))
        if not piece.data:
            raise JaildError("conflict", "The file shrank during the download. Download it again.")
        offset += len(piece.data)
        await exchange.send({"type": "http.response.body", "body": piece.data, "more_body": True})
    await exchange.send({"type": "http.response.body"})


def _attachment(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{urllib.parse.quote(name, safe='')}"
