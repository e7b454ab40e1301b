"""`jaild image`: pull, make, list and remove the container images that jails can have as their system."""

import time

import click
import trio

from jaild.admin.images import bootstrap, pull, remove
from jaild.admin.images.adding import Added
from jaild.admin.images.budget import DEFAULT_MAX_SIZE
from jaild.admin.images.store import Shelf
from jaild.admin.registries.allow import reload_supervisor
from jaild.cli._common import json_option, print_json, print_table
from jaild.policy.config import Config, load_config
from jaild.policy.sizes import Size

_config = click.option("--config", metavar="FILE", help="The jaild.toml that names the store and the policies.")
_socket = click.option("--socket", envvar="JAILD_SOCKET", metavar="PATH", help="The supervisor to reload.")
_max_size = click.option(
    "--max-size",
    type=Size.parse,
    default=str(DEFAULT_MAX_SIZE),
    show_default=True,
    metavar="SIZE",
    help="Refuse an image that is larger, packed or unpacked.",
)


@click.group()
def command() -> None:
    """Manage the images that a policy's system.image can name."""


@command.command("pull")
@click.argument("reference", metavar="REF")
@click.option("--name", metavar="NAME", help="What policies call it. Default: from REF, as python-3.12.")
@_max_size
@_config
@_socket
def pull_command(reference: str, name: str | None, max_size: Size, config: str | None, socket: str | None) -> None:
    """Fetch and unpack an OCI or Docker image.

    REF is [HOST/]NAME[:TAG][@DIGEST] in a registry, or as skopeo takes it: docker://..., oci:FOLDER[:TAG],
    oci-archive:FILE, docker-archive:FILE, dir:FOLDER or docker-daemon:NAME.
    """
    loaded = load_config(config, socket=socket)
    _report(loaded, pull.pull(loaded, reference, name, max_size))


@command.command("bootstrap")
@click.argument("name")
@click.option("--include", multiple=True, metavar="PKG,...", help="Install these packages too.")
@click.option("--minimal", is_flag=True, help="Only apt and the essential packages: no Python, Node, git or curl.")
@_max_size
@_config
@_socket
def bootstrap_command(
    name: str, include: tuple[str, ...], minimal: bool, max_size: Size, config: str | None, socket: str | None
) -> None:
    """Make a Debian image from this host's apt sources."""
    loaded = load_config(config, socket=socket)
    packages = " ".join(include).replace(",", " ").split()
    _report(loaded, bootstrap.bootstrap(loaded, name, packages, minimal, max_size))


@command.command("list")
@json_option
@_config
def list_command(as_json: bool, config: str | None) -> None:
    """Show each name, and each image that has lost its name."""
    shelf = Shelf(load_config(config))
    shelf.tidy()
    names, digests = shelf.named(), shelf.digests()
    entries = [*names.items(), *((None, digest) for digest in digests if digest not in names.values())]
    images = [(name, shelf.manifest(digest)) for name, digest in entries if digest in digests]
    if as_json:
        fields = ("digest", "reference", "created", "size")
        print_json([{"name": name} | {key: getattr(image, key) for key in fields} for name, image in images])
        return
    rows = [
        (name or "-", _short(image.digest), Size(image.size), _day(image.created), image.reference)
        for name, image in images
    ]
    print_table(("NAME", "DIGEST", "SIZE", "ADDED", "FROM"), rows)


@command.command("remove")
@click.argument("which", metavar="NAME|DIGEST")
@_config
def remove_command(which: str, config: str | None) -> None:
    """Remove a name, and the image's files with its last name. An image that is in use stays."""
    removed = remove.remove(load_config(config), which)
    if removed.kept_by:
        click.echo(f"Removed the name {which}. The image stays, as {', '.join(removed.kept_by)}.")
    else:
        click.echo(f"Removed {removed.digest}.")


def _report(config: Config, added: Added) -> None:
    image, used = added.manifest, any(policy.system.image == added.name for policy in config.policies())
    click.echo(f"{added.name} is {image.digest} ({Size(image.size)}{'' if added.is_new else ', stored already'}).")
    if added.replaced:
        click.echo(
            f"The name was {_short(added.replaced)}'s. That image is kept, since what workspaces have installed may "
            f"stand on it; `jaild image remove {_short(added.replaced)}` deletes it."
        )
    if (used or added.replaced is not None) and trio.run(reload_supervisor, config.socket, "The image is stored"):
        click.echo("The supervisor has reloaded its policies.")
    elif added.replaced:
        click.echo("A running supervisor takes the new image at its next `jaild policy reload`.")
    elif not used:
        click.echo(f'To use it, set image = "{added.name}" under [system] in a policy.')


def _short(digest: str) -> str:
    return digest[: len("sha256:") + 12]


def _day(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
