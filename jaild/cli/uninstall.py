import click

from jaild import locations
from jaild.admin.install.uninstall import uninstall


@click.command("uninstall")
def command() -> None:
    """Stop and remove the systemd service. The workspaces are kept."""
    if uninstall():
        click.echo(f"The service is removed. The workspaces ({locations.STATE} by default) and /etc/jaild are kept.")
    else:
        click.echo("The service is not installed.")
