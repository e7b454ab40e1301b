import re
import time
from datetime import UTC, datetime
from typing import Any

import click

from jaild.cli._common import json_option, print_json, print_table, with_client
from jaild.client import Client

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_COLUMNS = ("tenant", "user", "event", "status")


def _moment(text: str) -> float:
    if match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])", text):
        return time.time() - float(match[1]) * _UNITS[match[2]]
    if re.fullmatch(r"[0-9]{9,11}(\.[0-9]+)?", text):
        return float(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("write an age such as 15m, 2h or 7d, or a time such as 2026-03-01T09:00") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


@click.command("audit")
@click.option("--user", metavar="ID", help="Only this user's entries.")
@click.option("--event", metavar="NAME", help="Only this kind of entry, such as run or refused.")
@click.option("--since", type=_moment, metavar="TIME", help="An age (15m, 2h, 7d), or a time (UTC unless it says).")
@click.option("--until", type=_moment, metavar="TIME", help="Likewise.")
@click.option(
    "-n", "--limit", type=click.IntRange(0), default=1000, show_default=True, help="The last N entries; 0 for all."
)
@json_option
@with_client
async def command(
    client: Client,
    user: str | None,
    event: str | None,
    since: float | None,
    until: float | None,
    limit: int,
    as_json: bool,
) -> None:
    """Show who ran what, when, and how it ended, oldest first."""
    entries = await client.audit(user=user, event=event, since=since, until=until, limit=limit + 1 if limit else None)
    if len(entries) > limit > 0:
        click.echo(f"jaild: showing the last {limit} entries; --limit 0 shows all", err=True)
        del entries[0]
    if as_json:
        print_json(entries)
    else:
        print_table(("TIME (UTC)", *map(str.upper, _COLUMNS), "DETAILS"), map(_row, entries))


def _row(entry: dict[str, Any]) -> list[str]:
    when = f"{datetime.fromtimestamp(entry.pop('time'), UTC):%Y-%m-%d %H:%M:%S}"
    cells = [entry.pop(column, None) or "-" for column in _COLUMNS]
    entry |= entry.pop("usage", None) or {}
    if entry.get("sha256"):
        entry["sha256"] = entry["sha256"][:12]
    return [when, *cells, " ".join(f"{key}={value}" for key, value in entry.items() if value is not None)]
