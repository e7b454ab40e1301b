"""/files: downloads and uploads. Files pass through in pieces, so their size costs no memory."""

import posixpath
import re
from collections.abc import AsyncGenerator

import trio
from starlette.requests import Request

from jaild.errors import JaildError
from jaild.frontend.e2b.inside import signatures
from jaild.frontend.e2b.inside.agent import Agent
from jaild.frontend.e2b.inside.door import Door, Visit, is_root
from jaild.frontend.e2b.inside.replies import Stream, as_json, gathered
from jaild.frontend.e2b.inside.uploads import Upload
from jaild.frontend.e2b.keys import Keys
from jaild.frontend.http.download import attachment
from jaild.frontend.http.exchange import Exchange
from jaild.frontend.http.refusals import HttpError, require_method
from jaild.guest.runners.agent import messages
from jaild.guest.runners.agent.messages import Done, Entry

_METADATA = "x-metadata-"
_ONE_RANGE = re.compile(r"bytes=(?:([0-9]{1,18})-([0-9]{1,18})?|(-[1-9][0-9]{0,17}))")
_ANY_PAGE = {"Access-Control-Allow-Origin": "*"}  # a signature is all the authority, and a browser adds none


async def transfer(door: Door, keys: Keys, exchange: Exchange) -> None:
    query, method = exchange.request.query_params, exchange.request.method
    require_method(method, "GET", "HEAD", "POST")
    if "signature" in query and "x-access-token" not in exchange.request.headers:
        known = await keys.all()
        name = signatures.signer(query, method == "POST", known)
        visiting = door.visit_with(exchange, name, known[name])
        headers = _ANY_PAGE
    else:
        visiting, headers = door.visit(exchange), {}
    async with visiting as visit:
        is_root(query.get("username"))  # files all belong to the one account
        await (_upload if method == "POST" else _download)(visit, query.get("path"), headers)


async def _download(visit: Visit, path: str | None, headers: dict[str, str]) -> None:
    if not path:
        raise JaildError("invalid_argument", "The download has no path. Add ?path= to the address.")
    part, status, sent = _part(visit.exchange.request), 200, 0
    async with visit.enter("read") as (_, agent):
        read = messages.Read(path, part.start, part.stop) if part else messages.Read(path)
        size = (await agent.ask(read, messages.Opened)).size
        headers = headers | {"Content-Disposition": attachment(posixpath.basename(path))}
        if part and size is not None:
            if not (wanted := range(size)[part]):
                message = f"The file has {size} bytes. Ask for a range within them."
                raise HttpError(416, "invalid_argument", message, {"Content-Range": f"bytes */{size}"})
            headers["Content-Range"] = f"bytes {wanted[0]}-{wanted[-1]}/{size}"
            size, status = wanted.stop - wanted.start, 206
        headers |= {} if size is None else {"Content-Length": str(size), "Accept-Ranges": "bytes"}
        stream = Stream(visit.exchange, "application/octet-stream", headers, status)
        if visit.exchange.request.method == "GET":
            while isinstance(piece := await agent.receive(messages.Data, Done), messages.Data):
                if size is not None and (sent := sent + len(piece.data)) > size:
                    break
                stream.post(piece.data)
                await stream.flush()
            if size not in (None, sent):
                raise JaildError("sandbox_error", "The file did not have the size that was announced. Read it again.")
    await stream.flush(last=True)


def _part(request: Request) -> slice | None:
    """A file's versions have no names here, so If-Range never holds."""
    asked = _ONE_RANGE.fullmatch(request.headers.get("range", ""))
    if asked is None or request.method != "GET" or "if-range" in request.headers:
        return None
    first, last, from_the_end = asked.groups()
    return slice(int(first or from_the_end), int(last) + 1 if last else None)


async def _upload(visit: Visit, path: str | None, answer_headers: dict[str, str]) -> None:
    headers = visit.exchange.request.headers
    upload = Upload(headers.get("content-type", ""), headers.get("content-encoding", "identity").lower(), path)
    metadata = {name.removeprefix(_METADATA): value for name, value in headers.items() if name.startswith(_METADATA)}
    async with visit.enter("write") as (_, agent):
        written = await gathered(visit, _write(visit.exchange, upload, metadata, agent), _shown)
    await visit.exchange.respond(as_json(written, 200, answer_headers))


async def _write(exchange: Exchange, upload: Upload, metadata: dict[str, str], agent: Agent) -> AsyncGenerator[Entry]:
    begun = False
    async for data in exchange.body():
        for parts in upload.feed(data):
            await trio.lowlevel.checkpoint()
            for part in parts:
                if isinstance(part, bytes):
                    await agent.send_data(part)
                    continue
                if begun:
                    yield await agent.ask(Done(), Entry)
                await agent.send(messages.Write(part, metadata))
                begun = True
    upload.end()
    yield await agent.ask(Done(), Entry)


def _shown(entry: Entry) -> object:
    metadata = {"metadata": entry.metadata} if entry.metadata else {}
    return {"name": posixpath.basename(entry.path), "type": "file", "path": entry.path, **metadata}
