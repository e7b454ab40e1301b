"""From a tools/call to its result as MCP spells it, whichever transport carries them."""

import base64
import logging
from collections.abc import Awaitable, Callable

import msgspec
import trio

from jaild.errors import JaildError
from jaild.frontend.drain import SECONDS, Drain
from jaild.frontend.mcp.tool import Json, Outcome
from jaild.frontend.mcp.toolbox import Caller, Toolbox, UnknownTool

Progress = Callable[[int, str], Awaitable[None]]

_PROGRESS_SECONDS = 1
log = logging.getLogger("jaild")


async def answer(
    toolbox: Toolbox, drain: Drain, caller: Caller, name: str, arguments: Json, progress: Progress | None
) -> Json | UnknownTool:
    if progress is not None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_tick, progress)
            result = await answer(toolbox, drain, caller, name, arguments, None)
            nursery.cancel_scope.cancel()
        return result
    only_waits = "read_job" in (name, arguments.get("tool"))
    try:
        with drain.admitted(0 if only_waits else SECONDS):
            return _result(await toolbox.call(caller, name, arguments))
    except UnknownTool as error:
        return error
    except JaildError as error:
        return _refusal(error)
    except Exception:
        log.exception("%r failed", name[:60])
        return _refusal(JaildError("sandbox_error", "jaild's front end failed. Try again, or tell the operator."))


async def _tick(progress: Progress) -> None:
    """Many clients give up on a silent call after a minute."""
    seconds = 0
    while True:
        await trio.sleep(_PROGRESS_SECONDS)
        seconds += _PROGRESS_SECONDS
        await progress(seconds, f"still running after {seconds} s")


def _result(outcome: Outcome) -> Json:
    content = [{"type": "text", "text": msgspec.json.encode(outcome.result).decode()}]
    for data, mime_type in outcome.images:
        content.append({"type": "image", "data": base64.b64encode(data).decode(), "mimeType": mime_type})
    # Some clients show a model structuredContent alone when there is any, which would hide the images.
    if outcome.images and not outcome.has_schema:
        return {"content": content, "isError": outcome.is_error}
    return {"content": content, "structuredContent": outcome.result, "isError": outcome.is_error}


def _refusal(error: JaildError) -> Json:
    text = error.message.encode(errors="replace").decode()
    return {"content": [{"type": "text", "text": text}], "isError": True, "_meta": {"code": error.code}}
