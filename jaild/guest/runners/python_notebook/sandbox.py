"""The shell of a sandbox's context, whose caller takes results and errors apart from the output, in any format."""

import base64
import builtins
import io
import json
import math
import os
import sys
import threading
import traceback
from typing import Any

import jaild_results
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter

from .charts import chart_of
from .display import Bundle, ValueHook, is_a
from .shell import Shell, without_machinery

MAX_CELLS = 1_000_000  # of a table that is also given as data
MAX_VALUE = 16 << 20  # as JSON
_TOO_LARGE = "A value was too large to be given as `json` or `data` too. To get all of it, save it as a file."
_TABLE, _CHART = "application/x-jaild-table", "application/x-jaild-chart"
_TEXTS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/javascript": "javascript",
}
_VALUES = {"application/json": "json", _TABLE: "data", _CHART: "chart"}


class RichFormatter(DisplayFormatter):  # type: ignore[misc]
    def format(self, value: Any, include: Any = None, exclude: Any = None) -> tuple[Bundle, Bundle]:
        if is_a(value, "matplotlib.figure", "Figure"):
            return _figure(value), {}
        if is_a(value, "plotly.basedatatypes", "BaseFigure"):
            page = value.to_html(include_plotlyjs="cdn", full_html=False)
            return {"text/html": page, "application/vnd.plotly.v1+json": json.loads(value.to_json())}, {}
        bundle, metadata = super().format(value, include, exclude)
        if isinstance(value, str) and bundle:
            bundle["text/plain"] = value
        elif isinstance(value, dict | list) and bundle:
            bundle.setdefault("application/json", value)
        elif (table := _table(value)) is not None:
            bundle[_TABLE] = table
        return bundle, metadata


class RichPublisher(DisplayPublisher):  # type: ignore[misc]
    def publish(self, data: Bundle, *arguments: Any, **options: Any) -> None:
        self.shell.send_result(data)

    def clear_output(self, wait: bool = False) -> None:
        """Output that was sent stays."""


class RichValueHook(ValueHook):
    def show(self, value: Any) -> None:
        vars(builtins)["_"] = value
        self.shell.send_result(self.shell.display_formatter.format(value)[0], main=True)


class SandboxShell(Shell):
    parts = Shell.parts | {"displayhook_class": RichValueHook, "display_pub_class": RichPublisher}

    def report_to(self, results: int, folder: str) -> None:
        self._results, self._folder, self._sending = results, folder, threading.RLock()
        jaild_results.NOTES = f"{folder}/.notes"
        jaild_results.viewers.append(lambda value: self.send_result(self.display_formatter.format(value)[0]))

    def init_display_formatter(self) -> None:
        self.display_formatter = RichFormatter(parent=self)
        self.configurables.append(self.display_formatter)

    def run(self, path: str, source: str) -> None:
        with open(f"{self._folder}/variables", "rb") as file:
            lent = {name: value for name, _, value in (pair.partition(b"=") for pair in file.read().split(b"\0")[:-1])}
        before = {name: os.environb[name] for name in lent if name in os.environb}
        os.environb.update(lent)
        self._failed = False
        try:
            super().run(path, source)
            self.exit_code = int(self._failed)  # which a `!command` does not set
        finally:
            for name in lent:
                os.environb.pop(name, None)
            os.environb.update(before)

    def showtraceback(self, exc_tuple: Any = None, *arguments: Any, **options: Any) -> None:
        kind, error, frames = self._get_exc_info(exc_tuple)
        self.exit_code, self._failed = 1, True
        text = "".join(traceback.format_exception(kind, error, without_machinery(frames)))
        self._send({"type": "error", "name": kind.__name__, "value": _text(error), "traceback": text})

    def show_usage_error(self, exc: Exception) -> None:
        self.showtraceback((type(exc), exc, None))

    def send_result(self, bundle: Bundle, main: bool = False) -> None:
        result: dict[str, Any] = {"type": "result", "is_main_result": main}
        for kind, form in bundle.items():
            form = form[0] if isinstance(form, tuple) else form  # with its metadata
            if isinstance(form, bytes):
                form = form.decode(errors="replace") if kind == "image/svg+xml" else base64.b64encode(form).decode()
            if kind in _TEXTS:
                result[_TEXTS[kind]] = str(form)
                continue
            try:
                form = _plain(form)
            except RecursionError:  # it holds itself, so only its text can be given
                continue
            if kind in _VALUES:
                result[_VALUES[kind]] = form
            else:
                result.setdefault("extra", {})[kind] = form
        if any(len(json.dumps(result.get(name))) > MAX_VALUE for name in ("json", "data")):
            jaild_results.note(_TOO_LARGE)
            result |= {"json": None, "data": None}
        if bundle:
            self._send(result)

    def _send(self, record: dict[str, Any]) -> None:
        line = json.dumps(record, ensure_ascii=False).encode(errors="replace")
        try:
            with self._sending, open(self._results, "wb", closefd=False) as results:
                results.write(b"\n%b\n" % line)  # the first line end seals a record that was interrupted
        except OSError:
            jaild_results.note("A cell has closed the descriptor that carries results. Restart the context.")


def _figure(figure: Any) -> Bundle:
    figure.savefig(png := io.BytesIO(), format="png", bbox_inches="tight", backend="agg")
    bundle = {"text/plain": repr(figure), "image/png": png.getvalue(), _CHART: chart_of(figure)}
    if plots := sys.modules.get("jaild_plots"):
        plots.mark_shown(figure)
    return bundle


def _table(value: Any) -> dict[Any, list[Any]] | None:
    pandas, polars = is_a(value, "pandas", "DataFrame"), is_a(value, "polars", "DataFrame")
    if not (pandas or polars):
        return None
    if math.prod(value.shape) > MAX_CELLS:
        jaild_results.note(_TOO_LARGE)
        return None
    if polars:
        return {column.name: column.to_list() for column in value}
    return {name: column.astype(object).where(column.notna(), None).tolist() for name, column in value.items()}


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {_text(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(each) for each in value]
    if is_a(value, "numpy", "ndarray") or (is_a(value, "numpy", "generic") and value.dtype.kind in "biuf"):
        return _plain(value.tolist())
    return _text(value)


def _text(value: Any) -> str:
    try:
        return str(value)
    except Exception:
        return object.__repr__(value)
