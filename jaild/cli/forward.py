import re
import resource
import signal
import time
from contextlib import AsyncExitStack

import click
import trio

from jaild.cli._common import harmless, user_option, with_client, workspace_option
from jaild.client import Client
from jaild.errors import JaildError, quote

_REPEAT_SECONDS = 10


def _parse(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[tuple[int, int]]:
    pairs = []
    for value in values:
        found = re.fullmatch(r"([0-9]{1,5})(?::([0-9]{1,5}))?", value)
        port, local = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
        if not (0 < port < 65536 and local < 65536):
            raise click.BadParameter(f"{quote(value, 40)} is not a port from 1 to 65535, or two as in 8000:9000.")
        pairs.append((port, local))
    return pairs


@click.command("forward")
@user_option
@workspace_option
@click.option("--job", "job_id", metavar="ID", help="Only this job, if several listen on the port.")
@click.argument("ports", nargs=-1, required=True, metavar="PORT[:LOCAL]...", callback=_parse)
@with_client
async def command(
    client: Client, user: str | None, workspace: str | None, job_id: str | None, ports: list[tuple[int, int]]
) -> None:
    """Make a job's port reachable on this host's loopback, until interrupted.

    LOCAL is the port on this host: by default the same, and for 0 a free one. The job may start later, or restart.
    Every account on this host can connect.

    \b
      jaild forward 8000
      jaild forward --workspace fix 5173:3000
    """
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each connection takes three descriptors
    said: dict[str, float] = {}

    def report(error: JaildError) -> None:
        if time.monotonic() >= said.get(error.message, 0):
            said[error.message] = time.monotonic() + _REPEAT_SECONDS
            click.echo(f"jaild: {harmless(error)}", err=True)

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with AsyncExitStack() as stack:
            jobs = (await client.session(user=user, workspace=workspace, start=False)).jobs
            lines = []
            for port, wanted in ports:
                forward = client.forward(port, wanted, user=user, workspace=workspace, job_id=job_id, on_error=report)
                lines.append(f"Forwarding http://127.0.0.1:{await stack.enter_async_context(forward)}/ to port {port}")
            click.echo("\n".join(lines))
            if not any(job.status == "running" for job in jobs):
                click.echo(
                    "jaild: No job runs in this workspace yet. If one should, check --user and --workspace.", err=True
                )
            await anext(signals)
