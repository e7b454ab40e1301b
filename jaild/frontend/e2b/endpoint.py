"""Joins the control plane, the routes into a sandbox and previews as one API of the HTTP service."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from jaild.frontend.e2b import control
from jaild.frontend.e2b.inside.routes import Inside
from jaild.frontend.e2b.keys import Keys
from jaild.frontend.e2b.lifecycle import Lifecycle
from jaild.frontend.e2b.previews import Previews
from jaild.frontend.e2b.queries import Queries
from jaild.frontend.e2b.views import Views
from jaild.frontend.http.api import Api, Commons
from jaild.frontend.http.settings import Settings


@asynccontextmanager
async def open_e2b(settings: Settings, commons: Commons) -> AsyncIterator[Api]:
    keys, views = Keys(commons.client), Views(settings.preview_domain)
    inside = Inside(commons, keys).routes
    routes = {**control.routes(commons, Lifecycle(keys, views), Queries(views)), **inside}
    yield Api("E2B", "", routes, control.as_json, Previews(commons, settings, keys, inside).claim)
