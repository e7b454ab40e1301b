"""Chooses the images that go with a result. Decoding them is the jail's work; this only checks their framing."""

import struct
import zlib
from dataclasses import dataclass, field

from jaild.client import Image, RunResult
from jaild.errors import JaildError, quote
from jaild.frontend.mcp.tool import Invocation, Json
from jaild.protocol.orders import MAX_FIGURES

MAX_SIDE = 1568
_PNG = b"\x89PNG\r\n\x1a\n"
_SHOWN = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_NOT_SHOWN = (".svg", ".svgz", ".pdf", ".eps", ".bmp", ".tif", ".tiff", ".avif", ".heic", ".ppm", ".pgm")
_MAX_NAMED = 10


def looks_like_image(start: bytes) -> bool:
    webp = start.startswith(b"RIFF") and start[8:12] == b"WEBP"
    return webp or start.startswith((_PNG, b"\xff\xd8\xff", b"GIF87a", b"GIF89a"))


def notes_on(image: Image, path: str) -> list[str]:
    cure = "To see other frames, save them as PNG."
    return [f"{quote(path)} is animated, and only its first frame is shown. {cure}"] if image.animated else []


@dataclass
class Gallery:
    blocks: list[tuple[bytes, str]] = field(default_factory=list)
    described: list[Json] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, image: Image, path: str | None) -> None:
        self.blocks.append((image.data, image.mime_type))
        self.described.append({"path": path, "width": image.width, "height": image.height})


async def of_run(call: Invocation, run: RunResult, *, every_file: bool) -> Gallery:
    """The figures that a run showed, then the image files that it wrote.

    Without `every_file`, files are shown only if all fit: a command that makes many is likely unpacking or building.
    """
    gallery = Gallery()
    for figure in run.figures:
        if size := _png_size(figure):
            gallery.add(Image(figure, "image/png", *size), None)
        else:
            gallery.notes.append("A figure was damaged, and is not shown. Call plt.show() again.")
    changed = run.files_changed or []
    pending = [path for path in changed if path.lower().endswith(_SHOWN)]
    if not every_file and (len(pending) > MAX_FIGURES or run.status == "cancelled"):
        return gallery
    tries = 0 if run.status == "cancelled" else 2 * MAX_FIGURES  # a read would start the session that was just stopped
    while pending and tries and len(gallery.blocks) < MAX_FIGURES:
        path, tries = pending.pop(0), tries - 1
        try:
            image = await call.client.read_image(f"./{path}" if path.startswith("~") else path, user=call.user)
        except JaildError as error:
            gallery.notes.append(error.message if quote(path) in error.message else f"{quote(path)}: {error.message}")
        else:
            if image.data not in run.figures:  # saved, and shown too
                gallery.add(image, path)
                gallery.notes += notes_on(image, path)
    if pending:
        why = "The call was cancelled" if run.status == "cancelled" else f"A call shows at most {MAX_FIGURES} images"
        gallery.notes.append(f"{why}, so use read_file to see {_named(pending)}.")
    if every_file and (others := [path for path in changed if path.lower().endswith(_NOT_SHOWN)]):
        gallery.notes.append(f"Saved, but not in a format that can be shown: {_named(others)}. To see one, make a PNG.")
    return gallery


def _named(paths: list[str]) -> str:
    more = f" and {len(paths) - _MAX_NAMED} more in filesChanged" if len(paths) > _MAX_NAMED else ""
    return ", ".join(quote(path, 100) for path in paths[:_MAX_NAMED]) + more


def _png_size(data: bytes) -> tuple[int, int] | None:
    """A program can put anything among its figures, and a model's API refuses a whole request for one bad image."""
    if len(data) < 24 or not data.startswith(_PNG + b"\0\0\0\rIHDR"):
        return None
    position = len(_PNG)
    kinds: list[bytes] = []
    while position < len(data) and len(kinds) < 1000:
        end = position + 8 + int.from_bytes(data[position : position + 4])
        if zlib.crc32(data[position + 4 : end]).to_bytes(4) != data[end : end + 4]:
            return None
        kinds.append(data[position + 4 : position + 8])
        position = end + 4
    width, height = struct.unpack_from(">II", data, 16)
    whole = b"IDAT" in kinds and kinds[-1] == b"IEND"
    return (width, height) if whole and 0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE else None
