"""Finds out which hosts an install needs, by asking the host's own pip or npm and then the index itself."""

import html
import http.client
import os
import re
import shutil
import socket
import ssl
import subprocess
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from ipaddress import ip_network
from urllib.parse import urljoin, urlsplit

from jaild.egress.addresses import Address, is_own, is_public, unwrap
from jaild.errors import JaildError, quote
from jaild.policy.network import NetworkPolicy, host_name, is_address, is_localhost

_SECONDS = 20
_MAX_PAGE = 32 << 20
_MAX_REDIRECTS = 5
# Where clouds keep their metadata services, beside the link-local ranges.
_NEVER_PINNED = [ip_network(text) for text in ("100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::/32")]


@dataclass
class Registry:
    tool: str
    sample: str  # the page of a package that every mirror has, below an index's URL
    file_link: str  # finds a file's URL on that page
    ca_bundle: str
    proxy: str
    indexes: list[str] = field(default_factory=list)  # as the host reaches them, without credentials
    env: dict[str, str] = field(default_factory=dict)
    hosts: dict[tuple[str, int], None] = field(default_factory=dict)
    pins: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add_index(self, text: str) -> str:
        """Record an index, and return the URL by which a jail reaches it."""
        try:
            url = urlsplit(text)
            host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        except ValueError:
            raise JaildError("invalid_config", f"{self.tool}'s index is not a valid URL. Correct it first.") from None
        name = host_name(host)
        if url.scheme not in ("http", "https") or not (name or is_address(host)):
            raise JaildError(
                "invalid_config", f"{self.tool}'s index is not an http(s) server, so no jail could reach it."
            )
        if "@" in url.netloc or url.query:
            self.warnings.append(f"the credentials for {host} were left out: they never enter a jail.")
        if any(len(part) >= 20 and re.search("[0-9]", part) for part in url.path.split("/")):
            self.warnings.append(f"jails will see the path of the index at {host}. If it holds a token, remove it.")
        url = url._replace(netloc=url.netloc.rpartition("@")[2], query="", fragment="")
        self.indexes.append(url.geturl())
        if not name or is_localhost(name):  # in a jail an address leads nowhere, and localhost is the jail
            if url.scheme == "https":
                raise JaildError(
                    "invalid_config",
                    f"{self.tool}'s index is at https://{host}, and a jail can reach a host only by a name. "
                    f"Point {self.tool} at a name that the index's certificate covers.",
                )
            name = f"{self.tool}-index-{len(self.indexes)}.internal"
            self.pins[name] = host if is_address(host) else "127.0.0.1"
            url = url._replace(netloc=f"{name}:{port}")
        self.hosts[name, port] = None
        return url.geturl()


def _ask_pip() -> Registry:
    pip = "pip" if shutil.which("pip") else "pip3"
    listed = dict(re.findall(r"^(\S+?)='(.*)'$", _output(pip, "config", "list"), re.MULTILINE))

    def setting(key: str) -> str:
        values = (listed.get(f"{section}.{key}") for section in (":env:", "install", "global"))
        return next(filter(None, values), "").replace("\\n", " ").strip()

    index = setting("index-url")
    if not index:  # only pip's help tells its built-in default
        default = re.search(r"--index-url <url>.*?\(default\s+(\S+?)\)", _output(pip, "install", "--help"), re.DOTALL)
        if not default:
            raise JaildError("unavailable", "pip didn't tell its index. Name it in PIP_INDEX_URL, and try again.")
        index = default[1]
    ca_bundle = setting("cert") or _variable("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    registry = Registry("pip", "pip/", r"""href=["']([^"']+\.(?:whl|tar\.gz))""", ca_bundle, _proxy(setting("proxy")))
    extras = [url for url in setting("extra-index-url").split() if url.startswith(("http:", "https:"))]
    urls = [registry.add_index(url) for url in (index, *extras)]
    registry.env["PIP_INDEX_URL"] = registry.env["UV_DEFAULT_INDEX"] = urls[0]  # uv reads none of pip's settings
    if extras:
        registry.env["PIP_EXTRA_INDEX_URL"] = registry.env["UV_INDEX"] = " ".join(urls[1:])
    trusted = setting("trusted-host").split()
    unverified = [
        url.netloc for url in map(urlsplit, urls) if url.scheme == "http" or {url.hostname, url.netloc} & set(trusted)
    ]
    if unverified:  # pip ignores a plain-HTTP index that is not listed here
        registry.env["PIP_TRUSTED_HOST"] = registry.env["UV_INSECURE_HOST"] = " ".join(unverified)
    return registry


def _ask_npm() -> Registry:
    def setting(key: str) -> str:
        value = _output("npm", "config", "get", key, check=key == "registry").strip()
        return "" if value in ("null", "undefined") else value

    ca_bundle = setting("cafile") or _variable("NODE_EXTRA_CA_CERTS")
    registry = Registry("npm", "ms", r'"tarball"\s*:\s*"([^"]+)"', ca_bundle, _proxy(_npm_proxy()))
    # npm refuses to print a URL with a password in it, except in a listing, where it masks the password.
    listed = re.findall(r'^registry = "(.*)"', _output("npm", "config", "list", "--long"), re.MULTILINE)
    registry.env["npm_config_registry"] = registry.add_index(listed[-1] if listed else setting("registry"))
    if urlsplit(registry.env["npm_config_registry"]).netloc != urlsplit(registry.indexes[0]).netloc:
        registry.env["npm_config_replace_registry_host"] = "always"  # its tarballs' URLs hold the address too
    return registry


def _npm_proxy() -> str:
    """npm won't print a proxy's password, but it hands its settings to the commands that it runs."""
    listed = re.findall(
        r"(?im)^npm_config_(https[-_]proxy|proxy)=(.*)$", _output("npm", "exec", "--offline", "-c", "env")
    )
    settings: dict[str, str] = {
        name.lower().replace("-", "_"): value for name, value in listed if value not in ("false", "null")
    }
    return settings.get("https_proxy") or settings.get("proxy", "")


ASK = {"pip": _ask_pip, "npm": _ask_npm}


def _output(*argv: str, check: bool = True) -> str:
    try:
        # From /, so that a project in the current folder has no say.
        env = os.environ | {"COLUMNS": "500", "npm_config_update_notifier": "false"}
        done = subprocess.run(argv, cwd="/", env=env, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise JaildError("unavailable", f"The host's {argv[0]} could not be run ({error}). Install it.") from None
    if done.returncode and check:
        raise JaildError("unavailable", f"`{' '.join(argv)}` failed. Run it to see why, and repair its settings.")
    return done.stdout


def _variable(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def _proxy(setting: str) -> str:
    proxy = setting or _variable("https_proxy", "HTTPS_PROXY")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def survey(registry: Registry, network: NetworkPolicy) -> None:
    """Follow one download from each index, as a jail would, and record the hosts on the way."""
    try:
        registry.ca_bundle = os.path.abspath(registry.ca_bundle) if registry.ca_bundle else ""
        NetworkPolicy(ca_bundle=registry.ca_bundle, proxy=registry.proxy)
    except ValueError as error:
        raise JaildError("invalid_config", f"{registry.tool}'s settings don't fit a policy: {error}") from None
    for index in registry.indexes:
        try:
            _Survey(registry, network, index).run()
        except (OSError, ValueError, http.client.HTTPException) as error:
            locked = isinstance(error, urllib.error.HTTPError) and error.code in (401, 403)
            advice = (
                "It needs credentials, which jails never get: give them a mirror that needs none."
                if locked
                else "If its files are on another host, a call's notes will name it; or run this again."
            )
            registry.warnings.append(f"a trial download from {index} failed ({error}). {advice}")


class _Survey:
    def __init__(self, registry: Registry, network: NetworkPolicy, index: str) -> None:
        self._registry, self._index = registry, index
        self._known = network.pinned()
        self._tls = ssl.create_default_context()
        for bundle in filter(None, (registry.ca_bundle, network.ca_bundle)):
            self._tls.load_verify_locations(bundle)
        self._host = urlsplit(index).hostname or ""
        self._inside = bool(_private_address(self._host))

    def run(self) -> None:
        url, page = self._fetch(f"{self._index.rstrip('/')}/{self._registry.sample}", _MAX_PAGE)
        links = re.findall(self._registry.file_link, page.decode(errors="replace"))
        if not links:
            raise ValueError("its page lists no file")
        self._fetch(urljoin(url, html.unescape(links[-1])), 1)

    def _fetch(self, url: str, limit: int) -> tuple[str, bytes]:
        for _ in range(_MAX_REDIRECTS):
            opener = urllib.request.OpenerDirector()  # follows no redirect by itself
            if not self._admit(url) and (proxy := self._registry.proxy):
                opener.add_handler(urllib.request.ProxyHandler({"http": proxy, "https": proxy}))
            opener.add_handler(urllib.request.HTTPHandler())
            opener.add_handler(urllib.request.HTTPSHandler(context=self._tls))
            accept = "application/vnd.npm.install-v1+json, text/html;q=0.9, */*;q=0.1"
            with opener.open(urllib.request.Request(url, headers={"Accept": accept}), timeout=_SECONDS) as reply:
                if reply.status == 200:
                    return url, reply.read(limit)
                if "Location" not in reply.headers:
                    raise urllib.error.HTTPError(url, reply.status, reply.reason, reply.headers, None)
                url = urljoin(url, reply.headers["Location"])
        raise ValueError("too many redirects")

    def _admit(self, text: str) -> bool:
        """Record the URL's host. True if it is inside the company's network, and so bypasses the proxy."""
        url = urlsplit(text)
        host, name = url.hostname or "", host_name(url.hostname or "")
        if url.scheme not in ("http", "https"):
            raise ValueError(f"it leads to {quote(text)}")
        if not name or is_localhost(name):
            if host != self._host:
                raise ValueError(f"it leads to {quote(host)}, which is not a name that a jail can use")
            return self._inside
        if (address := _private_address(name)) and name not in self._known:
            # The operator chose the index, but not where it points: a public one may not open the inside.
            metadata = address.is_link_local or any(address in network for network in _NEVER_PINNED)
            if metadata or not self._inside:
                raise ValueError(f"it leads to {name} at {address}; if that is intended, add it to network.hosts")
            self._registry.pins[name] = str(address)
        self._registry.hosts[name, url.port or (443 if url.scheme == "https" else 80)] = None
        return bool(address) or name in self._known


def _private_address(host: str) -> Address | None:
    """The address to pin, if the relay would refuse every one that the host has."""
    try:
        found = [unwrap(str(info[4][0])) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except OSError:
        return None
    if any(is_public(address) and not is_own(address) for address in found):
        return None
    return min(found, key=lambda address: address.version)
