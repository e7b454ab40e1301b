import re
import time
from datetime import UTC, datetime

import click

from jaild.cli._common import json_option, print_json, print_table, with_client
from jaild.client import Client
from jaild.errors import JaildError, quote
from jaild.frontend.token_spelling import for_e2b, for_jaild

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_LONGEST = 36500 * 86400


@click.group("token")
def command() -> None:
    """Make, list and revoke the bearer tokens of the HTTP service. Needs root."""


@command.command("create")
@click.option("--user", metavar="ID", help="The token acts for this user alone.")
@click.option("--any-user", is_flag=True, help="The token acts for every user of the tenant: for a trusted proxy.")
@click.option("--expires", metavar="DURATION", help="Such as 90s, 30m, 12h, 30d or 2w.  [default: never]")
@click.option("--e2b", is_flag=True, help="Spell it as E2B's SDKs demand.")
@with_client
async def create(client: Client, user: str | None, any_user: bool, expires: str | None, e2b: bool) -> None:
    """Print a new token. It is stored hashed, and can't be shown again."""
    if (user is not None) == any_user:
        raise JaildError("invalid_argument", "Say whom the token is for: either --user ID or --any-user.")
    token = await client.create_token(user, lifetime=None if expires is None else _seconds(expires))
    click.echo(for_e2b(token) if e2b else token)


@command.command("list")
@json_option
@with_client
async def list_tokens(client: Client, as_json: bool) -> None:
    """List the tokens, without their secrets."""
    tokens = await client.tokens()
    if as_json:
        print_json(tokens)
        return
    print_table(
        ("ID", "TENANT", "USER", "CREATED", "EXPIRES"),
        ((t.id, t.tenant, t.user or "(any)", _date(t.created), _expiry(t.expires)) for t in tokens),
    )


@command.command("revoke")
@click.argument("token_id", metavar="ID")
@with_client
async def revoke(client: Client, token_id: str) -> None:
    """Revoke a token and its file links at once. ID is from `jaild token list`, or the token itself."""
    await client.revoke_token(for_jaild(token_id))


def _seconds(duration: str) -> float:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([smhdw]?)", duration)
    if match and 0 < (seconds := float(match[1]) * _UNITS[match[2]]) <= _LONGEST:
        return seconds
    message = f"--expires {quote(duration, 40)} is not a duration of up to 100 years. Write it like 12h or 30d."
    raise JaildError("invalid_argument", message)


def _date(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")


def _expiry(expires: float | None) -> str:
    return "never" if expires is None else _date(expires) + (" (expired)" if expires <= time.time() else "")
