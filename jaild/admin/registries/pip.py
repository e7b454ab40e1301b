"""pip's indexes, which uv gets too."""

import ast
import html
import re
import shutil
from urllib.parse import urljoin, urlsplit

from jaild.admin.registries import host
from jaild.admin.registries.registry import Fetch, Registry
from jaild.admin.registries.survey import MAX_PAGE, last_link
from jaild.errors import JaildError


def ask(with_credentials: bool) -> Registry:
    pip = "pip" if shutil.which("pip") else "pip3"
    lines = re.findall(r"""(?m)^(\S+?)=(['"].*)$""", host.output(pip, "config", "list"))
    listed: dict[str, str] = {key: ast.literal_eval(value) for key, value in lines}  # pip prints each one's repr

    def setting(key: str) -> str:
        values = (listed.get(f"{section}.{key}") for section in (":env:", "install", "global"))
        return next(filter(None, values), "").strip()

    ca_bundle = setting("cert") or host.variable("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    registry = Registry("pip", with_credentials, ca_bundle, host.proxy(setting("proxy")))
    extras = [url for url in setting("extra-index-url").split() if url.startswith(("http:", "https:"))]
    indexes = [registry.add_index(url, _trial) for url in (setting("index-url") or _default_index(pip), *extras)]
    first, *others = map(registry.url_with_login, indexes)
    registry.env["PIP_INDEX_URL"] = registry.env["UV_DEFAULT_INDEX"] = first  # uv reads none of pip's settings
    if others:
        registry.env["PIP_EXTRA_INDEX_URL"] = registry.env["UV_INDEX"] = " ".join(others)
    trusted, urls = set(setting("trusted-host").split()), [urlsplit(index.in_jail) for index in indexes]
    unverified = [url.netloc for url in urls if url.scheme == "http" or {url.hostname, url.netloc} & trusted]
    if unverified:  # pip ignores a plain-HTTP index that is not listed here
        registry.env["PIP_TRUSTED_HOST"] = registry.env["UV_INSECURE_HOST"] = " ".join(unverified)
    return registry


def _default_index(pip: str) -> str:
    """Only pip's help tells it."""
    found = re.search(r"--index-url <url>.*?\(default\s+(\S+?)\)", host.output(pip, "install", "--help"), re.DOTALL)
    if not found:
        raise JaildError("unavailable", "pip didn't tell its index. Name it in PIP_INDEX_URL, and try again.")
    return found[1]


def _trial(index: str, fetch: Fetch) -> None:
    url, page = fetch(f"{index}/pip/", MAX_PAGE)
    fetch(urljoin(url, html.unescape(last_link(r"""href=["']([^"']+\.(?:whl|tar\.gz))""", page))), 1)
