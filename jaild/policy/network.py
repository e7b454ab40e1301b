"""The [network] and [sql] tables of a policy. A URL may hold a password, so no error here repeats one."""

import base64
import ipaddress
import os
import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from msgspec import Struct

from jaild.errors import JaildError, quote
from jaild.policy import tomlfile

_NAME = re.compile(r"(?:[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?\.)*[a-z](?:[a-z0-9_-]{0,61}[a-z0-9])?")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_SQLITE = "sqlite:///"
# libpq's other parameters name files, or another way to the server, and a jail has neither.
_POSTGRES_PARAMETERS = (
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "options",
    "password",
    "sslmode",
    "target_session_attrs",
    "user",
)


def host_name(text: str) -> str | None:
    """The one spelling in which names are compared, or None if `text` is not a host name."""
    name = text.lower().removesuffix(".")
    return name if text.isascii() and len(name) <= 253 and _NAME.fullmatch(name) else None


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def is_localhost(name: str) -> bool:
    return name.rpartition(".")[2] == "localhost"


class Rule(NamedTuple):
    """One entry of `allow`. A wildcard covers every name below `name`, but not `name` itself."""

    name: str
    wildcard: bool
    port: int

    @classmethod
    def parse(cls, entry: str, key: str = "allow") -> "Rule":
        host, colon, port = entry.rpartition(":")
        name = host_name(host.removeprefix("*."))
        if "/" in entry or "@" in entry:
            problem = 'is a URL or a range; write only a name and a port, such as "api.example.com:443"'
            entry = re.sub(r"[^/]*@", "", entry)
        elif is_address(entry) or is_address(host.strip("[]")) or is_localhost(name or entry):
            problem = 'is an address; allow a name such as "db.internal:5432", and give it that address in `hosts`'
        elif not colon or not re.fullmatch(r"[1-9][0-9]{0,4}", port) or int(port) > 65535:
            problem = 'must end in a port from 1 to 65535, such as ":443"'
        elif name is None:
            problem = 'must start with an ASCII host name, or a wildcard such as "*.example.org"'
        else:
            return cls(name, host.startswith("*."), int(port))
        raise ValueError(f"{key}: {quote(entry)} {problem}")

    def covers(self, name: str) -> bool:
        return name.endswith(f".{self.name}") if self.wildcard else name == self.name

    def includes(self, other: "Rule") -> bool:
        return self == other or (
            self.port == other.port and self.wildcard >= other.wildcard and self.covers(other.name)
        )


@lru_cache(maxsize=4096)
def parse_rules(entries: tuple[str, ...], key: str = "allow") -> tuple[Rule, ...]:
    """Cached, since a list may be long and every jail needs it."""
    return tuple(Rule.parse(entry, key) for entry in entries)


class Server(NamedTuple):
    """A server that the operator named in a URL."""

    host: str
    port: int
    user: str
    password: str


class NetworkPolicy(Struct, frozen=True):
    allow: tuple[str, ...] = ()
    hosts: dict[str, str] = {}
    ca_bundle: str = ""
    proxy: str = ""

    def __post_init__(self) -> None:
        self.rules()
        self.pinned()
        self.certificates()
        self.proxy_server()

    def rules(self) -> tuple[Rule, ...]:
        return parse_rules(self.allow)

    def pinned(self) -> dict[str, str]:
        """`hosts`, with its names in their one spelling."""
        pinned = {}
        for key, address in self.hosts.items():
            if not (name := host_name(key)):
                raise ValueError(f'hosts: {quote(key)} must be one host name, such as "db.internal"')
            if not is_address(address):
                raise ValueError(f"hosts: {quote(key)} must be given an IP address, not {quote(address)}")
            pinned[name] = address
        return pinned

    def certificates(self) -> str:
        """The certificates in `ca_bundle` and nothing else: a PEM file may hold a private key too."""
        if not self.ca_bundle:
            return ""
        if not os.path.isabs(self.ca_bundle):
            raise ValueError(f"ca_bundle: {quote(self.ca_bundle)} must be an absolute path")
        try:
            found = _CERTIFICATE.findall(tomlfile.read_text(self.ca_bundle))
        except JaildError as error:
            raise ValueError(f"ca_bundle: {error}") from None
        if not found:
            raise ValueError(f"ca_bundle: {quote(self.ca_bundle)} holds no certificate in PEM form")
        for number, certificate in enumerate(found, 1):
            try:
                base64.b64decode("".join(certificate.split("-----")[2].split()), validate=True)
            except ValueError:
                raise ValueError(f"ca_bundle: certificate {number} in {quote(self.ca_bundle)} is damaged") from None
        return "\n".join(found) + "\n"

    def proxy_server(self) -> Server | None:
        if not self.proxy:
            return None
        problem = "proxy: must be http://[USER:PASSWORD@]HOST:PORT, with special characters percent-encoded"
        url, server = _split(self.proxy, ("http",), 80, problem)
        if url.path not in ("", "/") or url.query:
            raise ValueError(problem)
        return server


class SqlPolicy(Struct, frozen=True):
    url: str

    def __post_init__(self) -> None:
        if (path := self.sqlite_path()) is None:
            self.postgres()
        elif not path or path.startswith("/") or path.endswith("/") or "\0" in path or ".." in path.split("/"):
            raise ValueError('url: an SQLite file must lie in the workspace, as in "sqlite:///workspace.db"')

    def sqlite_path(self) -> str | None:
        return self.url.removeprefix(_SQLITE) if self.url.startswith(_SQLITE) else None

    def postgres(self) -> tuple[Server, dict[str, str]]:
        """The server, and libpq's parameters for it."""
        problem = (
            "url: must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with one host and with special characters percent-encoded"
        )
        url, server = _split(self.url, ("postgresql", "postgres"), 5432, problem)
        parameters = {"user": server.user, "password": server.password, "dbname": unquote(url.path[1:])}
        for key, value in parse_qsl(url.query.replace("+", "%2B"), keep_blank_values=True):
            if key not in _POSTGRES_PARAMETERS:
                raise ValueError(
                    f"url: the only parameters are {', '.join(_POSTGRES_PARAMETERS)}; "
                    "a private CA goes in network.ca_bundle"
                )
            parameters[key] = value
        if not parameters["user"] or any("\0" in value for value in parameters.values()):
            raise ValueError(problem)
        return server, {key: value for key, value in parameters.items() if value}


def _split(text: str, schemes: tuple[str, ...], default_port: int, problem: str) -> tuple[SplitResult, Server]:
    try:
        url = urlsplit(text)
        host, port = url.hostname or "", url.port
    except ValueError:
        raise ValueError(problem) from None
    name = host if is_address(host) else host_name(host)
    # An "@" past the host means that a "/" or "?" in the password was taken for the host's end.
    if url.scheme not in schemes or not name or port == 0 or "#" in text or "@" in url.path + url.query:
        raise ValueError(problem)
    return url, Server(name, port or default_port, unquote(url.username or ""), unquote(url.password or ""))
