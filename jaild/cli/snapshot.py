from datetime import UTC, datetime

import click

from jaild.cli._common import json_option, print_json, print_table, user_option, with_client, workspace_option
from jaild.cli._streams import metered
from jaild.client import Client
from jaild.protocol.identity import BEFORE_RESTORE


@click.group("snapshot")
def command() -> None:
    """Save a workspace at one instant, roll it back, or fork it.

    \b
      jaild snapshot create clean
      jaild snapshot restore clean --into trial
      jaild shell --workspace trial
      jaild workspace delete trial
    """


@command.command()
@click.argument("name", required=False)
@user_option
@workspace_option
@json_option
@with_client
async def create(client: Client, name: str | None, user: str | None, workspace: str | None, as_json: bool) -> None:
    """Take a snapshot, and print its name. The workspace's calls and jobs go on."""
    with metered("Taking a snapshot", counting=False):
        snapshot = await client.create_snapshot(name, user=user, workspace=workspace)
    if as_json:
        print_json(snapshot)
    else:
        click.echo(snapshot.name)


@command.command("list")
@user_option
@click.option("--workspace", metavar="NAME", help="Only those that were taken of this workspace.")
@json_option
@with_client
async def list_(client: Client, user: str | None, workspace: str | None, as_json: bool) -> None:
    """List a user's snapshots, oldest first."""
    session = await client.session(user=user, start=False)
    snapshots = [each for each in session.snapshots if workspace in (None, each.workspace)]
    if workspace is not None and not snapshots:
        await client.session(user=user, workspace=workspace, start=False)  # which refuses an unknown name
    if as_json:
        print_json(snapshots)
        return
    print_table(
        ("NAME", "WORKSPACE", "CREATED (UTC)"),
        ((s.name, s.workspace, f"{datetime.fromtimestamp(s.created, UTC):%Y-%m-%d %H:%M:%S}") for s in snapshots),
    )


@command.command()
@click.argument("name")
@click.option("--into", metavar="NAME", help="Make this new workspace, a fork, and roll nothing back.")
@user_option
@workspace_option
@json_option
@with_client
async def restore(
    client: Client, name: str, into: str | None, user: str | None, workspace: str | None, as_json: bool
) -> None:
    """Roll a workspace back to a snapshot, or fork one from it.

    A rollback ends the workspace's jobs and contexts, and keeps its present state as the snapshot before-restore.
    """
    with metered("Restoring", counting=False):
        restored = await client.restore_snapshot(name, into, user=user, workspace=workspace)
    if as_json:
        print_json({"workspace": restored})
    elif into is None:
        click.echo(f"Rolled {restored} back to {name}. What it held is now the snapshot {BEFORE_RESTORE}.")
    else:
        click.echo(f"Made the workspace {restored} from {name}. Use it with --workspace {restored}.")


@command.command()
@click.argument("name")
@user_option
@with_client
async def delete(client: Client, name: str, user: str | None) -> None:
    """Delete a snapshot. Workspaces that were made from it stay."""
    await client.delete_snapshot(name, user=user)
    click.echo(f"Deleted the snapshot {name}.")
