import functools
import os
import signal
import socket as sockets
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, closing

import click
import trio

from jaild.cli._common import harmless, socket_option, tenant_option, user_option, workspace_option
from jaild.cli._embedded import reach_supervisor
from jaild.cli._project_flags import history_option, include_option
from jaild.cli._streams import Meter, metered
from jaild.client import loops
from jaild.client.connection import Connection
from jaild.project.memory import Memory
from jaild.project.owner import become_owner
from jaild.project.patch import patch
from jaild.project.pull import pull
from jaild.project.push import push
from jaild.project.remote import Place
from jaild.project.sides import Project, Report, Sides, both_sides, explained

_MOST_PUSHED_NAMES = 20
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.group("project")
def command() -> None:
    """Work on a folder of this host in a workspace.

    What git ignores stays out. A file that changed on both sides is a conflict: both versions are kept, and the exit
    code is 1.

    \b
      jaild project push ~/shop
      jaild project diff ~/shop
      jaild project pull ~/shop
    """


def _on_both_sides(body: Callable[[Sides], Callable[[], Report]]) -> Callable[..., None]:
    """`body` does the work, and returns what prints it, which must not keep a jail waiting."""

    @click.argument("folder", metavar="DIR")
    @include_option
    @user_option
    @workspace_option
    @socket_option
    @tenant_option
    @functools.wraps(body)
    def run(
        folder: str,
        globs: tuple[str, ...],
        user: str | None,
        workspace: str | None,
        socket: str | None,
        tenant: str | None,
        no_history: bool = False,
    ) -> None:
        project = Project(os.path.realpath(folder) if folder else "", globs, not no_history, _metered)
        try:
            with reach_supervisor(socket) as path, trio.run(_connect, path) as connection:
                with explained():
                    memory = Memory()
                become_owner(project.root)
                with closing(memory), both_sides(project, memory, connection, Place(tenant, user, workspace)) as sides:
                    show = body(sides)
        except KeyboardInterrupt:
            sys.exit(130)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        report = show()
        for line in report.notes + report.problems:
            click.echo(f"jaild: {harmless(line)}", err=True)
        sys.exit(bool(report.problems))

    return run


def _metered(label: str, total: int | None) -> AbstractContextManager[Meter]:
    return metered(label, total, counting=total is not None)


async def _connect(path: str) -> sockets.socket:
    return (await Connection.open(path, loops.running())).socket


@command.command("push")
@history_option
@_on_both_sides
def _push(sides: Sides) -> Callable[[], Report]:
    """Bring DIR into the workspace, or what changed in it since."""
    return functools.partial(_summary, push(sides), sides, "Pushed {} to {}", _MOST_PUSHED_NAMES)


@command.command("pull")
@_on_both_sides
def _pull(sides: Sides) -> Callable[[], Report]:
    """Apply the changes in the workspace's copy to DIR."""
    return functools.partial(_summary, pull(sides), sides, "Pulled {} from {}", sys.maxsize)


@command.command("diff")
@_on_both_sides
def _diff(sides: Sides) -> Callable[[], Report]:
    """Print the changes in the workspace's copy as a patch."""
    return functools.partial(_print_patch, *patch(sides))


def _summary(report: Report, sides: Sides, sentence: str, most_names: int) -> Report:
    count = len(report.changed)
    for path, (old, new) in sorted(report.changed.items()) if count <= most_names else ():
        word, colour = ("deleted", "red") if not new else ("changed", "yellow") if old else ("added  ", "green")
        click.echo(f"{_styled(word, colour)} {harmless(path)}")
    copy = sides.remote.path + (f" in the workspace {name}" if (name := sides.remote.place.workspace) else "")
    click.echo(sentence.format(f"{count or 'no'} change{'s' * (count != 1)}", harmless(copy)))
    return report


def _print_patch(text: bytes, report: Report) -> Report:
    """Exact in a pipe or a file. A terminal gets colour, and nothing that it would obey."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()
        return report
    part = "header"
    for line in text.decode(errors="backslashreplace").split("\n")[:-1]:
        part = "header" if line.startswith("diff --git ") else "hunk" if line.startswith("@@") else part
        shown = "\t".join(map(harmless, line.removesuffix("\r").split("\t")))
        if part != "binary":
            click.echo(_styled(shown, _COLOURS.get(line[:1]) if part == "hunk" else None, bold=part == "header"))
        if line == "GIT binary patch":
            part = "binary"
    return report


def _styled(text: str, colour: str | None, bold: bool = False) -> str:
    plain = os.environ.get("NO_COLOR") or not (colour or bold)
    return text if plain else click.style(text, fg=colour, bold=bold or None)
