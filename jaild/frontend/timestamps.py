"""Times as callers see them."""

from datetime import UTC, datetime


def timestamp(seconds: float) -> str:
    """RFC 3339. A guest can give a file any time, so it is kept within the years that the format has."""
    return datetime.fromtimestamp(min(max(0, seconds), 253402300799), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
