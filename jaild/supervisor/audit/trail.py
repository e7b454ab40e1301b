"""Records what one caller does, however it ends."""

from collections.abc import Iterator
from contextlib import contextmanager

from jaild.errors import JaildError
from jaild.protocol.identity import NOBODY, Who
from jaild.supervisor.audit.log import Audit


class Trail:
    def __init__(self, audit: Audit, account: str, token: str | None, workspace: str | None = None) -> None:
        self._audit, self._origin = audit, {"account": account, "token": token}
        if workspace is not None:
            self._origin["workspace"] = workspace[:64]

    def record(self, event: str, who: Who, **details: object) -> None:
        self._audit.record(event, who, **self._origin, **details)

    @contextmanager
    def audited(self, event: str, who: Who = NOBODY, **details: object) -> Iterator[dict[str, object]]:
        """The block may add to the entry that this yields, and give a `status` other than "ok"."""
        try:
            yield details
            details.setdefault("status", "ok")
        except EOFError:  # the caller has gone
            raise
        except Exception as error:
            details.update(status="refused", code=error.code if isinstance(error, JaildError) else "sandbox_error")
            raise
        finally:
            details.setdefault("status", "cancelled")
            self.record(event, who, **details)
