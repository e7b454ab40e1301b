"""Keeps each row's latest figures, for the plot."""

import json

from tests.support import ROOT

_DIRECTORY = ROOT / "build" / "bench"


def save(row, figures):
    _DIRECTORY.mkdir(parents=True, exist_ok=True)
    (_DIRECTORY / f"{row}.json").write_text(json.dumps(figures))


def load(row):
    return json.loads((_DIRECTORY / f"{row}.json").read_text())
