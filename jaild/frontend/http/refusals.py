"""Refusals as HTTP responses."""

from collections.abc import Callable
from dataclasses import dataclass

from starlette.responses import PlainTextResponse, Response

from jaild.errors import Code, JaildError
from jaild.protocol.shares import RETRY_SECONDS, Overloaded

_STATUS: dict[Code, int] = {
    "invalid_argument": 400,
    "unauthenticated": 401,
    "not_allowed": 403,
    "outside_workspace": 403,
    "not_found": 404,
    "conflict": 409,
    "rolled_back": 412,
    "too_large": 413,
    "busy": 503,
    "unavailable": 503,
    "workspace_full": 507,
    "host_disk_full": 507,
}


class HttpError(JaildError):
    """A refusal whose status does not follow from its code."""

    def __init__(self, status: int, code: Code, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(code, message)
        self.status, self.headers = status, headers or {}


def require_method(method: str, *allowed: str) -> None:
    if method not in allowed:
        names = ", ".join(allowed)
        raise HttpError(405, "invalid_argument", f"This address takes only {names}.", {"Allow": names})


@dataclass(frozen=True)
class Refusal:
    """All of a response but the form of its body, which each API chooses."""

    status: int
    headers: dict[str, str]
    code: Code
    message: str


Wording = Callable[[Refusal], Response]


def as_plain_text(refusal: Refusal) -> Response:
    return PlainTextResponse(refusal.message + "\n", refusal.status, refusal.headers)


def challenge(**parameters: str) -> dict[str, str]:
    """The values are jaild's and the operator's, and hold no quote or backslash."""
    named = {"realm": "jaild", **parameters}
    return {"WWW-Authenticate": "Bearer " + ", ".join(f'{name}="{value}"' for name, value in named.items() if value)}


def refusal_for(error: JaildError) -> Refusal:
    status = error.status if isinstance(error, HttpError) else _STATUS.get(error.code, 500)
    if isinstance(error, Overloaded) and error.by_caller:
        status = 429
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    if status == 401:
        headers |= challenge()
    if isinstance(error, HttpError):
        headers |= error.headers
    if status in (429, 503):
        headers["Retry-After"] = str(RETRY_SECONDS)
    return Refusal(status, headers, error.code, error.message.encode(errors="replace").decode())
