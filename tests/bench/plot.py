"""Draws docs/benchmark.svg from the figures that the parts `speed` and `batch` last measured in this checkout."""

import sys

from jaild import locations
from tests.bench import figures
from tests.support import ROOT

PICTURE = ROOT / "docs" / "benchmark.svg"
PANELS = (
    (
        "One call after a pause",
        "milliseconds; shorter is better",
        {"speed-echo": "echo", "speed-python": "One line of Python", "speed-pandas": "Importing pandas"},
    ),
    (
        "Back to back, four at a time",
        "calls a second; longer is better",
        {
            "batch-echo": "echo",
            "batch-python": "Small Python programs, batch policy",
            "batch-pandas": "Importing pandas, batch policy",
        },
    ),
)
BARS = {"jaild": "jaild", "bubblewrap": "bubblewrap", "bare": "no sandbox"}
# The background is the page's own, so each colour must stand out from both white and near black.
INK, OURS, THEIRS = "#757c85", "#2f81f7", "#9aa2ac"
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "jaild", "font.size": 10.5, "text.color": INK}
STYLE |= {"font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"]}


def draw_row(axes, top, title, values):
    """Bars are scaled to the longest in their row."""
    axes.text(0, top, title, va="center_baseline", weight="bold")
    longest = max(values.get(name, 0) for name in BARS)
    for y, name in enumerate((name for name in BARS if name in values), top + 1):
        value, ours = values[name], name == "jaild"
        length, style = 0.64 * value / longest, {"color": OURS, "weight": "bold"} if ours else {}
        axes.text(0, y, BARS[name], va="center_baseline", **style)
        axes.barh(y, length, height=0.66, left=0.25, color=OURS if ours else THEIRS)
        axes.text(0.265 + length, y, f"{value:.{0 if value >= 100 else 1}f}", va="center_baseline", **style)


def main():
    try:
        measured = {row: figures.load(row) for _, _, rows in PANELS for row in rows}
    except FileNotFoundError:
        return "there are no figures to draw yet: run scripts/bench speed batch plot"
    sys.path.append(f"{locations.toolchain('python')}/site")
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update(STYLE)
    figure = Figure(figsize=(8.4, 3.5))
    figure.subplots_adjust(0.005, 0, 0.995, 1, wspace=0.1)
    for axes, (title, unit, rows) in zip(figure.subplots(1, len(PANELS)), PANELS, strict=True):
        axes.set(xlim=(0, 1), ylim=(15.7, -1))
        axes.set_axis_off()
        axes.text(0, -0.1, title, va="center_baseline", weight="bold", size=13)
        axes.text(0, 1.1, unit, va="center_baseline")
        for number, (row, name) in enumerate(rows.items()):
            draw_row(axes, 3 + 5 * number, name, measured[row])
    figure.savefig(PICTURE, transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    print(f"drew {PICTURE}")
    return None


if __name__ == "__main__":
    sys.exit(main())
