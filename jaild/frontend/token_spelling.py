"""E2B's SDKs take only a key that is `e2b_` and hex digits, so each of jaild's tokens has that second spelling."""

import re


def for_e2b(token: str) -> str:
    return "e2b_" + token.removeprefix("jaild_").replace("_", "")


def for_jaild(token: str) -> str:
    """Anything else comes back as it is."""
    match = re.fullmatch(r"e2b_([0-9a-f]{12})([0-9a-f]{64})", token)
    return f"jaild_{match[1]}_{match[2]}" if match else token
