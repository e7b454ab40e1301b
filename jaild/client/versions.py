"""The versions of languages on this host, read from the receipts of toolchains and from dpkg's database."""

import fnmatch
import functools
import re

import msgspec

from jaild import locations
from jaild.protocol.results import LanguageInfo, ListedLanguage

RECEIPT = "receipt.json"


class Receipt(msgspec.Struct, frozen=True):
    recipe: str = ""  # a digest of all that the folder was built from
    packages: dict[str, str] = {}  # name: version


def with_version(listed: ListedLanguage) -> LanguageInfo:
    found = version(listed.name, listed.version_of) if listed.available else None
    return LanguageInfo(listed.name, listed.aliases, listed.available, found, listed.packages, listed.note)


def version(toolchain: str, wanted: str) -> str | None:
    found = wanted and package_version(toolchain, wanted)
    return upstream(found) if found else None


def receipt(name: str) -> Receipt:
    try:
        with open(f"{locations.toolchain(name)}/{RECEIPT}", "rb") as file:
            return msgspec.json.decode(file.read(), type=Receipt)
    except (OSError, msgspec.DecodeError):
        return Receipt()


def package_version(toolchain: str, wanted: str) -> str | None:
    """The version of the first of `a | b-*` that the toolchain's folder holds, or else the distribution."""
    for packages in (receipt(toolchain).packages, _distribution_packages()):
        for pattern in wanted.split("|"):
            if names := fnmatch.filter(packages, pattern.strip()):
                return packages[max(names)]
    return None


def upstream(version: str) -> str:
    """`1:1.96.0+dfsg1-1` is 1.96.0."""
    match = re.match(r"(?:\d+:)?(\d+(?:\.\d{1,5}\b)*)", version)
    return match[1] if match else version


def dpkg_versions(status: str) -> dict[str, str]:
    """The installed packages in a dpkg status file."""
    try:
        with open(status, errors="replace") as file:
            text = file.read()
    except OSError:
        return {}
    return dict(
        re.findall(r"^Package: (\S+)\n(?:.+\n)*?Status: \w+ ok installed\n(?:.+\n)*?Version: (\S+)", text, re.MULTILINE)
    )


def _distribution_packages() -> dict[str, str]:
    return _distribution_packages_as_of(locations.modified(locations.DPKG_STATUS))


@functools.lru_cache(maxsize=1)
def _distribution_packages_as_of(_time: int) -> dict[str, str]:
    return dpkg_versions(locations.DPKG_STATUS)
