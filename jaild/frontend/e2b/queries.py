"""Lists sandboxes, and describes and measures one."""

import time
from datetime import datetime
from typing import Annotated
from urllib.parse import parse_qsl, unquote

import trio
from msgspec import Meta, Struct
from starlette.responses import Response

from jaild.frontend.e2b import pages
from jaild.frontend.e2b.call import Call, answer, unsupported
from jaild.frontend.e2b.note import Note
from jaild.frontend.e2b.templates import untagged
from jaild.frontend.e2b.views import Views, moment, sample, state_of
from jaild.protocol.sandboxes import SandboxInfo

_SAMPLE_SECONDS = 0.1
_RECENT_SECONDS = 5


class _Filter(pages.Page):
    metadata: str = ""
    state: Annotated[str, Meta(pattern=r"\A(running|paused)(,(running|paused))*\Z")] = "running,paused"
    template: str = ""
    started_after: Annotated[datetime, Meta(tz=True)] | None = None

    def select(self, sandboxes: list[SandboxInfo]) -> list[SandboxInfo]:
        # The SDKs quote each key and value once more than a query within a query needs.
        pairs = {(unquote(key), unquote(value)) for key, value in parse_qsl(self.metadata, keep_blank_values=True)}
        return [
            info
            for info in sandboxes
            if state_of(info) in self.state
            and (self.started_after is None or moment(info.created) >= self.started_after)
            and pairs <= (note := Note.of(info)).metadata.items()
            and untagged(self.template) in ("", note.template)
        ]


class _Period(Struct):
    start: int | None = None
    end: int | None = None


class Queries:
    def __init__(self, views: Views) -> None:
        self._views = views

    async def list_page(self, call: Call) -> Response:
        asked = call.query(_Filter)
        page, headers = pages.cut(asked.select(await call.client.sandboxes(user=call.user)), asked)
        return answer([self._views.listed(info) for info in page], 200, headers)

    async def list_running(self, call: Call) -> Response:
        found = call.query(_Filter).select(await call.client.sandboxes(user=call.user))
        return answer([self._views.listed(info) for info in found if info.ends is not None])

    async def describe(self, call: Call) -> Response:
        return answer(self._views.detailed(await call.client.sandbox(call.name, user=call.user)))

    async def metrics(self, call: Call) -> Response:
        """One sample, of now. A sandbox with no jail has none."""
        asked, before = call.query(_Period), await call.client.sandbox(call.name, user=call.user)
        if asked.end is not None and asked.end < time.time() - _RECENT_SECONDS:
            raise unsupported("metrics of the past", "Leave the end out, and ask again for each sample")
        began = trio.current_time()
        await trio.sleep(_SAMPLE_SECONDS)
        after = await call.client.sandbox(call.name, user=call.user)
        if after.boot is None or after.boot != before.boot or (asked.start or 0) > time.time():
            return answer([])
        return answer([sample(after, (after.cpu_ms - before.cpu_ms) / 1000 / (trio.current_time() - began))])
