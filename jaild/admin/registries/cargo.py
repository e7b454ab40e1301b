"""cargo's default registry or its mirror, and the registries that it knows by name."""

import json
import os
import re
import socket
import tempfile
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import tomlkit

from jaild.admin.registries import host
from jaild.admin.registries.registry import Fetch, Registry
from jaild.admin.registries.survey import MAX_PAGE, if_it_is_there
from jaild.errors import JaildError, quote
from jaild.policy import tomlfile
from jaild.policy.network import host_name, is_localhost

_IN_JAIL = "/.cargo/config.toml"  # cargo looks in every folder above its own, and no variable can replace a source
_DEFAULT = "crates-io"


def ask(with_credentials: bool) -> Registry:
    try:
        return _ask(with_credentials)
    except (AttributeError, TypeError):
        raise JaildError("invalid_config", "A key in cargo's settings has the wrong type. Correct it first.") from None


def _ask(with_credentials: bool) -> Registry:
    settings, tokens = _read("config"), _read("credentials").get("registries", {})
    http, known = settings.get("http", {}), settings.get("registries", {})
    ca_bundle = host.variable("CARGO_HTTP_CAINFO") or http.get("cainfo") or host.variable("SSL_CERT_FILE")
    proxy = host.proxy(host.variable("CARGO_HTTP_PROXY") or http.get("proxy", ""))
    registry = Registry("cargo", with_credentials, ca_bundle, proxy)
    urls = {name: table["index"] for name, table in known.items() if "index" in table}
    for variable, url in os.environ.items():
        if found := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_INDEX", variable):
            urls[next((name for name in urls if _spelled(name) == found[1]), found[1].lower().replace("_", "-"))] = url
    in_jail: dict[str, Any] = {}
    if mirror := _mirror(settings.get("source", {}), urls):
        in_jail["source"] = {_DEFAULT: {"replace-with": mirror}}
    else:
        registry.add_index(_default_index(), _trial)
    for name, url in urls.items():
        sparse = "sparse+" * url.startswith("sparse+")
        index = registry.add_index(url.removeprefix(sparse), _trial if sparse else None)
        if not sparse:
            registry.warnings.append(f"{name}'s index is a git repository, which gets no credentials. Prefer sparse+.")
        in_jail.setdefault("registries", {})[name] = {"index": sparse + index.in_jail}
        variable = f"CARGO_REGISTRIES_{_spelled(name)}_TOKEN"
        token = host.variable(variable) or tokens.get(name, {}).get("token") or known.get(name, {}).get("token", "")
        scheme, space, value = token.rpartition(" ")
        if reference := registry.add_secret(index, value, token):
            registry.env[variable] = scheme + space + reference
            in_jail["registries"][name]["credential-provider"] = "cargo:token"
    if default := settings.get("registry", {}).get("default"):
        in_jail["registry"] = {"default": default}
    if in_jail:
        registry.files[_IN_JAIL] = tomlkit.dumps(in_jail)
    return registry


def _read(name: str) -> dict[str, Any]:
    home = host.variable("CARGO_HOME") or os.path.expanduser("~/.cargo")
    return next(map(tomlfile.read, filter(os.path.exists, (f"{home}/{name}", f"{home}/{name}.toml"))), {})


def _spelled(name: str) -> str:
    return name.upper().replace("-", "_")


def _mirror(sources: dict[str, Any], urls: dict[str, str]) -> str:
    """The name of the registry that replaces the default one. A source that is no registry yet joins `urls`."""
    name = _DEFAULT
    for _ in sources:
        name = sources.get(name, {}).get("replace-with", name)
    if name == _DEFAULT:
        return ""
    if not (url := sources.get(name, {}).get("registry") or urls.get(name)):
        raise JaildError("invalid_config", f"cargo's source {quote(name)} is no server, so no jail could reach it.")
    name = next((other for other in urls if urls[other] == url), name)
    urls[name] = url
    return name


def _default_index() -> str:
    """cargo tells it only to a proxy, so it is given one on loopback that never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as home:
        http = {"CARGO_HTTP_PROXY": f"http://127.0.0.1:{listener.getsockname()[1]}", "CARGO_HTTP_TIMEOUT": "1"}
        net = {"CARGO_NET_RETRY": "0", "CARGO_NET_OFFLINE": "false", "no_proxy": "", "NO_PROXY": ""}
        host.output("cargo", "search", "--registry", _DEFAULT, "itoa", check=False, CARGO_HOME=home, **http, **net)
        listener.setblocking(False)
        with suppress(BlockingIOError), listener.accept()[0] as connection:
            if found := re.match(rb"CONNECT ([\w.-]+):443 ", connection.recv(1024)):
                return f"https://{found[1].decode()}/"
    raise JaildError("unavailable", "cargo didn't tell its index. Name a source in its config.toml, and try again.")


def _trial(index: str, fetch: Fetch) -> None:
    match json.loads(fetch(f"{index}/config.json", MAX_PAGE)[1]):
        case {"dl": str() as template}:
            pass
        case _:
            raise ValueError("its config.json names no place for downloads")
    markers = {"crate": "itoa", "version": "1.0.0", "prefix": "it/oa", "lowerprefix": "it/oa"}
    url = re.sub(r"\{([\w-]+)\}", lambda found: markers.get(found[1], "0"), template)
    if not (name := host_name(urlsplit(url).hostname or "")) or is_localhost(name):
        raise ValueError("its config.json gives downloads no host name that a jail can use")
    if_it_is_there(fetch, f"{url}/itoa/1.0.0/download" if url == template else url)
