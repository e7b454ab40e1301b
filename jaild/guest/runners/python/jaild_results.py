"""Adds pictures and notes to the call's result, by leaving them where init looks."""

import io
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

FIGURES = "/code/.figures"
NOTES = "/code/.notes"
MAX_FIGURES = 4
MAX_SIDE = 1568
MAX_BYTES = 1 << 20

# In a sandbox's context, whose caller takes any kind of output, this is given each thing to show.
viewers: "list[Callable[[Any], None]]" = []


def view(value: Any) -> bool:
    """Returns whether anything took it."""
    for viewer in viewers:
        viewer(value)
    return bool(viewers)


def note(text: str) -> None:
    with suppress(OSError), open(NOTES, "a", encoding="utf-8", errors="backslashreplace") as notes:
        notes.write(" ".join(text.splitlines()) + "\n")


def has_room() -> bool:
    os.makedirs(FIGURES, exist_ok=True)
    if len(os.listdir(FIGURES)) < MAX_FIGURES:
        return True
    note(f"Some figures were not shown: a call returns at most {MAX_FIGURES}. Use subplots, or save them as files.")
    return False


def attach_file(data: bytes) -> None:
    from PIL import Image

    image = Image.open(io.BytesIO(data))
    if image.format != "PNG" or max(image.size) > MAX_SIDE or len(data) > MAX_BYTES:
        attach_image(image)
    elif has_room():
        _leave(data)


def attach_image(image: Any) -> None:
    if view(image) or not has_room():
        return None
    if image.mode.startswith("I;16"):  # converting would clip it to white
        image = image.convert("I").point(lambda level: level * (1 / 256))
    image = image.convert("RGBA" if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info else "RGB")
    side = MAX_SIDE
    while True:
        image.thumbnail((side, side))
        image.save(png := io.BytesIO(), "PNG", icc_profile=None)
        if png.getbuffer().nbytes <= MAX_BYTES:
            return _leave(png.getvalue())
        side = max(image.size) * 3 // 4


def _leave(png: bytes) -> None:
    with open(f"{FIGURES}/{time.monotonic_ns():020}.png", "wb") as file:
        file.write(png)
