"""Makes pyplot show figures in the call's result, whichever backend draws them."""

from __future__ import annotations

import atexit
import functools
import io
import os
import weakref
from collections.abc import Callable
from typing import Any

import matplotlib
from jaild_results import MAX_SIDE, attach_file, has_room, note, view, viewers
from matplotlib._pylab_helpers import Gcf

_NEED_A_SCREEN = ("gtk", "qt", "tk", "wx", "macosx", "nbagg", "notebook", "webagg", "inline", "ipympl", "widget")
_SHOWN, _SAVED_AS_PICTURE, _SAVED = range(3)

# What last became of a figure. It holds until the figure is `stale`, which is matplotlib's word for changed.
_fates: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_last_closed: list[Any] = []


def load(pyplot: Any, execute: Callable[[], None]) -> None:
    execute()
    switch_backend, savefig, savefig_current = pyplot.switch_backend, pyplot.Figure.savefig, pyplot.savefig

    @functools.wraps(switch_backend)
    def switch(newbackend: Any) -> None:
        name = newbackend.lower() if isinstance(newbackend, str) else ""
        switch_backend("agg" if name.startswith(_NEED_A_SCREEN) or "matplotlib_inline" in name else newbackend)

    @functools.wraps(savefig)
    def save(figure: Any, fname: Any, *arguments: Any, **options: Any) -> None:
        savefig(figure, fname, *arguments, **options)
        path = os.path.abspath(os.fsdecode(fname)) if isinstance(fname, (str, os.PathLike)) else ""
        if _fate(figure) != _SHOWN:
            _record(figure, _SAVED_AS_PICTURE if _is_returned(path) else _SAVED)

    @functools.wraps(savefig_current)
    def save_current(*arguments: Any, **options: Any) -> None:
        if _last_closed and _is_blank(pyplot.gcf()):
            note("plt.savefig found no open figure, so it saved the last one shown. To choose, use fig.savefig.")
            _last_closed[0].savefig(*arguments, **options)
        else:
            savefig_current(*arguments, **options)

    @functools.wraps(pyplot.show)
    def show(*arguments: Any, block: bool | None = None, **options: Any) -> None:
        _show(lambda figure: not is_shown(figure), close=block is not False)

    pyplot.switch_backend, pyplot.savefig, pyplot.show = switch, save_current, show
    pyplot.Figure.savefig, pyplot.Figure.show = save, lambda figure, warn=True: attach(figure)
    atexit.register(_show, lambda figure: _fate(figure) is None and not _is_blank(figure))


def attach(figure: Any) -> None:
    if not view(figure) and has_room():
        wanted = matplotlib.rcParams["savefig.dpi"]
        dpi = min(figure.dpi if wanted == "figure" else wanted, MAX_SIDE / max(figure.get_size_inches()))
        figure.savefig(png := io.BytesIO(), format="png", dpi=dpi, backend="agg")
        attach_file(png.getvalue())
    mark_shown(figure)


def mark_shown(figure: Any) -> None:
    _record(figure, _SHOWN)


def is_shown(figure: Any) -> bool:
    return _fate(figure) == _SHOWN


def end_cell() -> None:
    _show(lambda figure: _fate(figure) in (None, _SAVED) and not _is_blank(figure))
    for figure in _fates:
        _fates[figure] = _SAVED  # a later call may want to see it again


def _show(wanted: Callable[[Any], bool], close: bool = True) -> None:
    """Figures are closed, as in a notebook, so that the next plot starts on a new one."""
    managers = Gcf.get_all_fig_managers()  # the current one is last
    try:
        for manager in sorted(managers, key=lambda each: each.num):
            if wanted(manager.canvas.figure):
                attach(manager.canvas.figure)
    finally:
        if close and managers:
            drawn = [each.canvas.figure for each in managers if not _is_blank(each.canvas.figure)]
            _last_closed[:] = drawn[-1:] or _last_closed
            Gcf.destroy_all()


def _record(figure: Any, fate: int) -> None:
    _fates[figure], figure.stale = fate, False


def _fate(figure: Any) -> int | None:
    return None if figure.stale else _fates.get(figure)


def _is_blank(figure: Any) -> bool:
    return len(figure.get_children()) == 1  # its background


def _is_returned(path: str) -> bool:
    """Whether the result will show the file by itself."""
    inside = path.startswith(os.environ.get("HOME", "") + "/") and "/." not in path
    return inside and not viewers and path.lower().endswith((".png", ".jpg", ".jpeg"))
