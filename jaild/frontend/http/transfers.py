"""What opening a link does. Files pass through in pieces, so their size costs no memory."""

from starlette.responses import HTMLResponse, PlainTextResponse

from jaild.client import Client
from jaild.errors import JaildError
from jaild.frontend.http import upload_page
from jaild.frontend.http.download import download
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
    method, client = exchange.request.method, client.with_workspace(link.workspace)
    require_method(method, "GET", "HEAD", *["PUT"] * link.upload)
    try:
        if not link.upload:
            await download(exchange, client, link, _PRIVATE)
            return
        await size_of(client, link.user, link.path, may_be_new=True)
        if method == "PUT":
            written = await client.upload(link.path, exchange.body(), user=link.user)
            said = "\n".join([f"Saved {written.bytes} bytes as {link.path}", *written.notes, ""])
            await exchange.respond(PlainTextResponse(said, 200, _PRIVATE))
        else:
            headers = _PRIVATE | {"Content-Security-Policy": upload_page.POLICY}
            await exchange.respond(HTMLResponse(upload_page.render(link), 200, headers))
    except JaildError as error:
        if error.code == "unauthenticated":
            raise JaildError("not_allowed", "The access behind this link has ended. Ask for a new one.") from None
        raise
