"""The versions of languages on this host, read from the receipts of toolchains and from dpkg's database."""

import fnmatch
import functools
import glob
import os
import re

import msgspec

from jaild import locations
from jaild.protocol.results import LanguageInfo, ListedLanguage

RECEIPT = "receipt.json"
_HOSTS_PYTHON_PACKAGES = ("/usr/local/lib/python3*/dist-packages", "/usr/lib/python3/dist-packages")


class Receipt(msgspec.Struct, frozen=True):
    recipe: str = ""  # a digest of all that the folder was built from
    packages: dict[str, str] = {}  # name: version


def with_version(listed: ListedLanguage) -> LanguageInfo:
    found = version(listed.name, listed.version_of) if listed.available else None
    info = LanguageInfo(listed.name, listed.aliases, listed.available, found, listed.packages, listed.note)
    if listed.available and listed.version_of == "python3":
        info.libraries = _python_libraries(listed)
        if missing := [name for name in listed.packages if name not in info.libraries]:
            info.packages = tuple(info.libraries)
            info.note = f"{listed.note} Not installed: {', '.join(missing)}.".lstrip()
    return info


def _python_libraries(listed: ListedLanguage) -> dict[str, str]:
    """The versions in the folders that the caller's jails show."""
    own = f"{locations.toolchain(listed.name)}/site"
    found: dict[str, str] = {}
    for folder in [glob.escape(own)] if os.path.isdir(own) and not listed.host_packages else _HOSTS_PYTHON_PACKAGES:
        for path in glob.glob(f"{folder}/*-*.*-info"):  # numpy-2.4.6.dist-info, or Pillow-9.4.0.egg-info
            name, number, *_ = os.path.splitext(os.path.basename(path))[0].split("-")
            found.setdefault(name.lower(), number)
    return {name: found[key] for name in listed.packages if (key := name.lower().replace("-", "_")) in found}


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
