"""What `display` and a cell's value become: pictures for the result, and otherwise text."""

import base64
import builtins
import json
import re
import sys
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter
from jaild_results import attach_file, attach_image, note

Bundle = dict[str, Any]

_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXTS = ("text/markdown", "text/latex", "application/json", "text/html", "text/plain")
_OBJECT = "application/x-jaild-object"  # a figure or an image, not yet encoded
_SAYS_NOTHING = re.compile(r"<[\w.<>]+ (object( at 0x\w+)?|at 0x\w+)>")


class Formatter(DisplayFormatter):  # type: ignore[misc]
    def format(self, value: Any, include: Any = None, exclude: Any = None) -> tuple[Bundle, Bundle]:
        """`repr` serves wherever it says something, so a table is never rendered as HTML."""
        if is_a(value, "matplotlib.figure", "Figure") or is_a(value, "PIL.Image", "Image"):
            return {_OBJECT: value, "text/plain": repr(value)}, {}
        if self.ipython_display_formatter(value):
            return {}, {}
        if is_a(value, "pandas.io.formats.style", "Styler"):
            return {"text/plain": value.to_string(delimiter="  ").rstrip("\n")}, {}
        text = repr(value)
        if _SAYS_NOTHING.fullmatch(text) or hasattr(type(value), "_repr_mimebundle_"):
            bundle, metadata = super().format(value, include, exclude)
            return bundle | ({} if hasattr(value, "_repr_pretty_") else {"text/plain": text}), metadata
        pictures = {kind: data for kind in _PICTURES[:2] if (data := self.formatters[kind](value))}
        return {"text/plain": text} | pictures, {}


class Publisher(DisplayPublisher):  # type: ignore[misc]
    def publish(self, data: Bundle, *arguments: Any, **options: Any) -> None:
        _show(data)

    def clear_output(self, wait: bool = False) -> None:
        """Output that was sent stays."""


class ValueHook(DisplayHook):  # type: ignore[misc]
    """Keeps only the last value, as `_`, since old ones count against the memory limit."""

    @staticmethod
    def semicolon_at_end_of_expression(expression: str) -> bool:
        """Spares most cells the tokenizer."""
        last = expression.rstrip().rpartition("\n")[2]
        return (";" in last or "#" in last) and bool(DisplayHook.semicolon_at_end_of_expression(expression))

    def __call__(self, value: Any = None) -> None:
        if value is None or self.quiet():
            return
        self.shell.streams.restore_output()
        self.fill_exec_result(value)
        self.show(value)

    def show(self, value: Any) -> None:
        bundle, _ = self.shell.display_formatter.format(value)
        vars(builtins)["_"] = value
        _show(bundle)
        if _OBJECT in bundle:
            print(bundle["text/plain"])


def is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _show(bundle: Bundle) -> None:
    if is_a(bundle.get(_OBJECT), "PIL.Image", "Image"):
        attach_image(bundle[_OBJECT])
    elif _OBJECT in bundle:
        import jaild_plots

        if not jaild_plots.is_shown(bundle[_OBJECT]):
            jaild_plots.attach(bundle[_OBJECT])
    elif picture := next(filter(None, map(bundle.get, _PICTURES)), None):
        data = picture[0] if isinstance(picture, tuple) else picture  # with its metadata
        attach_file(base64.b64decode(data) if isinstance(data, str) else data)
    elif bundle:
        _print(bundle)


def _print(bundle: Bundle) -> None:
    plain = bundle.get("text/plain", "")
    if "image/svg+xml" in bundle or "<script" in bundle.get("text/html", "") or not bundle.keys() & _TEXTS:
        note("Output that needs a browser, such as SVG or a script, was not shown. Save it as a file, or make a PNG.")
        print(plain)
    elif plain and not _SAYS_NOTHING.fullmatch(plain):
        print(plain)
    else:
        text = next(bundle[kind] for kind in _TEXTS if kind in bundle)
        print(text if isinstance(text, str) else json.dumps(text, indent=2, ensure_ascii=False, default=str))
