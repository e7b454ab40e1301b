"""Whose work it is."""

from typing import NamedTuple


class Who(NamedTuple):
    tenant: str
    user: str


NOBODY = Who("", "")  # the service as a whole, or a caller who proved no identity
