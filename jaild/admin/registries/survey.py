"""Finds out which hosts an install needs, by asking the index itself."""

import http.client
import os
import re
import socket
import ssl
import urllib.error
import urllib.request
from ipaddress import ip_network
from urllib.parse import urljoin, urlsplit

from jaild.admin.registries.registry import Fetch, Index, Registry, port_of
from jaild.egress.addresses import Address, is_own, is_public, unwrap
from jaild.errors import JaildError, quote
from jaild.policy.network import NetworkPolicy, host_name, is_localhost

_SECONDS = 20
MAX_PAGE = 32 << 20
_MAX_REDIRECTS = 5
# Where clouds keep their metadata services, beside the link-local ranges.
_NEVER_PINNED = [ip_network(text) for text in ("100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::/32")]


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
            registry.warnings.append(f"a trial download from {index.bare} failed ({error}). {_advice(index, error)}")


def _advice(index: Index, error: Exception) -> str:
    if isinstance(error, urllib.error.HTTPError) and error.code in (401, 403):
        return "It needs credentials. Give the host's own tool ones that work, and an https:// URL."
    if index.authorization and isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
        return "A secret goes only to a verified server: name its CA in network.ca_bundle, or pass --no-credentials."
    return "If its files are on another host, a call's notes will name it; or run this again."


def last_link(pattern: str, page: bytes) -> str:
    if not (links := re.findall(pattern, page.decode(errors="replace"))):
        raise ValueError("its page lists no file")
    return str(links[-1])


def if_it_is_there(fetch: Fetch, url: str) -> None:
    """A private index may hold nothing but its owner's packages."""
    try:
        fetch(url, 1)
    except urllib.error.HTTPError as error:
        if error.code not in (404, 410):
            raise


class _Survey:
    def __init__(self, registry: Registry, network: NetworkPolicy, index: Index) -> None:
        self._registry, self._index = registry, index
        self._known = network.pinned()
        self._tls = ssl.create_default_context()
        for bundle in filter(None, (registry.ca_bundle, network.ca_bundle)):
            self._tls.load_verify_locations(bundle)
        self._host = index.url.hostname or ""
        self._inside = bool(private_address(self._host))

    def run(self) -> None:
        self._admit(self._index.bare)
        if self._index.trial:
            self._index.trial(self._index.bare.rstrip("/"), self._fetch)

    def _fetch(self, url: str, limit: int) -> tuple[str, bytes]:
        for _ in range(_MAX_REDIRECTS):
            opener = urllib.request.OpenerDirector()  # follows no redirect by itself
            if not self._admit(url) and (proxy := self._registry.proxy):
                opener.add_handler(urllib.request.ProxyHandler({"http": proxy, "https": proxy}))
            opener.add_handler(urllib.request.HTTPHandler())
            opener.add_handler(urllib.request.HTTPSHandler(context=self._tls))
            headers = {"Accept": "application/vnd.npm.install-v1+json, text/html;q=0.9, */*;q=0.1"}
            if self._index.authorization and _origin(url) == _origin(self._index.bare):
                headers["Authorization"] = self._index.authorization
            with opener.open(urllib.request.Request(url, headers=headers), timeout=_SECONDS) as reply:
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
        if (address := private_address(name)) and name not in self._known:
            # The operator chose the index, but not where it points: a public one may not open the inside.
            metadata = address.is_link_local or any(address in network for network in _NEVER_PINNED)
            if metadata or not self._inside:
                raise ValueError(f"it leads to {name} at {address}; if that is intended, add it to network.hosts")
            self._registry.pins[name] = str(address)
        self._registry.hosts[name, port_of(url)] = None
        return bool(address) or name in self._known


def _origin(text: str) -> tuple[str, str | None, int]:
    url = urlsplit(text)
    return url.scheme, url.hostname, port_of(url)


def private_address(host: str) -> Address | None:
    """The address to pin, if the relay would refuse every one that the host has."""
    try:
        found = [unwrap(str(info[4][0])) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except OSError:
        return None
    if any(is_public(address) and not is_own(address) for address in found):
        return None
    return min(found, key=lambda address: address.version)
