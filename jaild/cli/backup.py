import os
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import click
import msgspec

from jaild import __version__
from jaild.cli import _manifest
from jaild.cli._common import harmless, with_client
from jaild.cli._streams import Meter, metered, require_own, whole_file
from jaild.client import Catalog, Client
from jaild.errors import JaildError, quote
from jaild.policy.sizes import Size


@click.command("backup")
@click.argument("folder", metavar="DIR")
@with_client
async def command(client: Client, folder: str) -> None:
    """Copy the index, the tokens and every workspace and snapshot into DIR, which must be new or empty.

    The service keeps running. Each workspace is copied as it was at one instant, and its writers wait meanwhile.
    """
    began = datetime.now(UTC).isoformat(timespec="seconds")
    catalog = await client.back_up_index()
    with metered("Backing up") as meter:
        os.makedirs(folder, 0o700, exist_ok=True)
        require_own(os.path.abspath(folder))
        if os.listdir(folder):
            raise JaildError("conflict", f"{harmless(folder)} is not empty. Give each backup a new folder.")
        try:
            await _save_images(client, catalog, folder, meter)
            manifest = _manifest.Manifest(_manifest.FORMAT, __version__, began, catalog)
            with whole_file(os.path.join(folder, _manifest.NAME)) as file:
                file.write(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
        except BaseException:
            for position in range(len(catalog.workspaces)):
                with suppress(OSError):
                    os.unlink(_manifest.image_path(folder, position))
            raise
    size = Size(sum(saved.image.length for saved in catalog.workspaces if saved.image))
    click.echo(f"Backed up to {harmless(folder)}: {_manifest.summary(catalog)}, {size}.")


async def _save_images(client: Client, catalog: Catalog, folder: str, meter: Meter) -> None:
    for position, saved in enumerate(catalog.workspaces):
        meter.label(f"{position + 1}/{len(catalog.workspaces)} {saved.user[:40]}")
        path = _manifest.image_path(folder, position)
        try:
            with whole_file(path) as file:
                await client.back_up_image(saved, partial(meter.write, file))
        except JaildError as error:
            raise JaildError(error.code, f"No backup was made: it stopped at {quote(saved.user)}. {error}") from None
        if saved.image is None:
            os.unlink(path)
