import os

import click

from jaild import locations
from jaild.admin.accounts import ensure_accounts


@click.command("serve")
@click.option("--config", metavar="FILE", help="The service's settings.  [default: /etc/jaild/jaild.toml, if present]")
@click.option("--socket", metavar="PATH", help="Where to listen.  [default: /run/jaild/jaild.sock]")
@click.option("--state-dir", metavar="DIR", help="Where the workspaces live.  [default: /var/lib/jaild]")
@click.option("--policy", metavar="NAME|FILE", help="default, strict, or a file.  [default: default]")
@click.option(
    "--cgroups",
    type=click.Choice(["auto", "systemd", "cgroupfs"]),
    default="auto",
    show_default=True,
    help="What applies the limits. auto means systemd wherever it runs the host.",
)
@click.option("--embedded", is_flag=True, hidden=True)
def command(embedded: bool, **values: str | None) -> None:
    """Run the supervisor in the foreground, as root.

    It is ready when its socket accepts. SIGHUP reloads the policies, and SIGTERM stops it.
    """
    if os.geteuid() == 0:
        ensure_accounts()
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None]
    # A fresh interpreter takes this one's place, so that the daemon holds none of the command line's code.
    # The first two words are for `ps` and `pgrep`.
    argv = locations.python_command("jaild.supervisor.main", "jaild", "serve", *["--embedded"] * embedded, *flags)
    os.execv(argv[0], argv)
