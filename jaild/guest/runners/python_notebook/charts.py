"""Reads the data of a matplotlib figure back out of it, for a caller that draws charts itself."""

import re
import sys
from typing import Any

Chart = dict[str, Any]

MAX_POINTS = 100_000  # in one plot; a larger one is of an unknown type
_UNIT = re.compile(r"\s\((.*?)\)|\[(.*?)\]")


def chart_of(figure: Any) -> Chart | None:
    """None for a figure that cannot be read, which still has its picture."""
    try:
        charts = [_chart(axes) for axes in figure.axes]
        if len(charts) > 1:
            return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": charts}
        return charts[0]
    except Exception:
        return None


def _chart(axes: Any) -> Chart:
    bars = [each for each in axes.containers if _kind(each) == "BarContainer"]
    wedges = [each for each in axes.patches if _kind(each) == "Wedge"]
    dots = [each for each in axes.collections if _kind(each) == "PathCollection"]
    lines = [each for each in axes.lines if each.get_transform() == axes.transData]
    series = [each.get_xydata() for each in lines] + [each.get_offsets() for each in dots]
    chart: Chart = {"type": "unknown", "title": axes.get_title() or None, "elements": []}
    if sum(map(len, series)) > MAX_POINTS:
        return chart
    if wedges:
        slices = [
            {"label": each.get_label(), "angle": abs(each.theta2 - each.theta1), "radius": each.r} for each in wedges
        ]
        return chart | {"type": "pie", "elements": slices}
    if bars:
        upright = bars[0].orientation != "horizontal"
        return chart | _labels(axes, upright) | {"type": "bar", "elements": _bars(axes, bars, upright)}
    if boxes := _boxes(axes, lines):
        return chart | boxes
    if not series:
        return chart
    elements = [
        {"label": _name(each, number), "points": [[_value(axes.xaxis, x), _value(axes.yaxis, y)] for x, y in points]}
        for number, (each, points) in enumerate(zip(lines + dots, series, strict=True))
    ]
    scales = _scale("x", axes.xaxis) | _scale("y", axes.yaxis)
    return chart | _labels(axes) | scales | {"type": "scatter" if dots else "line", "elements": elements}


def _bars(axes: Any, groups: list[Any], upright: bool) -> list[Chart]:
    return [
        {
            "label": _tick_near(axes.xaxis if upright else axes.yaxis, bar.get_center()[0 if upright else 1]),
            "group": _name(group, number),
            "value": value,
        }
        for number, group in enumerate(groups)
        for bar, value in zip(group, group.datavalues, strict=True)
    ]


def _boxes(axes: Any, lines: list[Any]) -> Chart | None:
    """`boxplot` draws each as an outline (a line or a patch), two whiskers, two caps, a median and its outliers."""
    outlines = [each for each in lines if len(points := each.get_xydata()) == 5 and all(points[0] == points[4])]
    outlines = [each for each in outlines if each.get_linestyle() != "None"]
    count = len(outlines) or sum(_kind(each) == "PathPatch" for each in axes.patches)
    parts = [each.get_xydata() for each in lines if each not in outlines]
    if not count or len(parts) != 6 * count or any(len(parts[index]) != 2 for index in range(5)):
        return None
    upright = bool(parts[0][0][0] == parts[0][1][0]) and bool(parts[2][0][1] == parts[2][1][1])
    along, elements = int(upright), []
    for low, high, _, _, median, outliers in (parts[start : start + 6] for start in range(0, len(parts), 6)):
        quartiles = {"first_quartile": low[0][along], "median": median[0][along], "third_quartile": high[0][along]}
        label = _tick_near(axes.xaxis if upright else axes.yaxis, low[0][1 - along])
        extremes = {"min": low[1][along], "max": high[1][along], "outliers": [point[along] for point in outliers]}
        elements.append({"label": label, **quartiles, **extremes})
    return _labels(axes, upright) | {"type": "box_and_whisker", "elements": elements}


def _labels(axes: Any, upright: bool = True) -> Chart:
    """x is the axis of the categories, whichever way the chart lies."""
    labels: Chart = {}
    for name, text in zip("xy" if upright else "yx", (axes.get_xlabel(), axes.get_ylabel()), strict=True):
        unit = _UNIT.search(text)
        labels |= {f"{name}_label": text or None, f"{name}_unit": unit and (unit[1] or unit[2])}
    return labels


def _scale(name: str, axis: Any) -> Chart:
    categories = "StrCategory" in _kind(axis.get_major_formatter())
    return {
        f"{name}_scale": "datetime" if _has_dates(axis) else "categorical" if categories else axis.get_scale(),
        f"{name}_ticks": [_value(axis, tick) for tick in axis.get_ticklocs()],
        f"{name}_tick_labels": [label.get_text() for label in axis.get_ticklabels()],
    }


def _value(axis: Any, number: float) -> float | str:
    dated = _has_dates(axis) and number == number  # which a gap is not
    return sys.modules["matplotlib.dates"].num2date(number).replace(tzinfo=None).isoformat() if dated else float(number)


def _has_dates(axis: Any) -> bool:
    return type(axis.get_major_locator()).__module__ == "matplotlib.dates"


def _tick_near(axis: Any, position: float) -> str:
    """On an axis of numbers, as a histogram's, the position itself."""
    if _kind(formatter := axis.get_major_formatter()) == "ScalarFormatter" or not len(ticks := axis.get_ticklocs()):
        return f"{position:g}"
    return str(min(zip(abs(ticks - position), formatter.format_ticks(ticks), strict=True))[1])


def _name(artist: Any, number: int) -> str:
    label = str(artist.get_label())
    return f"Group {number}" if label.startswith("_") else label


def _kind(value: object) -> str:
    return type(value).__name__
