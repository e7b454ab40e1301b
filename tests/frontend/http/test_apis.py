"""Two APIs on one port, with nothing of MCP."""

from types import SimpleNamespace

import pytest
from starlette.responses import PlainTextResponse

from jaild.errors import JaildError
from jaild.frontend.drain import Drain
from jaild.frontend.http.api import Api
from jaild.frontend.http.app import App
from jaild.frontend.http.hosts import Authority
from jaild.frontend.http.settings import Settings

SETTINGS = Settings(Authority("127.0.0.1", 0), (), None, None, None, False, None, request_timeout=5, link_lifetime=5)


def api(name):
    async def greet(exchange):
        await exchange.respond(PlainTextResponse(name))

    async def refuse(_):
        raise JaildError("conflict", "No.")

    def wording(refusal):
        return PlainTextResponse(f"{name}: {refusal.code}", refusal.status, refusal.headers)

    return Api(name, f"/{name}", {f"/{name}": greet, rf"/{name}/\d+": refuse}, wording)


@pytest.mark.parametrize(
    ("name", "path", "status", "body"),
    [
        ("localhost", "/one", 200, "one"),
        ("localhost", "/two", 200, "two"),
        ("localhost", "/one/7", 409, "one: conflict"),
        ("localhost", "/two/7", 409, "two: conflict"),
        ("foreign.test", "/two", 421, "two: not_allowed"),
        ("localhost", "/two/7/more", 404, "Nothing is here. The one endpoint is /one. The two endpoint is /two.\n"),
    ],
)
async def test_each_api_gets_its_own_routes_and_words_their_refusals(name, path, status, body):
    sent = []

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "scheme": "http", "path": path, "client": ("::1", 1)}
    scope |= {"headers": [(b"host", name.encode())], "state": {"give_way": lambda: None}}
    await App([api("one"), api("two")], SimpleNamespace(drain=Drain(), oauth=None), SETTINGS)(scope, None, send)
    assert (sent[0]["status"], sent[1]["body"].decode()) == (status, body)
