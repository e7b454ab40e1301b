"""What a tool's settings say of its indexes, and what a jail needs to use them."""

import base64
import netrc
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

from jaild.admin.policies import may_be_a_token
from jaild.errors import JaildError
from jaild.policy.network import host_name, is_address, is_localhost
from jaild.policy.secrets import MAX_VALUE

Fetch = Callable[[str, int], tuple[str, bytes]]  # from a URL and a limit, to the last URL and its first bytes
Trial = Callable[[str, Fetch], object]  # downloads something that every mirror has, from an index's URL


@dataclass
class Index:
    url: SplitResult  # as the host reaches it, with any credentials
    in_jail: str
    trial: Trial | None
    authorization: str = field(default="", repr=False)

    @property
    def bare(self) -> str:
        return _bare(self.url).geturl()


class Credential(NamedTuple):
    value: str
    host: str


@dataclass
class Registry:
    tool: str
    with_credentials: bool
    ca_bundle: str
    proxy: str
    indexes: list[Index] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    secrets: dict[Credential, str] = field(default_factory=dict, repr=False)  # each one's name
    hosts: dict[tuple[str, int], None] = field(default_factory=dict)
    pins: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def prefix(self) -> str:
        """Of the names of this tool's secrets."""
        return f"JAILD_{self.tool.upper()}_SECRET_"

    def add_index(self, text: str, trial: Trial | None, alias: str = "") -> Index:
        """`alias` is what jails call a server that has no name."""
        try:
            url = urlsplit(text)
            host, port = url.hostname or "", port_of(url)
        except ValueError:
            raise JaildError("invalid_config", f"{self.tool}'s index is not a valid URL. Correct it first.") from None
        name = host_name(host)
        if url.scheme not in ("http", "https") or not (name or is_address(host)):
            raise JaildError(
                "invalid_config", f"{self.tool}'s index is not an http(s) server, so no jail could reach it."
            )
        if url.query or (url.scheme == "http" and "@" in url.netloc):
            self.warnings.append(f"the credentials for {host} were left out: a secret goes only in a header, by HTTPS.")
        if any(map(may_be_a_token, url.path.split("/"))):
            self.warnings.append(f"jails will see the path of the index at {host}. If it holds a token, remove it.")
        in_jail = _bare(url)
        if not name or is_localhost(name):  # in a jail an address leads nowhere, and localhost is the jail
            if url.scheme == "https":
                raise JaildError(
                    "invalid_config",
                    f"{self.tool}'s index is at https://{host}, and a jail can reach a host only by a name. "
                    f"Point {self.tool} at a name that the index's certificate covers.",
                )
            name = alias or f"{self.tool}-index-{len(self.indexes) + 1}.internal"
            self.pins[name] = host if is_address(host) else "127.0.0.1"
            in_jail = in_jail._replace(netloc=f"{name}:{port}")
        self.hosts[name, port] = None
        self.indexes.append(Index(url, in_jail.geturl(), trial))
        return self.indexes[-1]

    def add_secret(self, index: Index, value: str, authorization: str) -> str:
        """Returns how a policy refers to it, or "" if jails are not to use it."""
        if not (value and self.with_credentials and index.url.scheme == "https"):
            return ""
        if problem := "only root can keep a secret; run this with sudo" if os.geteuid() else _unfit(value):
            self.warnings.append(f"the credentials for {index.url.hostname} were left out: {problem}.")
            return ""
        index.authorization = authorization
        credential = Credential(value, f"{host_name(index.url.hostname or '')}:{port_of(index.url)}")
        name = self.secrets.setdefault(credential, f"{self.prefix}{len(self.secrets) + 1}")
        return f"{{secrets.{name}}}"

    def url_with_login(self, index: Index) -> str:
        """For a tool that takes a password in its index's URL, or from .netrc."""
        own = login_in(index.url) or self._netrc_login(index.url.hostname or "")
        if not (login := self.add_login(index, *own)):
            return index.in_jail
        user = login[0] if login[0] != own[0] else quote(os.fsencode(own[0]), safe="")
        return index.in_jail.replace("://", f"://{user}:{login[1]}@", 1)

    def add_login(self, index: Index, user: str, password: str) -> tuple[str, str] | None:
        """Returns the login that jails use, in which a secret stands for one half."""
        token_is_user = password in ("", "x", "x-oauth-basic")
        reference = self.add_secret(index, user if token_is_user else password, f"Basic {basic(user, password)}")
        if not reference:
            return None
        if not token_is_user and may_be_a_token(user):
            self.warnings.append(
                f"jails will see the user name for {index.url.hostname}. If it is a token, leave the password empty."
            )
        return (reference, password) if token_is_user else (user, reference)

    def _netrc_login(self, host: str) -> tuple[str, str]:
        """Only an entry for this very host: the `default` one may be for anything."""
        path = os.environ.get("NETRC") or os.path.expanduser("~/.netrc")
        try:
            user, _, password = netrc.netrc(path).hosts.get(host, ("", "", ""))
            return user, password or ""
        except FileNotFoundError:
            pass
        except (OSError, ValueError, netrc.NetrcParseError):  # its text may quote a password
            self.warnings.append(f"{path} cannot be read as a netrc file, so any credentials in it were left out.")
        return "", ""


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def login_in(url: SplitResult) -> tuple[str, str] | None:
    user, password = (unquote(part or "", errors="surrogateescape") for part in (url.username, url.password))
    return (user, password) if "@" in url.netloc else None


def basic(user: str, password: str) -> str:
    return base64.b64encode(os.fsencode(f"{user}:{password}")).decode()


def _bare(url: SplitResult) -> SplitResult:
    return url._replace(netloc=url.netloc.rpartition("@")[2], query="", fragment="")


def _unfit(value: str) -> str:
    fits = value.isprintable() and value == value.strip() and len(value.encode()) <= MAX_VALUE
    return "" if fits else f"a secret is up to {MAX_VALUE} bytes of printable UTF-8, with no space at either end"
