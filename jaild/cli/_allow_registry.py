"""`jaild policy allow-registry`: let jails install from the index that the host's own pip or npm uses."""

import json

import click
import trio

from jaild import locations
from jaild.admin.registries.allow import propose, reload_supervisor
from jaild.admin.registries.discovery import ASK
from jaild.admin.registries.policy_file import PolicyFile


@click.command("allow-registry")
@click.argument("tool", type=click.Choice(sorted(ASK)))
@click.option("--config", metavar="FILE", help=f"The service's settings. Default: {locations.CONFIG}.")
@click.option("--policy", metavar="FILE", help="The policy file to edit. Default: the one that the settings name.")
@click.option("--socket", envvar="JAILD_SOCKET", metavar="PATH", help="The supervisor to reload.")
def command(tool: str, config: str | None, policy: str | None, socket: str | None) -> None:
    """Allow the package index that this host's pip or npm uses.

    Afterwards a plain `pip install`, `uv add` or `npm install` in a jail lands in the workspace. The host's
    registry credentials are never copied.
    """
    file = PolicyFile(config, policy)
    proposal = propose(tool, file.policy)
    for warning in proposal.warnings:
        click.echo(f"jaild: warning: {warning}", err=True)
    file.save(proposal.changes)
    click.echo(f"{file.path}:" if proposal.changes else f"{file.path} already allows {tool}'s index.")
    for key, value in proposal.redacted().items():
        click.echo(f"  {'.'.join(key)} = {json.dumps(value)}")
    socket = socket or file.socket
    if trio.run(reload_supervisor, socket):
        click.echo("The supervisor has reloaded its policies.")
    else:
        click.echo(f"No supervisor is listening on {socket}; the next one to start will read the file.")
