"""apt's sources: the host's for an image of the host's release, and the image's own for any other."""

import lzma
import re
import urllib.error
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from jaild.admin import apt_host, apt_sources
from jaild.admin.apt_host import HostApt
from jaild.admin.apt_sources import Source
from jaild.admin.images.tree import Apt
from jaild.admin.registries import host
from jaild.admin.registries.registry import Fetch, Index, Registry, port_of
from jaild.admin.registries.survey import private_address
from jaild.errors import quote
from jaild.policy.files import MAX_TEXT

FOLDER = "/.config/apt"
_SAMPLE = 1 << 18
_UNPACKERS: dict[str, Callable[[bytes], bytes]] = {
    "Packages.xz": lambda data: lzma.LZMADecompressor(memlimit=1 << 28).decompress(data, _SAMPLE),
    "Packages.gz": lambda data: zlib.decompressobj(31).decompress(data, _SAMPLE),
    "Packages": bytes,
}


def ask(image: Apt, with_credentials: bool) -> Registry:
    own = apt_host.read()
    registry = Registry("apt", with_credentials, own.ca_bundle(), "")
    registry.env["APT_CONFIG"] = f"{FOLDER}/apt.conf"
    if image.release == own.release:
        settings = own.shared_settings() | _use_the_hosts(registry, own, image)
    else:
        settings = {}
        _use_the_images(registry, image)
    registry.files[f"{FOLDER}/apt.conf"] = f"// Written by jaild.\n{apt_host.as_settings(settings)}"
    proxied = [index for index in registry.indexes if own.proxy(index.bare) and index.in_jail == index.bare]
    registry.proxy = host.proxy(own.proxy(proxied[0].bare)) if proxied else ""
    if ports := {port_of(index.url) for index in proxied} - {443}:
        registry.warnings.append(
            f"jails reach port {min(ports)} through the proxy by CONNECT, which many proxies allow only for port 443. "
            "If apt fails in a jail, allow that in the proxy, or give the host https:// sources."
        )
    return registry


def _use_the_hosts(registry: Registry, own: HostApt, image: Apt) -> dict[str, str]:
    sources, logins = [], []
    for source in own.sources:
        if not (uri := apt_host.in_jail(source.uri)):
            registry.warnings.append(
                f"the source {source.uri.partition('?')[0]} was left out: jails can use an http:// URL, "
                "or an https:// one with a host's name, and no query."
            )
            continue
        index = registry.add_index(source.uri, partial(_trial, source), urlsplit(uri).hostname or "")
        sources.append(replace(source, uri=uri))
        if source.uri in own.logins and (line := _login(registry, index, *own.logins[source.uri])):
            logins.append(line)
    settings: dict[str, str] = {}

    def give(setting: str, name: str, text: str) -> None:
        settings[f"Dir::Etc::{setting}"], registry.files[f"{FOLDER}/{name}"] = f"{FOLDER}/{name}", text

    # As little is overridden as can be, so that the sources which a user adds in the usual places count.
    wanted, present = set(apt_sources.entries(sources)), set(image.parts)
    if not present <= wanted:
        settings["Dir::Etc::SourceParts"], present = "/dev/null", set()
        registry.warnings.append(
            "the image has sources that the host lacks, so apt in a jail will ignore /etc/apt/sources.list.d. "
            "An image that `jaild image bootstrap` makes now has the host's."
        )
    if present.union(image.listed) != wanted:
        give("SourceList", "host.sources", apt_sources.as_text(apt_sources.without(sources, present)))
    if logins:
        give("netrc", "auth.conf", "".join(dict.fromkeys(logins)))
    if len(own.keys) > MAX_TEXT:
        registry.warnings.append(
            "the keys in apt's trusted.gpg are too many for a policy. Give each source a Signed-By."
        )
    elif own.keys:
        give("Trusted", "host.asc", own.keys)
    return settings


def _login(registry: Registry, index: Index, user: str, password: str) -> str:
    if index.url.scheme == "http":
        registry.warnings.append(
            f"the credentials for {index.url.hostname} were left out: a secret goes only by HTTPS."
        )
    login = registry.add_login(index, user, password)
    return apt_host.as_login(index.in_jail, *login) if login else ""


def _use_the_images(registry: Registry, image: Apt) -> None:
    """Its maker chose these names, so none may open a way into the host's own network, and root asks none anything."""
    for entry in {entry.uri: entry for entry in (*image.listed, *image.parts)}.values():
        if apt_host.in_jail(entry.uri) == entry.uri and not private_address(urlsplit(entry.uri).hostname or ""):
            registry.add_index(entry.uri, None)
        else:
            registry.warnings.append(
                f"the image's source {quote(entry.uri)} is not on a public server, and was left out. "
                "If jails should reach it, add it to network.allow and network.hosts."
            )
    if not registry.indexes:
        registry.warnings.append(f"the image is {quote(image.release)}, so the host's sources don't fit it either.")


def _trial(source: Source, index: str, fetch: Fetch) -> None:
    """Lists and packages may be sent from different hosts."""
    for _, suite, component in apt_sources.entries([source])[:1]:
        architecture = host.output("dpkg", "--print-architecture").strip()
        folder = f"dists/{suite}/{component}/binary-{architecture}" if component else suite.rstrip("/")
        for name, unpack in _UNPACKERS.items():
            try:
                packages = unpack(fetch(f"{index}/{folder}/{name}".replace("/./", "/"), _SAMPLE)[1])
            except urllib.error.HTTPError as error:
                if error.code not in (403, 404) or name == "Packages":  # object stores say 403 for a missing name
                    raise
            except (lzma.LZMAError, zlib.error):
                raise ValueError(f"its {name} is damaged") from None
            else:
                for path in re.findall(r"(?m)^Filename: (?:\./)?(\S+)\n", packages.decode(errors="replace"))[:1]:
                    fetch(f"{index}/{path}", 1)
                return
