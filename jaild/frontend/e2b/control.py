"""The control plane's routes. Admits the caller, reads the body, and hands both to an action."""

import re
from collections.abc import Mapping
from functools import partial

from starlette.responses import Response

from jaild.errors import JaildError
from jaild.frontend.e2b import templates
from jaild.frontend.e2b.call import Action, Call, answer, unsupported
from jaild.frontend.e2b.lifecycle import Lifecycle
from jaild.frontend.e2b.queries import Queries
from jaild.frontend.http.api import Commons, Handler
from jaild.frontend.http.exchange import Exchange
from jaild.frontend.http.refusals import Refusal, require_method
from jaild.protocol.identity import DEFAULT_USER

_MAX_BODY = 256 << 10
_SANDBOX = "/sandboxes/(?P<name>[^/]{1,200})"
_ABSENT = {
    "(/v[23])?/templates(/.*)?|/default-templates": (
        "building or managing templates",
        "Name an image that the operator has added with `jaild image pull`, or set a sandbox up and snapshot it",
    ),
    "/(volumes|volumecontent)(/.*)?": ("volumes", "Use a snapshot, or a folder from the policy's [mounts]"),
    "/secrets(/.*)?": ("E2B's secrets", "Ask the operator to add the secret to the policy's [secrets]"),
    f"(/v2)?{_SANDBOX}/logs": ("a sandbox's logs", "Read each command's output; the operator has `jaild audit`"),
    "(/v2|/unstable)?/sandboxes/.*": ("this route", "docs/e2b.md lists what works"),
}


def routes(commons: Commons, life: Lifecycle, queries: Queries) -> Mapping[str, Handler]:
    """The first pattern that matches counts."""
    actions: dict[str, dict[str, Action]] = {
        "/sandboxes": {"POST": life.create, "GET": queries.list_running},
        "/v2/sandboxes": {"POST": life.create, "GET": queries.list_page},
        _SANDBOX: {"GET": queries.describe, "DELETE": life.kill},
        f"(/v2)?{_SANDBOX}/(connect|resume)": {"POST": life.connect},
        f"{_SANDBOX}/timeout": {"POST": life.set_timeout},
        f"{_SANDBOX}/pause": {"POST": life.pause},
        f"{_SANDBOX}/paused-retention": {"PUT": life.set_retention},
        f"{_SANDBOX}/fork": {"POST": life.fork},
        f"{_SANDBOX}/network": {"PUT": life.set_network},
        f"{_SANDBOX}/metrics": {"GET": queries.metrics},
        f"{_SANDBOX}/snapshots": {"POST": templates.create_snapshot},
        "/snapshots": {"GET": templates.list_snapshots},
        "/templates/aliases/(?P<name>.{1,200})": {"GET": templates.find},
        "/templates/(?!tags$)(?P<name>[^/]{1,200})": {"DELETE": templates.delete},
    }
    handlers: dict[str, Handler] = {path: partial(_serve, commons, path, each) for path, each in actions.items()}
    return handlers | {path: partial(_refuse, commons, *words) for path, words in _ABSENT.items()}


def as_json(refusal: Refusal) -> Response:
    return answer({"code": refusal.status, "message": refusal.message}, refusal.status, refusal.headers)


async def _serve(commons: Commons, pattern: str, actions: Mapping[str, Action], exchange: Exchange) -> None:
    request = exchange.request
    visitor = await commons.gate.admit(request, token=request.headers.get("x-api-key"))
    require_method(request.method, *actions)
    match = re.fullmatch(pattern, request.scope["path"])
    assert match
    who = visitor.tenant, visitor.pinned or DEFAULT_USER
    with commons.requests.hold(who, 1), commons.memory.hold(who) as take_memory:
        body = bytearray()
        async for piece in exchange.body():
            take_memory(len(piece))
            body += piece
            if len(body) > _MAX_BODY:
                cure = "Put large values in a file in the sandbox."
                raise JaildError("too_large", f"The request is over the limit of {_MAX_BODY >> 10} KiB. {cure}")
        name = match.groupdict().get("name", "")
        call = Call(request, bytes(body), visitor.client(commons.client), visitor.tenant, visitor.pinned, name)
        response = await actions[request.method](call)
        take_memory(len(response.body))
        await exchange.respond(response)


async def _refuse(commons: Commons, what: str, cure: str, exchange: Exchange) -> None:
    await commons.gate.admit(exchange.request, token=exchange.request.headers.get("x-api-key"))
    raise unsupported(what, cure)
