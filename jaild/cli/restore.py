import os
import socket as sockets
import subprocess
import tempfile
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager

import click
import trio
from click.core import ParameterSource

from jaild import locations
from jaild.cli import _manifest
from jaild.cli._common import socket_option
from jaild.cli._embedded import reach_supervisor
from jaild.cli._streams import metered
from jaild.client import Client
from jaild.errors import JaildError

_START_SECONDS = 120


@click.command("restore")
@click.argument("folder", metavar="DIR")
@click.option("--replace", is_flag=True, help="Discard the workspaces and tokens that the service has now.")
@click.option("--state-dir", metavar="DIR", help="Restore into this state directory, which no supervisor is using.")
@click.option("--config", metavar="FILE", help="With --state-dir: the jaild.toml that the service will run with.")
@socket_option
@click.pass_context
def command(
    context: click.Context, folder: str, replace: bool, state_dir: str | None, config: str | None, socket: str | None
) -> None:
    """Restore the backup in DIR: all of it, or nothing.

    A service that already holds workspaces or snapshots is refused without --replace.
    """
    if state_dir and context.get_parameter_source("socket") is ParameterSource.COMMANDLINE:
        raise click.UsageError("Give --socket for a running supervisor or --state-dir for none, not both.")
    if config and not state_dir:
        raise click.UsageError("--config needs --state-dir: a running supervisor has its own.")
    with metered("Reading", counting=False):
        manifest = _manifest.read(folder)
    with _supervisor_on(state_dir, config) if state_dir else reach_supervisor(socket) as path:
        trio.run(_restore, path, folder, manifest, replace)
    click.echo(f"Restored {_manifest.summary(manifest.index)}, as of {manifest.began}.")


async def _restore(socket: str, folder: str, manifest: _manifest.Manifest, replace: bool) -> None:
    workspaces = manifest.index.workspaces

    async def images() -> AsyncGenerator[bytes, None]:
        for position, saved in enumerate(workspaces):
            if saved.image:
                meter.label(f"{position + 1}/{len(workspaces)} {saved.user[:40]}")
                with open(_manifest.image_path(folder, position), "rb") as file:
                    async for piece in meter.read(file):
                        yield piece

    with metered("Restoring", sum(saved.image.length for saved in workspaces if saved.image)) as meter:
        async with Client(socket) as client, aclosing(images()) as pieces:
            await client.restore(manifest.index, pieces, replace=replace)


@contextmanager
def _supervisor_on(state_dir: str, config: str | None) -> Iterator[str]:
    """A supervisor for this command alone. Being embedded, it exits by itself even if the command is killed."""
    with tempfile.TemporaryDirectory(prefix="jaild-restore-") as folder, tempfile.TemporaryFile() as log:
        socket = f"{folder}/socket"
        flags = ["--embedded", "--socket", socket, "--state-dir", state_dir, *(["--config", config] if config else [])]
        argv = locations.python_command("jaild.cli", "serve", *flags)
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            try:
                deadline = time.monotonic() + _START_SECONDS
                while not _accepts(socket):
                    if process.poll() is not None or time.monotonic() > deadline:
                        reason = os.pread(log.fileno(), 4000, 0).decode(errors="replace").strip()
                        raise JaildError("unavailable", f"Nothing was restored. {reason.removeprefix('jaild: ')}")
                    time.sleep(0.02)
                yield socket
            finally:
                process.terminate()


def _accepts(path: str) -> bool:
    with sockets.socket(sockets.AF_UNIX) as probe:
        return not probe.connect_ex(path)
