"""What the doctor reports."""

from typing import Literal

from msgspec import Struct


class Finding(Struct):
    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str  # the evidence, or why there is none
    cure: str | None = None


def judge(name: str, holds: bool, proof: str, fault: str, cure: str) -> Finding:
    return Finding(name, "ok", proof) if holds else Finding(name, "failed", fault, cure)
