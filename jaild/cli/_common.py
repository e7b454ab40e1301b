"""What the client commands share: their options, their connection and their tables."""

import functools
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import click
import msgspec
import trio

from jaild.cli._embedded import own_supervisor, reach_supervisor
from jaild.client import Client, RunResult
from jaild.frontend.mcp.results import workspace_run_result

socket_option = click.option(
    "--socket", envvar="JAILD_SOCKET", show_envvar=True, metavar="PATH", help="The supervisor's socket."
)
tenant_option = click.option("--tenant", metavar="NAME", help="Act for this tenant (root only).")
user_option = click.option("--user", envvar="JAILD_USER", metavar="ID", help="Whose workspace.  [default: default]")
workspace_option = click.option("--workspace", metavar="NAME", help="Which of the user's workspaces.  [default: main]")
policy_option = click.option(
    "--policy",
    "own_policy",
    metavar="NAME|FILE",
    help="Start a supervisor under this policy, such as batch, for this command alone (root only).",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def with_client(body: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
    """Adds --socket and --tenant, and runs `body(client, ...)` on trio. What it returns is the exit code."""

    @socket_option
    @tenant_option
    @functools.wraps(body)
    def command(socket: str | None, tenant: str | None, own_policy: str | None = None, **arguments: Any) -> None:
        async def main(path: str) -> int | None:
            async with Client(path, tenant=tenant) as client:
                return await body(client.with_notices(show_notice), **arguments)

        try:
            with own_supervisor(own_policy, socket) if own_policy else reach_supervisor(socket) as path:
                code = trio.run(main, path)
        except* KeyboardInterrupt:
            code = 130
        sys.exit(code or 0)

    return command


def show_notice(text: str) -> None:
    click.echo(f"jaild: {harmless(text)}", err=True)


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def harmless(text: object) -> str:
    """Someone else's text, with nothing left that a terminal would obey."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in str(text))


def unshown_figures(result: RunResult) -> list[str]:
    if not (count := len(result.figures)):
        return []
    figures = "A figure was" if count == 1 else f"{count} figures were"
    return [f"{figures} not shown, because this command prints only text. Use savefig, and then `jaild cp`."]


def run_as_json(result: RunResult) -> dict[str, Any]:
    return workspace_run_result(result) | {"language": result.language, "notes": result.notes + unshown_figures(result)}


async def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:
            await trio.lowlevel.wait_writable(fd)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(harmless(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)
