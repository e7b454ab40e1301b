"""Adapts libraries that expect a screen, a browser or a narrow terminal."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from jaild_results import attach_image, note, view


def load(module: Any, execute: Callable[[], None]) -> None:
    execute()
    adapters = {
        "PIL.Image": _pillow,
        "pandas": _pandas,
        "polars": _polars,
        "plotly.io": _plotly,
        "webbrowser": _browser,
    }
    adapters[module.__name__](module)


def _pillow(module: Any) -> None:
    module.Image.show = lambda image, title=None: attach_image(image)


def _pandas(pandas: Any) -> None:
    if hasattr(pandas, "set_option"):  # not a workspace's own pandas.py
        pandas.set_option("display.max_columns", 200)
        pandas.set_option("display.max_colwidth", 200)
        pandas.set_option("display.expand_frame_repr", False)


def _polars(polars: Any) -> None:
    os.environ.setdefault("POLARS_FMT_MAX_COLS", "200")
    os.environ.setdefault("POLARS_TABLE_WIDTH", "10000")


def _plotly(io: Any) -> None:
    def show(fig: Any = None, *arguments: Any, **options: Any) -> None:
        if not view(fig):
            note("A plotly figure was not shown, since that takes a browser. Use fig.write_html(path), or matplotlib.")

    io.show = show


def _browser(webbrowser: Any) -> None:
    def open_or_say(url: str, *arguments: Any, **options: Any) -> bool:
        if not (opened := bool(usual(url, *arguments, **options))):
            note(f"{url[:200]} was not opened, since there is no browser. To see a chart, save it as a PNG.")
        return opened

    usual: Any = getattr(webbrowser, "open", None)
    if usual:
        webbrowser.open = open_or_say
