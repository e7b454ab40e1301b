"""The one exception that crosses process boundaries."""

from typing import Literal

Code = Literal[
    "invalid_argument",
    "invalid_config",
    "not_found",
    "outside_workspace",
    "workspace_full",
    "too_large",
    "language_unavailable",
    "not_allowed",
    "unauthenticated",
    "conflict",
    "rolled_back",
    "busy",
    "host_disk_full",
    "unavailable",
    "sandbox_error",
]


class JaildError(Exception):
    """A refusal: a stable code for programs, and a sentence that names the cause and the way forward."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code: Code = code
        self.message = message


def first_of(error: BaseException) -> BaseException:
    """The exception itself, out of the groups in which nurseries have wrapped it."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def quote(text: str, limit: int = 200) -> str:
    """Someone else's text, made safe and short enough for a message or a log line."""
    return repr(text[:limit]) + ("…" if len(text) > limit else "")
