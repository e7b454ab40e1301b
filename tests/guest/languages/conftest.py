import functools

import pytest


@pytest.fixture
def mcp(mcp, monkeypatch):
    """With time for a compiler on a busy machine: speed is the benchmark's business."""
    monkeypatch.setattr(mcp, "code", functools.partial(mcp.code, timeout_seconds=120))
    return mcp
