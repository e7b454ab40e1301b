import functools
import logging
import os
import pwd
import subprocess
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

import click
import trio

from jaild import accounts, locations
from jaild.admin.accounts import become_front_end
from jaild.admin.install import cluster_unit
from jaild.cli._common import harmless, json_option, print_json, print_table, show_notice, socket_option
from jaild.cluster.operator import Operator
from jaild.errors import JaildError

_host_argument = click.argument("host", required=False)


def _as_operator(body: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    @socket_option
    @functools.wraps(body)
    def command(socket: str | None, **arguments: Any) -> None:
        async def main() -> None:
            async with Operator(socket) as operator:
                await body(operator.with_notices(show_notice), **arguments)

        trio.run(main)

    return command


@click.group("cluster")
def command() -> None:
    """Spread users over many hosts. [cluster] in jaild.toml has the settings. Needs root."""


@command.command()
@click.option("--set-aside", is_flag=True, help="If the cluster has one of this host's users, keep this copy aside.")
@_as_operator
async def join(operator: Operator, set_aside: bool) -> None:
    """Join, with this host's workspaces and tokens. After a drain, take users again."""
    await operator.reload()
    if not (await operator.standing()).settings:
        raise JaildError("invalid_config", "jaild.toml has no [cluster]. docs/cluster.md says what goes there.")
    flags = ["--socket", operator.socket, *["--set-aside"] * set_aside]
    if status := (
        await trio.run_process(
            locations.python_command("jaild.cli", "cluster", "enter", *flags), stdin=subprocess.DEVNULL, check=False
        )
    ).returncode:
        sys.exit(status)
    if cluster_unit.serves(operator.socket):
        cluster_unit.start()
        if not await cluster_unit.attaches(operator):
            words = cluster_unit.last_words()
            raise JaildError("unavailable", f"The host has joined, but its agent did not start.{words}")
    with trio.move_on_after(2):  # for one that was started by hand
        while not (await operator.standing()).attached:
            await trio.sleep(0.1)
    if not (await operator.standing()).attached:
        click.echo("Now run `jaild cluster agent`, under your process manager. Until then this host serves no user.")
    elif (problem := await cluster_unit.why_not_serving(operator)) is not None:
        raise JaildError("unavailable", f"The host has joined, but does not serve yet. {problem}")


@command.command(hidden=True)
@click.option("--set-aside", is_flag=True)
@socket_option
def enter(socket: str | None, set_aside: bool) -> None:
    """The part of `join` that speaks to etcd and the store, which root never does."""
    from jaild.cluster import joining

    _become_agent()
    click.echo(harmless(trio.run(joining.join, socket or locations.SOCKET, set_aside)))


@command.command()
@socket_option
def agent(socket: str | None) -> None:
    """Run the cluster agent in the foreground, as jaild-cluster.service does.

    Started as root, it becomes the account jaild-cluster. It waits until the host has joined.
    """
    from jaild.cluster.agent import run

    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(format=f"{stamp}%(levelname)s %(message)s")
    logging.getLogger("jaild").setLevel(logging.INFO)
    _become_agent()
    trio.run(run, os.path.abspath(socket or locations.SOCKET))


def _become_agent() -> None:
    if os.geteuid() == 0:
        become_front_end(accounts.CLUSTER)
    elif pwd.getpwuid(os.geteuid()).pw_name != accounts.CLUSTER:
        raise JaildError("not_allowed", f"The agent runs as {accounts.CLUSTER}. Start it with sudo.")


@command.command()
@click.option("--users", is_flag=True, help="Also list each user's host and newest checkpoint.")
@json_option
@_as_operator
async def status(operator: Operator, users: bool, as_json: bool) -> None:
    """List the hosts, and the copies that were kept aside after a fail-over."""
    found = await operator.status(users=users)
    if as_json:
        print_json(found)
        return
    print_table(
        ("HOST", "ADDRESS", "STATE", "USERS", "UNSAVED", "VERSION"),
        (
            (h.name, h.address or "-", h.state, h.users, "-" if h.unsaved is None else h.unsaved, h.version or "-")
            for h in found.hosts
        ),
    )
    for host in found.hosts:
        if host.problem:
            click.echo(harmless(f"{host.name}: {host.problem}"))
    if found.users:
        click.echo()
        rows = ((u.tenant, u.user, u.host, _time(u.checkpoint)) for u in found.users)
        print_table(("TENANT", "USER", "HOST", "CHECKPOINT (UTC)"), rows)
    if found.aside:
        click.echo("\nKept aside. Export one with `jaild workspace export USER FILE --tenant KEPT_AS`.")
        kept = ((a.tenant, a.user, a.host, _time(a.since), a.kept_as) for a in found.aside)
        print_table(("TENANT", "USER", "HOST", "SINCE (UTC)", "KEPT AS"), kept)


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"


@command.command()
@_host_argument
@_as_operator
async def drain(operator: Operator, host: str | None) -> None:
    """Move every user of HOST, by default this one, to the others. It takes none until `jaild cluster join`."""
    moved = await operator.drain(host)
    click.echo(f"The host is drained (users moved: {moved}). `jaild cluster join` on it lets it take users again.")


@command.command()
@_host_argument
@click.option("--force", is_flag=True, help="Without asking etcd, make this a single host with what it has now.")
@_as_operator
async def leave(operator: Operator, host: str | None, force: bool) -> None:
    """Drain HOST, by default this one, and take it out of the cluster. A host that is down is given up."""
    if force and host is not None:
        raise JaildError("invalid_argument", "--force is for this host alone. Leave HOST out.")
    if force:
        await operator.leave_by_force()
        outcome = "It keeps its users and tokens, which the cluster may also serve: take it off the load balancer."
    else:
        outcome = await operator.leave(host)
    if not (await operator.standing()).id and cluster_unit.serves(operator.socket):
        cluster_unit.stop()
    click.echo(f"The host has left. {outcome}")
