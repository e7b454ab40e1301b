"""Byte sizes as operators write them."""

import re

_UNITS = {"": 1, "b": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}


class Size(int):
    """A number of bytes, which prints in the largest binary unit that suits it."""

    @classmethod
    def parse(cls, value: object) -> "Size":
        if type(value) is int and 0 <= value < 1 << 60:
            return cls(value)
        match = re.fullmatch(r"\s*([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*([a-z]*)\s*", str(value).lower())
        if isinstance(value, str) and match and match[2] in _UNITS:
            return cls.parse(int(float(match[1]) * _UNITS[match[2]]))
        raise ValueError(f'{value!r:.60} is not a size; write bytes, or a number and a unit such as "512MiB"')

    def __str__(self) -> str:
        for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
            if self >= 1 << power:
                return f"{self / (1 << power):.4g} {unit}"
        return f"{int(self)} bytes"
