"""The host's apt settings, in a form that works away from the host's files and holds its logins apart."""

import base64
import os
import re
import shutil
import subprocess
import textwrap
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from jaild.admin import apt_sources
from jaild.admin.apt_sources import Source
from jaild.errors import JaildError
from jaild.policy.network import host_name, is_address, is_localhost

_ARMOUR = "-----BEGIN PGP PUBLIC KEY BLOCK-----\n\n{}\n-----END PGP PUBLIC KEY BLOCK-----\n"
_IN_EVERY_IMAGE = re.compile(r"(debian-archive|ubuntu-archive|ubuntu-keyring)-[^/]*$")  # the distribution's own keys
_SHARED = re.compile(
    r"Acquire::(Check-Valid-Until|Check-Date|Retries|ForceIPv[46]|https?::(Pipeline-Depth|Timeout))$", re.I
)


@dataclass(frozen=True)
class HostApt:
    release: str
    sources: list[Source]  # without passwords, and with third parties' keys written out
    keys: str  # third parties', for the sources that name none
    logins: dict[str, tuple[str, str]] = field(repr=False)  # by a source's URI
    settings: dict[str, str] = field(repr=False)  # by lower-case name

    def proxy(self, uri: str) -> str:
        url = urlsplit(uri)
        names = [
            f"acquire::{scheme}::proxy{host}" for scheme in (url.scheme, "http") for host in (f"::{url.hostname}", "")
        ]
        found = next(filter(None, map(self.settings.get, names)), "")
        exempt = [name.strip() for name in os.environ.get("no_proxy", "").split(",") if name.strip()]
        if found == "DIRECT" or (url.hostname or "").endswith(tuple(exempt)):
            return ""
        return found or os.environ.get(f"{url.scheme}_proxy", "")

    def ca_bundle(self) -> str:
        hosts = (f"{urlsplit(source.uri).hostname}::" for source in self.sources)
        return next(filter(None, (self.settings.get(f"acquire::https::{host}cainfo") for host in (*hosts, ""))), "")

    def shared_settings(self) -> dict[str, str]:
        """Those that a mirror may depend on, and that hold nothing private."""
        return {name: value for name, value in self.settings.items() if _SHARED.match(name)}


def read() -> HostApt:
    if not shutil.which("apt-config"):
        raise JaildError("unavailable", "This host has no apt. Pull an image instead, with `jaild image pull`.")
    pairs = (line.partition(" ") for line in _apt_config("dump", "--no-empty", "--format", "%f %v%n").splitlines())
    settings = {name.lower(): value for name, _, value in pairs}
    machines = _machines("\n".join(path.read_text(errors="replace") for path in _files("netrc", "netrcparts", ".conf")))
    sources, logins = [], {}
    for path in _files("sourcelist", "sourceparts", ".list", ".sources"):
        for source in apt_sources.parse(path.name, path.read_text(errors="replace")):
            uri, own = _without_login(_first_mirror(source.uri), path)
            if login := own or _login(machines, uri):
                logins[uri] = login
            sources.append(replace(source, uri=uri, options=_with_keys(source.options)))
    if not sources:
        raise JaildError("invalid_config", "The host's apt has no sources. Add one, so that `apt-get update` works.")
    trusted = [
        path for path in _files("trusted", "trustedparts", ".gpg", ".asc") if not _IN_EVERY_IMAGE.match(path.name)
    ]
    unsigned = any(source.options.keys().isdisjoint(("signed-by", "trusted")) for source in sources)
    release = apt_sources.release(Path("/etc/os-release").read_text())
    return HostApt(release, sources, _armoured(trusted) if unsigned else "", logins, settings)


def _without_login(uri: str, file: Path) -> tuple[str, tuple[str, str] | None]:
    """As apt reads it: a password may hold the # and ? at which urlsplit would end the host."""
    login = None
    if found := re.match(r"([^:/]+://)([^/]*)@", uri):
        user, _, password = found[2].partition(":")
        uri, login = found[1] + uri[found.end() :], (unquote(user), unquote(password))
    try:
        _ = urlsplit(uri).port
    except ValueError:
        cure = "Correct it, and percent-encode any / in a password"
        raise JaildError("invalid_config", f"{file} has a source whose host or port is not valid. {cure}.") from None
    return uri, login


def in_jail(uri: str) -> str:
    """How a jail reaches a source, or "" if it cannot. There an address leads nowhere, and localhost is the jail."""
    try:
        url = urlsplit(uri)
        host, port = url.hostname or "", f":{url.port}" if url.port else ""
    except ValueError:
        return ""
    if url.query:  # it may hold a token
        return ""
    if is_address(host) or is_localhost(host):
        alias = f"apt-{re.sub('[^a-z0-9]+', '-', host)}.internal"
        return url._replace(netloc=alias + port).geturl() if url.scheme == "http" else ""
    return uri if url.scheme in ("http", "https") and host_name(host) else ""


def as_settings(settings: dict[str, str]) -> str:
    """In the syntax of apt.conf, which has no way to write a quotation mark or a new line."""
    return "".join(f'{name} "{value}";\n' for name, value in settings.items() if not re.search('["\n]', name + value))


def as_login(uri: str, user: str, password: str) -> str:
    """A line of auth.conf."""
    return f"machine {uri.rstrip('/')} login {user}{f' password {password}' if password else ''}\n"


def _apt_config(*arguments: str) -> str:
    done = subprocess.run(["apt-config", *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise JaildError("invalid_config", "`apt-config dump` fails. Run it to see why, and repair apt's settings.")
    return done.stdout


def _files(single: str, parts: str, *suffixes: str) -> list[Path]:
    """Those that apt reads, and the caller can."""
    shell = _apt_config("shell", "FILE", f"Dir::Etc::{single}/f", "FOLDER", f"Dir::Etc::{parts}/d")
    places = {name: Path(path.replace("'\\''", "'")) for name, path in re.findall(r"(?m)^(\w+)='(.+)'$", shell)}
    found = [places["FILE"]] if "FILE" in places else []
    found += (
        sorted(path for path in places["FOLDER"].glob("*") if path.suffix in suffixes) if "FOLDER" in places else []
    )
    return [path for path in found if os.path.isfile(path) and os.access(path, os.R_OK)]


def _first_mirror(uri: str) -> str:
    """Cloud images keep their mirrors in a list of their own."""
    if uri.startswith("mirror+file:") and os.path.isfile(path := urlsplit(uri).path):
        return next(iter(re.findall(r"(?m)^https?://\S+", Path(path).read_text(errors="replace"))), uri)
    return uri


def _machines(text: str) -> list[dict[str, str]]:
    entries: list[dict[str, str]] = [{}]
    for key, value in re.findall(r"\b(machine|login|password)\s+(\S+)", re.sub(r"(?m)^\s*#.*", "", text)):
        entries += [{}] if key == "machine" else []
        entries[-1][key] = value
    return entries[1:]


def _login(machines: list[dict[str, str]], uri: str) -> tuple[str, str] | None:
    url = urlsplit(uri)
    for entry in machines:
        machine = urlsplit(entry["machine"] if "://" in entry["machine"] else f"https://{entry['machine']}")
        same_server = machine.scheme == url.scheme and machine.netloc in (url.netloc, url.hostname)
        if same_server and f"{url.path}/".startswith(machine.path):
            return entry.get("login", ""), entry.get("password", "")
    return None


def _with_keys(options: dict[str, str]) -> dict[str, str]:
    paths = [Path(word) for word in re.split(r"[\s,]+", options.get("signed-by", "")) if word.startswith("/")]
    if "-----BEGIN" in options.get("signed-by", "") or all(_IN_EVERY_IMAGE.match(path.name) for path in paths):
        return options
    return options | {"signed-by": _armoured(list(filter(os.path.isfile, paths))) or options["signed-by"]}


def _armoured(paths: list[Path]) -> str:
    keys = b""
    for data in (path.read_bytes() for path in paths):
        blocks = re.findall(rb"-----BEGIN PGP PUBLIC KEY BLOCK-----.*?\n\s*\n(.*?)\n[=-]", data, re.DOTALL)
        keys += b"".join(map(base64.b64decode, blocks)) if blocks else data
    return _ARMOUR.format(textwrap.fill(base64.b64encode(keys).decode(), 64)) if keys else ""
