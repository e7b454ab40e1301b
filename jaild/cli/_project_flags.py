"""The flags that `project`, `mcp` and `client-config` share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from jaild.errors import JaildError

F = TypeVar("F", bound=Callable[..., Any])

include_option = click.option(
    "--include",
    "globs",
    multiple=True,
    metavar="GLOB",
    help="Also take the project's files that match, though git ignores them (repeatable).",
)
history_option = click.option("--no-history", is_flag=True, help="Leave the project's git history out.")


def project_options(command: F) -> F:
    folder = click.option("--project", metavar="DIR", help="Keep a copy of this folder in the workspace.")
    back = click.option("--write-back", is_flag=True, help="Apply the copy's changes to DIR after each call.")
    return folder(back(include_option(history_option(command))))


def require_project(project: str | None, write_back: bool, globs: tuple[str, ...], no_history: bool) -> None:
    if project == "":
        raise JaildError("invalid_argument", "--project names nothing. Give the project's folder, or leave it out.")
    for flag, given in (("--write-back", write_back), ("--include", globs), ("--no-history", no_history)):
        if given and project is None:
            raise JaildError("invalid_argument", f"{flag} needs a project. Add --project DIR.")
