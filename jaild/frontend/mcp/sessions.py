"""The `Mcp-Session-Id` of the protocol revisions before 2026-07-28.

Their clients cancel a call with a second request, which names it by an id that is unique only within the session.
So a session here is just a label on the calls in progress. Nothing is kept for a quiet one, and it outlives a restart.
"""

import re
import secrets
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import trio

from jaild.errors import JaildError

HEADER = "mcp-session-id"
_MAX_ENDED = 4096

Session = tuple[Hashable, str]  # with its owner, so that knowing the label gives nobody else any power
RequestId = int | str


def new_label() -> str:
    return secrets.token_hex(16)


class Sessions:
    def __init__(self) -> None:
        self._calls: dict[Session, dict[trio.CancelScope, RequestId | None]] = {}
        self._ended: dict[Session, None] = {}  # oldest first

    def find(self, owner: Hashable, label: str) -> Session:
        if not re.fullmatch("[0-9a-f]{32}", label) or (owner, label) in self._ended:
            raise JaildError("not_found", "This MCP session has ended. Initialize a new one; your files are kept.")
        return owner, label

    @contextmanager
    def cancellable(self, session: Session, request_id: RequestId | None) -> Iterator[trio.CancelScope]:
        calls = self._calls.setdefault(session, {})
        with trio.CancelScope() as scope:
            calls[scope] = request_id
            try:
                yield scope
            finally:
                del calls[scope]
                if not calls:
                    del self._calls[session]

    def cancel(self, session: Session, request_id: RequestId) -> None:
        for scope, its_id in self._calls.get(session, {}).items():
            if its_id == request_id:
                scope.cancel()

    def end(self, session: Session) -> None:
        for scope in self._calls.get(session, {}):
            scope.cancel()
        self._ended[session] = None
        if len(self._ended) > _MAX_ENDED:
            del self._ended[next(iter(self._ended))]
