"""Decodes the image on stdin, and prints "TYPE WIDTH HEIGHT MOTION" on a line and then a PNG or JPEG of bounded size.

If it cannot, it prints the reason and exits with 1.
"""

import io
import os
import resource
import sys
import warnings
from contextlib import suppress
from typing import Any

from PIL import Image, ImageOps

MAX_SIDE = 1568
MAX_BYTES = 1 << 20
MAX_MEGAPIXELS = 100
_ADDRESS_SPACE = 1536 << 20
_ORIENTATION = 0x112


def scale(image: Any) -> tuple[str, tuple[int, int], bytes]:
    kind, size = "JPEG" if image.format in ("JPEG", "MPO") else "PNG", image.size
    image.draft(None, (MAX_SIDE, MAX_SIDE))  # a JPEG can be decoded at a fraction of its size
    image.load()
    plain = image.format not in ("GIF", "WEBP") and image.mode != "CMYK" and image.getexif().get(_ORIENTATION, 1) == 1
    if plain and max(size) <= MAX_SIDE and len(original := os.pread(0, MAX_BYTES + 1, 0)) <= MAX_BYTES:
        return kind, size, original
    image, side = _in_eight_bits(image), min(max(size), MAX_SIDE)
    image.thumbnail((side, side))
    image = ImageOps.exif_transpose(image)
    while True:
        encoded = io.BytesIO()
        image.save(encoded, kind, quality=85, compress_level=3)
        if encoded.tell() <= MAX_BYTES:
            return kind, image.size, encoded.getvalue()
        side = int(side * min(0.9, (MAX_BYTES / encoded.tell()) ** 0.5))
        image.info.clear()  # a colour profile can be large by itself
        image.thumbnail((side, side))


def _in_eight_bits(image: Any) -> Any:
    if image.mode.startswith("I"):
        return image.convert("I").point(lambda value: value * (1 / 256)).convert("L")
    if image.mode in ("L", "LA", "RGB", "RGBA"):
        return image
    return image.convert({"1": "L", "P": "RGBA"}.get(image.mode, "RGB"))


def main() -> int:
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # at the memory limit, this process goes rather than the file worker
    with suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
    Image.MAX_IMAGE_PIXELS = MAX_MEGAPIXELS * 10**6
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", Image.DecompressionBombWarning)
    try:
        with open(0, "rb", closefd=False) as source:
            image = Image.open(source, formats=("PNG", "JPEG", "GIF", "WEBP"))
            animated = image.format != "MPO" and getattr(image, "is_animated", False)
            kind, (width, height), data = scale(image)
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        print(f"it has more than {MAX_MEGAPIXELS} megapixels")
    except MemoryError:
        print("decoding it takes too much memory")
    except Exception:
        print("it is damaged, or is not a PNG, JPEG, GIF or WebP")
    else:
        sys.stdout.buffer.write(f"{kind} {width} {height} {'animated' if animated else 'still'}\n".encode() + data)
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main())
