"""A backup's folder: one packed image for each workspace and snapshot, and the manifest, which is written last."""

import os
from collections import Counter
from pathlib import Path

import msgspec

from jaild.cli._common import harmless
from jaild.client import Catalog
from jaild.errors import JaildError

FORMAT = 3  # 1 has no snapshots and no named workspaces, and 2 no sandboxes
NAME = "manifest.json"


class _Header(msgspec.Struct):
    format: int


class Manifest(_Header):
    version: str  # of the jaild that wrote it
    began: str
    index: Catalog


def image_path(folder: str, position: int) -> str:
    """`position` is the workspace's place in the manifest, from 0."""
    return os.path.join(folder, f"workspace-{position}.packed")


def read(folder: str) -> Manifest:
    where = harmless(folder)
    if not os.path.isfile(path := os.path.join(folder, NAME)):
        raise _refusal(f"{where} has no {NAME}, so it is not a backup, or the backup did not finish")
    text = Path(path).read_bytes()
    try:
        if not 1 <= (found := msgspec.json.decode(text, type=_Header).format) <= FORMAT:
            message = f"{where} has format {found}, and this jaild reads up to {FORMAT}. Upgrade jaild to restore it."
            raise JaildError("invalid_argument", message)
        manifest = msgspec.json.decode(text, type=Manifest)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise _refusal(f"{harmless(path)} is damaged ({harmless(error)})") from None
    for position, saved in enumerate(manifest.index.workspaces):
        path = image_path(folder, position)
        if saved.image and not (os.path.isfile(path) and os.path.getsize(path) == saved.image.length):
            raise _refusal(f"The backup is damaged: {harmless(path)} is missing or has the wrong length")
    return manifest


def _refusal(cause: str) -> JaildError:
    return JaildError("invalid_argument", f"{cause}. Nothing was restored. Name a folder that `jaild backup` finished.")


def summary(catalog: Catalog) -> str:
    kinds = Counter("workspace" if each.snapshot is None else "snapshot" for each in catalog.present())
    counts = {"workspace": 0} | kinds | {"token": len(catalog.tokens)}
    return ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
