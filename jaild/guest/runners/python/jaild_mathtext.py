"""A label with a formula in it is laid out by mathtext, which keeps to fonts of its own. This gives it the others."""

import sys
import unicodedata
from collections.abc import Callable
from typing import Any

from jaild_fonts import fallbacks


def load(mathtext: Any, execute: Callable[[], None]) -> None:
    execute()
    if sys.modules["matplotlib"].__version_info__ < (3, 8):  # whose glyphs have another shape
        return
    usual = mathtext.UnicodeFonts._get_glyph

    def get_glyph(fonts: Any, name: str, font_class: str, symbol: str) -> Any:
        if is_foreign(symbol) and not fonts._get_font("default").get_char_index(ord(symbol)):
            for font in map(mathtext.get_font, fallbacks("Regular")):
                if font.get_char_index(ord(symbol)):
                    return font, ord(symbol), False
        return usual(fonts, name, font_class, symbol)

    mathtext.UnicodeFonts._get_glyph = get_glyph


def is_foreign(symbol: str) -> bool:
    """A letter of a script without capitals, or a wide character: no symbol of mathematics."""
    return len(symbol) == 1 and (unicodedata.category(symbol) == "Lo" or unicodedata.east_asian_width(symbol) in "WF")
