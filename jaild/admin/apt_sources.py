"""apt's lists of sources, in both of their formats."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

# Options of the one-line format that matter in a jail, by their names in the other.
_OPTIONS = {
    "arch": "architectures",
    **{name: name for name in ("signed-by", "trusted", "check-valid-until", "check-date", "allow-insecure", "by-hash")},
}


@dataclass(frozen=True)
class Source:
    """Of binary packages."""

    uri: str = field(repr=False)  # may hold a password
    suites: str
    components: str
    options: dict[str, str]


class Entry(NamedTuple):
    """One list of packages."""

    uri: str
    suite: str
    component: str


def parse(path: str, text: str) -> list[Source]:
    """What apt would take from a file of this name."""
    if path.endswith(".sources"):
        return list(_stanzas(text))
    return list(_lines(text)) if path.endswith(".list") else []


def as_text(sources: Iterable[Source]) -> str:
    """For a file whose name ends in .sources."""
    stanzas = []
    for source in sources:
        fields = {"Types": "deb", "URIs": source.uri, "Suites": source.suites, "Components": source.components}
        fields |= {name.title(): value for name, value in source.options.items()}
        stanzas.append("".join(f"{name}: {_folded(value)}\n" for name, value in fields.items() if value))
    return "\n".join(stanzas)


def entries(sources: Iterable[Source]) -> list[Entry]:
    """With no password."""
    return [
        Entry(re.sub("://[^/]*@", "://", source.uri).rstrip("/"), suite, component)
        for source in sources
        for suite in source.suites.split()
        for component in source.components.split() or [""]
    ]


def without(sources: Iterable[Source], known: set[Entry]) -> Iterator[Source]:
    for source in sources:
        if known.isdisjoint(own := entries([source])):
            yield source
        else:
            yield from (
                replace(source, suites=each.suite, components=each.component) for each in own if each not in known
            )


def release(os_release: str) -> str:
    """Such as "debian bookworm", from the text of /etc/os-release."""
    fields = dict(re.findall(r"""(?m)^(\w+)=["']?([\w.-]*)""", os_release))
    return f"{fields.get('ID', '')} {fields.get('VERSION_CODENAME', '')}".strip()


def _lines(text: str) -> Iterator[Source]:
    for line in text.splitlines():
        if found := re.fullmatch(r"deb\s+(?:\[(.*?)\]\s*)?(\S+)\s+(\S+)\s*(.*)", line.partition("#")[0].strip()):
            pairs = (option.partition("=") for option in (found[1] or "").split())
            options = {_OPTIONS[key]: value.strip('"').replace(",", " ") for key, _, value in pairs if key in _OPTIONS}
            yield Source(found[2].strip('"'), found[3], found[4], options)


def _stanzas(text: str) -> Iterator[Source]:
    for stanza in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n?", "", text)):
        pairs = re.findall(r"(?m)^([\w-]+):(.*(?:\n[ \t].*)*)", stanza)
        fields = {name.lower(): re.sub(r"\n[ \t]+(\.$)?", "\n", value, flags=re.M).strip() for name, value in pairs}
        if "deb" in fields.get("types", "").split() and fields.get("enabled", "").lower() not in ("no", "false"):
            options = {name: value for name, value in fields.items() if name in _OPTIONS.values()}
            for uri in fields.get("uris", "").split():
                yield Source(uri, fields.get("suites", ""), fields.get("components", ""), options)


def _folded(value: str) -> str:
    return "\n ".join(line or "." for line in value.splitlines())
