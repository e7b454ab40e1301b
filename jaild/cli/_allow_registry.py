"""`jaild policy allow-registry`: let jails install from the index that the host's own tool uses."""

import json

import click
import trio

from jaild import locations
from jaild.admin.registries.allow import TOOLS, propose, reload_supervisor
from jaild.admin.registries.policy_file import PolicyFile
from jaild.cli._common import harmless


@click.command("allow-registry")
@click.argument("tool", type=click.Choice(TOOLS))
@click.option("--config", metavar="FILE", help=f"The service's settings. Default: {locations.CONFIG}.")
@click.option("--policy", metavar="FILE", help="The policy file to edit. Default: the one that the settings name.")
@click.option("--socket", envvar="JAILD_SOCKET", metavar="PATH", help="The supervisor to reload.")
@click.option("--no-credentials", is_flag=True, help="Leave out the credentials that the host has for the index.")
def command(tool: str, config: str | None, policy: str | None, socket: str | None, no_credentials: bool) -> None:
    """Allow the package index that this host's apt, pip, npm, cargo or go uses.

    Afterwards a plain `pip install`, `uv add`, `npm install`, `cargo add` or `go get` works in a jail. The host's
    credentials for the index become a secret, which jails use but never see.

    For `sudo apt-get install`, the policy also gets a writable system. If it names no image, one is made from this
    host's apt sources, and jails then see that image's languages in place of the host's toolchains.
    """
    file = PolicyFile(config, policy)
    proposal = propose(tool, file, not no_credentials)
    for warning in proposal.warnings:
        click.echo(f"jaild: warning: {harmless(warning)}", err=True)
    file.save(proposal.changes, proposal.values)
    click.echo(f"{file.path}:" if proposal.changes else f"{file.path} already allows {tool}'s index.")
    for key, value in proposal.redacted().items():
        click.echo(f"  {'.'.join(key)} {'is removed' if value is None else f'= {json.dumps(value)}'}")
    for path, kept in proposal.values.items():
        saved = f"Saved a credential as {path}. Jails never see it, but can do all that it allows, even publish."
        click.echo(saved if kept else f"Deleted {path}, which is no longer used.")
    if ("system", "image") in proposal.changes:
        click.echo(
            "Jails now see this image and its languages, such as Python and Node, in place of the host's toolchains "
            "and Python libraries. To go back, remove image and writable from [system]."
        )
    socket = socket or file.socket
    if trio.run(reload_supervisor, socket):
        click.echo("The supervisor has reloaded its policies.")
    else:
        click.echo(f"No supervisor is listening on {socket}; the next one to start will read the file.")
