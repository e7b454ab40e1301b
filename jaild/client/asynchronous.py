"""The client for asyncio and trio."""

from collections.abc import AsyncIterable, Iterable
from typing import Unpack

from jaild.client.files import FileMethods
from jaild.client.in_order import InOrder, Window
from jaild.client.operator import OperatorMethods
from jaild.client.ports import PortMethods
from jaild.client.programs import Defaults, Program, Runner, several, size_of
from jaild.client.sandboxes import SandboxMethods
from jaild.client.snapshots import SnapshotMethods
from jaild.client.user import UserMethods
from jaild.errors import JaildError
from jaild.protocol.results import RunResult


class Client(UserMethods, FileMethods, SnapshotMethods, PortMethods, SandboxMethods, OperatorMethods):
    """Connects on first use, and again after the supervisor restarts. Any number of tasks may share one."""

    def run_many(
        self,
        programs: Iterable[str | bytes | Program] | AsyncIterable[str | bytes | Program],
        language: str | None = None,
        *,
        concurrency: int | None = None,
        **defaults: Unpack[Defaults],
    ) -> InOrder[str | bytes | Program, RunResult | JaildError]:
        """Run `concurrency` programs at a time, and yield each one's result, or its refusal, in their order.

        A program is its code, or a dict of `run`'s arguments. Leaving the loop kills those that are still running.
        """
        return InOrder(Runner(self, language, defaults).run, several(programs), Window(concurrency, size_of))
