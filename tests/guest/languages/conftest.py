import functools

import pytest


@pytest.fixture
def mcp(mcp, monkeypatch):
    """With time for a compiler on a busy machine: speed is the benchmark's business."""
    monkeypatch.setattr(mcp, "code", functools.partial(mcp.code, timeout_seconds=120))
    monkeypatch.setattr(mcp, "sh", functools.partial(mcp.sh, timeout_seconds=140))
    return mcp
