import click
import tomlkit
import trio

from jaild import accounts
from jaild.admin.install import layout
from jaild.admin.policies import as_table
from jaild.admin.toolchains.recipe import Toolchains
from jaild.cli import _allow_registry
from jaild.cli._common import json_option, print_json, socket_option
from jaild.client import Client
from jaild.policy import mounts, tomlfile
from jaild.policy.config import Config, load_config
from jaild.protocol.identity import DEFAULT_USER

_name_argument = click.argument("name", required=False, metavar="[NAME|FILE]")
_policy_option = click.option("--policy", metavar="NAME|FILE", help="The same as the argument.")
_config_option = click.option("--config", metavar="FILE", help="Default: /etc/jaild/jaild.toml, if present.")


@click.group("policy")
def command() -> None:
    """Check, show, change and reload policies."""


@command.command()
@_name_argument
@_policy_option
@_config_option
def check(name: str | None, policy: str | None, config: str | None) -> None:
    """Validate a policy, or jaild.toml with every policy and language file that it names."""
    loaded = _load(name or policy, config)
    loaded.check_names(Toolchains(loaded.languages).all)
    installed = (layout.UNIT_DIRECTORY / layout.SERVICE).exists()
    for warning in sorted({line for each in loaded.policies() for line in mounts.warnings(each.mounts, installed)}):
        click.echo(f"warning: {warning}", err=True)
    click.echo(f"{name or policy or loaded.path or 'default'}: ok")


@command.command()
@_name_argument
@_policy_option
@_config_option
@click.option("--tenant", default=accounts.FRONT_END, metavar="NAME", help="Show what jaild.toml gives this tenant.")
@click.option("--user", default=DEFAULT_USER, metavar="ID", help="Show what jaild.toml gives this user.")
@json_option
def show(name: str | None, policy: str | None, config: str | None, tenant: str, user: str, as_json: bool) -> None:
    """Print the effective policy, with everything inherited filled in and passwords left out."""
    loaded = _load(name or policy, config)
    chosen = loaded.policy if name or policy else loaded.policy_for(tenant, user)
    table = as_table(chosen)
    if as_json:
        print_json(table)
    else:
        click.echo(tomlkit.dumps(table), nl=False)


@command.command()
@socket_option
def reload(socket: str | None) -> None:
    """Make the running supervisor read its policies again. Running calls go on, and a bad file changes nothing."""
    trio.run(Client(socket).reload)
    click.echo("reloaded")


command.add_command(_allow_registry.command)


def _load(name: str | None, config: str | None) -> Config:
    if name and not config and name.endswith(".toml") and tomlfile.read(name).keys() & {"host", "tenants", "policy"}:
        return load_config(name)  # it is a jaild.toml
    return load_config(config, name)
