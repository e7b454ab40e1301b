import click

from jaild import __version__
from jaild.admin.install import access, layout
from jaild.admin.install.install import install
from jaild.admin.toolchains.batch import upgrade_languages
from jaild.errors import JaildError
from jaild.policy.config import load_config


@click.command("install")
@click.option("--for", "grant", multiple=True, metavar="ACCOUNT", help="Give this account access now (repeatable).")
@click.option("--revoke", multiple=True, metavar="ACCOUNT", help="Take back what --for gave (repeatable).")
@click.option("--http", "bind", metavar="ADDR:PORT", help="Also serve MCP over HTTP, to holders of a token.")
@click.option("--oauth-issuer", "issuer", metavar="URL", help="Let this provider's users in too. '' turns OAuth off.")
@click.option("--e2b/--no-e2b", default=None, help="Also serve E2B's API on the HTTP port, or no longer.")
@click.option("--preview-domain", "domain", metavar="DOMAIN[:PORT]", help="Serve sandboxes' ports below it. '' stops.")
def command(
    grant: tuple[str, ...],
    revoke: tuple[str, ...],
    bind: str | None,
    issuer: str | None,
    e2b: bool | None,
    domain: str | None,
) -> None:
    """Install this copy of jaild as a systemd service, or upgrade to it.

    It restarts the service, which ends running calls and jobs. If the new one cannot run code, the previous one is
    put back. Earlier flags' choices are kept. Then it brings the installed toolchains up to date.
    """
    install(grant, revoke, bind, issuer, e2b, domain)
    try:
        upgrade_languages(load_config().languages)
    except JaildError as error:  # the service runs with the toolchains that it had, also on a host with no network
        click.echo(f"jaild: {error.message}", err=True)
    click.echo(f"jaild {__version__} is running. `jaild doctor` proves each layer.")
    click.echo(f"Accounts with access: {', '.join(['root', *access.listed()])}, and the group jaild.")
    if bind:
        click.echo(f"MCP is at {bind}/mcp. Make a token with `sudo jaild token create --user ID`.")
    if e2b:
        click.echo("`jaild client-config e2b --url URL` prints the variables that lead E2B's SDKs here.")
    for link, target in layout.COMMANDS.items():
        if not link.is_symlink():
            click.echo(f"{link} is not this install's, and was left alone. Use {target}.")
