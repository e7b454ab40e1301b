import os
import sys
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial

import click

from jaild.cli._common import harmless, json_option, print_json, print_table, user_option, with_client, workspace_option
from jaild.cli._streams import metered, whole_file
from jaild.client import Client
from jaild.errors import JaildError
from jaild.policy.sizes import Size

_user_argument = click.argument("user", metavar="ID")
_file_argument = click.argument("path", metavar="FILE")


@click.group("workspace")
def command() -> None:
    """List, export, import, resize, reset and delete workspaces. `jaild snapshot restore --into` makes one."""


@command.command("list")
@click.option("--user", metavar="ID", help="Only this user's.")
@json_option
@with_client
async def list_(client: Client, user: str | None, as_json: bool) -> None:
    """List the workspaces, with their quotas and what they take of the host's disk."""
    workspaces = [each for each in await client.workspaces() if user in (None, each.user)]
    if as_json:
        print_json(workspaces)
        return
    clustered = any(each.host for each in workspaces)
    print_table(
        ("TENANT", "USER", "NAME", "STATE", "ON DISK", "QUOTA", "SNAPSHOTS", "CREATED", *["HOST"] * clustered),
        (
            (
                each.tenant,
                each.user,
                each.name,
                "disabled" if each.disabled else "active" if each.active else "idle",
                Size(each.host_bytes),
                Size(each.quota),
                f"{each.snapshots} ({Size(each.snapshot_bytes)})" if each.snapshots else "-",
                f"{datetime.fromtimestamp(each.created, UTC):%Y-%m-%d}" if each.created else "-",
                *[each.host or "-"] * clustered,
            )
            for each in workspaces
        ),
    )


@command.command()
@_user_argument
@_file_argument
@workspace_option
@with_client
async def export(client: Client, user: str, path: str, workspace: str | None) -> None:
    """Write a user's files, as they are at one instant, to a tar archive. FILE may be - for stdout."""
    if path == "-" and sys.stdout.isatty():
        raise JaildError("invalid_argument", "An archive is not for a terminal. Name a file, or pipe it somewhere.")
    with metered(f"Exporting {user[:40]}") as meter, whole_file(path) as file:
        notes = await client.export_workspace(partial(meter.write, file), user=user, workspace=workspace)
    _warn(notes)


@command.command("import")
@_user_argument
@_file_argument
@workspace_option
@click.option("--replace", is_flag=True, help="Discard the files that the workspace has now.")
@with_client
async def import_(client: Client, user: str, path: str, workspace: str | None, replace: bool) -> None:
    """Make a tar archive a user's whole workspace, and end its session. FILE may be - for stdin.

    The archive may be compressed with gzip, bzip2 or xz. If anything fails, the workspace is unchanged.
    """
    size = os.path.getsize(path) if os.path.isfile(path) else None
    with (
        metered(f"Importing {user[:40]}", size) as meter,
        nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file,
    ):
        notes = await client.import_workspace(meter.read(file), user=user, workspace=workspace, replace=replace)
    _warn(notes)


@command.command()
@_user_argument
@click.argument("size", type=Size.parse)
@workspace_option
@with_client
async def resize(client: Client, user: str, size: Size, workspace: str | None) -> None:
    """Grow or shrink a workspace to SIZE, such as 10GiB, and end its session. Needs root."""
    with metered(f"Resizing {user[:40]}", counting=False):
        resized = await client.resize_workspace(user, size, workspace=workspace)
    which = f"workspace {workspace}" if workspace else "workspace"
    click.echo(f"The {which} of {harmless(user)} is now {Size(resized.quota)}.")


@command.command()
@click.argument("name")
@user_option
@with_client
async def delete(client: Client, name: str, user: str | None) -> None:
    """Delete a named workspace, with its files and jobs. Never main: `jaild user purge` removes all of a user's."""
    await client.delete_workspace(name, user=user)
    click.echo(f"Deleted the workspace {name}.")


@command.command("reset-system")
@user_option
@workspace_option
@with_client
async def reset_system(client: Client, user: str | None, workspace: str | None) -> None:
    """Discard what sudo has installed or changed in a workspace's system. Its files stay, and its session ends."""
    await client.stop_session(user=user, workspace=workspace, reset_system=True)
    click.echo("The workspace's system is as its image has it.")


def _warn(notes: list[str]) -> None:
    for note in notes:
        click.echo(f"jaild: {harmless(note)}", err=True)
