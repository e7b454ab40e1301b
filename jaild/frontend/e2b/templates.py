"""What a sandbox starts from: the policy's system, one of the user's snapshots, or an image."""

import secrets
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, field
from starlette.responses import Response

from jaild.errors import JaildError, quote
from jaild.frontend.e2b import pages
from jaild.frontend.e2b.call import Call, answer, done, unsupported

BUILT_IN = ("base", "code-interpreter-v1")


class Start(NamedTuple):
    name: str
    snapshot: str | None = None
    image: str | None = None


class _Snapshot(Struct):
    name: Annotated[str, Meta(max_length=200)] | None = None
    memory: bool = False


class _Filter(pages.Page):
    sandbox: str | None = field(default=None, name="sandboxID")
    name: str | None = None


def untagged(template: str) -> str:
    """A template here has one version, which E2B would call by this tag."""
    return template.removesuffix(":default")


async def resolve(call: Call, template: str) -> Start:
    """A user's snapshot hides an image of the same name, so that adding an image changes no program."""
    if (name := untagged(template)) in BUILT_IN:
        return Start(name)
    session = await call.client.session(user=call.user, start=False)
    if any(each.name == name for each in session.snapshots):
        return Start(name, snapshot=name)
    return Start(name, image=name)


async def find(call: Call) -> Response:
    start = await resolve(call, call.name)
    if start.image and start.image not in (await call.client.session(user=call.user, start=False)).images:
        raise JaildError("not_found", f"No image or snapshot is called {quote(start.name)}. Check the name.")
    return answer({"templateID": start.name, "public": start.snapshot is None})


async def create_snapshot(call: Call) -> Response:
    asked = call.json(_Snapshot)
    await call.client.sandbox(call.name, user=call.user)
    if asked.memory:
        raise unsupported("snapshots of memory", "Leave the mode out for one of the files, or pause the sandbox")
    # The supervisor's own names come round again after a deletion, and an old id would then start something else.
    name = untagged(asked.name) if asked.name else secrets.token_hex(10)
    if name in BUILT_IN:
        raise JaildError("invalid_argument", f"{name} is the name of the policy's system. Choose another.")
    await call.client.create_snapshot(name, user=call.user, workspace=call.name)
    return answer(_view(name), 201)


async def list_snapshots(call: Call) -> Response:
    asked = call.query(_Filter)
    found = [
        each
        for each in (await call.client.session(user=call.user, start=False)).snapshots
        if asked.sandbox in (None, each.workspace) and (not asked.name or untagged(asked.name) == each.name)
    ]
    page, headers = pages.cut(found, asked)
    return answer([_view(each.name) for each in page], 200, headers)


async def delete(call: Call) -> Response:
    start = await resolve(call, call.name)
    if start.snapshot is None:
        await find(call)
        raise unsupported("deleting an image", "Only snapshots are yours to delete; the operator has `jaild image`")
    await call.client.delete_snapshot(start.snapshot, user=call.user)
    return done()


def _view(name: str) -> dict[str, object]:
    return {"snapshotID": name, "names": [name]}
