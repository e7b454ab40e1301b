"""One request to the control plane, from an admitted caller, and what is made of its answer."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from jaild.client import Client
from jaild.errors import JaildError

T = TypeVar("T")


@dataclass(frozen=True)
class Call:
    request: Request
    body: bytes
    client: Client  # with the caller's authority
    tenant: str | None
    user: str | None
    name: str  # of the sandbox or template in its path

    def json(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body or b"{}", type=kind)
        except (ValueError, RecursionError) as error:
            message = f"jaild cannot take this request's body: {str(error)[:200]}. Correct that, or leave it out."
            raise JaildError("invalid_argument", message) from None

    def query(self, kind: type[T]) -> T:
        given = self.request.query_params
        try:
            return msgspec.convert({key: ",".join(given.getlist(key)) for key in given}, kind, strict=False)
        except ValueError as error:
            message = f"jaild cannot take this request's query: {str(error)[:200]}. Correct that, or leave it out."
            raise JaildError("invalid_argument", message) from None


Action = Callable[[Call], Awaitable[Response]]


def answer(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), status, headers, "application/json")


def done() -> Response:
    return Response(status_code=204)


def unsupported(what: str, cure: str) -> JaildError:
    """Its status is 400, for which every SDK shows the message and none tries again."""
    return JaildError("invalid_argument", f"jaild does not support {what}. {cure}.")
