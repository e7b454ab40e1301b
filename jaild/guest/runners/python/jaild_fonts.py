"""Gives matplotlib a font list that lasts, and fonts for the characters that the chosen ones lack."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

PREBUILT = "/opt/jaild/toolchains/python/matplotlib"
SCRIPTS = (
    *("Arabic", "Hebrew", "Devanagari", "Thai", "Bengali", "Tamil", "Telugu", "Gujarati", "Gurmukhi", "Kannada"),
    *("Malayalam", "Sinhala", "Khmer", "Myanmar", "Ethiopic"),
)
FALLBACKS = (
    "/usr/share/fonts/truetype/noto/NotoSans-{weight}.ttf",
    "/usr/share/fonts/opentype/noto/NotoSansCJK-{weight}.ttc",
    *(f"/usr/share/fonts/truetype/noto/NotoSans{script}-{{weight}}.ttf" for script in SCRIPTS),
    "/usr/share/fonts/truetype/ancient-scripts/Symbola_hint.ttf",  # emoji in outline: matplotlib draws no bitmap font
)


def load(font_manager: Any, execute: Callable[[], None]) -> None:
    matplotlib: Any = sys.modules["matplotlib"]
    usual, lasting = matplotlib.get_cachedir, cache_folder(matplotlib.__version__)
    matplotlib.get_cachedir = lambda: lasting or usual()
    try:
        execute()
    finally:
        matplotlib.get_cachedir = usual
    add_workspace_fonts(font_manager)
    add_fallbacks(font_manager)


def cache_folder(version: str) -> str | None:
    if os.path.isdir(prebuilt := f"{PREBUILT}/{version}"):
        return prebuilt
    with suppress(OSError):  # a full workspace
        os.makedirs(own := os.path.expanduser("~/.cache/matplotlib"), exist_ok=True)
        return own
    return None


def add_workspace_fonts(font_manager: Any) -> None:
    """They may be newer than the list."""
    folders = [os.path.expanduser(folder) for folder in ("~/.fonts", "~/.local/share/fonts")]
    for path in font_manager.findSystemFonts(folders):
        with suppress(OSError, RuntimeError):  # as matplotlib passes over a file that is no font
            font_manager.fontManager.addfont(path)


def fallbacks(weight: str) -> list[str]:
    return [path for each in FALLBACKS if os.path.exists(path := each.format(weight=weight))]


def add_fallbacks(font_manager: Any) -> None:
    """A list in `font.family` would do the same, but every style and theme replaces that."""
    chosen = getattr(font_manager.FontManager, "_find_fonts_by_props", None)
    if chosen is None:  # before 3.6
        return
    regular, bold = fallbacks("Regular"), fallbacks("Bold")

    def find(manager: Any, prop: Any, fontext: str = "ttf", *arguments: Any, **options: Any) -> Any:
        found = chosen(manager, prop, fontext, *arguments, **options)
        if fontext != "ttf":
            return found
        weight = font_manager.FontProperties._from_any(prop).get_weight()
        return [*found, *(bold if font_manager.weight_dict.get(weight, weight) >= 600 else regular)]

    font_manager.FontManager._find_fonts_by_props = find
