"""The sample programs, and which languages every test run covers."""

import tomllib
from pathlib import Path

import pytest

PROGRAMS = tomllib.loads(Path(__file__).with_name("programs.toml").read_text(encoding="utf-8"))
COMMON = ("python", "node", "typescript", "bash", "sh", "go", "rust", "c", "sql")


def case(language, *values):
    return pytest.param(language, *values, id=language, marks=[] if language in COMMON else [pytest.mark.long])


def each(kind):
    """Parametrize a test by `language` and `code`, over the languages that have a program of this kind."""
    cases = [case(language, programs[kind]) for language, programs in PROGRAMS.items() if kind in programs]
    return pytest.mark.parametrize(("language", "code"), cases)
