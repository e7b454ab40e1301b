"""Chooses the images that go with a result. Decoding them is the jail's work; this only checks their framing."""

import struct
import zlib
from dataclasses import dataclass, field

from jaild.client import Image, RunResult
from jaild.errors import JaildError
from jaild.frontend.mcp.tool import Invocation, Json
from jaild.protocol.orders import MAX_FIGURES

MAX_SIDE = 1568
_PNG, _JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
_SUFFIXES = (".png", ".jpg", ".jpeg")


def looks_like_image(start: bytes) -> bool:
    return start.startswith((_PNG, _JPEG))


@dataclass
class Gallery:
    blocks: list[tuple[bytes, str]] = field(default_factory=list)
    described: list[Json] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, image: Image, path: str | None) -> None:
        self.blocks.append((image.data, image.mime_type))
        self.described.append({"path": path, "width": image.width, "height": image.height})


async def of_run(call: Invocation, run: RunResult) -> Gallery:
    """The figures that a run showed, then the image files that it wrote."""
    gallery = Gallery()
    for figure in run.figures:
        if size := _png_size(figure):
            gallery.add(Image(figure, "image/png", *size), None)
        else:
            gallery.notes.append("A figure was damaged, and is not shown. Call plt.show() again.")
    paths = [path for path in run.files_changed or () if path.lower().endswith(_SUFFIXES)]
    if run.status == "cancelled":  # reading a file would start the session that was just stopped
        return gallery
    for tried, path in enumerate(paths):
        if len(gallery.blocks) == MAX_FIGURES or tried == 2 * MAX_FIGURES:
            gallery.notes.append(f"A call shows at most {MAX_FIGURES} images; read_file shows the other image files.")
            break
        try:
            image = await call.client.read_image(f"./{path}" if path.startswith("~") else path, user=call.user)
        except JaildError as error:
            gallery.notes.append(error.message)
        else:
            if image.data not in run.figures:  # saved, and shown too
                gallery.add(image, path)
    return gallery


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
