"""Every route into a sandbox. envd's paths and the interpreter's differ, so the port need not tell them apart."""

from collections.abc import Mapping
from functools import partial

from starlette.responses import Response

from jaild.errors import JaildError
from jaild.frontend.e2b.inside import commands, filesystem, interpreter, transfers
from jaild.frontend.e2b.inside.door import Door
from jaild.frontend.e2b.inside.replies import as_json
from jaild.frontend.e2b.keys import Keys
from jaild.frontend.http.api import Commons, Handler
from jaild.frontend.http.exchange import Exchange
from jaild.frontend.http.refusals import refusal_for, require_method

ENVD_VERSION = "0.6.4"  # the SDKs offer features by it


class Inside:
    def __init__(self, commons: Commons, keys: Keys) -> None:
        door = Door(commons, keys)
        plain: dict[str, Handler] = {
            "/health": partial(_health, door),
            "/files": partial(transfers.transfer, door, keys),
            "/execute": partial(interpreter.execute, door),
            "/contexts": partial(interpreter.contexts, door),
            "/contexts/[^/]+(/restart)?": partial(interpreter.change_context, door),
        }
        self.routes: Mapping[str, Handler] = {
            **{rf"/process\.Process/{name}": method for name, method in commands.methods(door).items()},
            **{rf"/filesystem\.Filesystem/{name}": method for name, method in filesystem.methods(door).items()},
            **{path: partial(_worded, handler) for path, handler in plain.items()},
        }


async def _health(door: Door, exchange: Exchange) -> None:
    require_method(exchange.request.method, "GET", "HEAD")
    async with door.visit(exchange) as visit:
        info = await visit.info()
        if info.ends is None or info.boot is None:
            async with visit.enter("control"):  # which wakes it, or says that it is paused or on its way out
                pass
        await exchange.respond(Response(status_code=204))


async def _worded(handler: Handler, exchange: Exchange) -> None:
    try:
        await handler(exchange)
    except JaildError as error:
        if exchange.status is not None:
            exchange.request.state.hang_up()  # so that a part is never taken for the whole
            return
        refusal = refusal_for(error)
        body = {"code": refusal.status, "message": refusal.message}
        await exchange.respond(as_json(body, refusal.status, refusal.headers))
