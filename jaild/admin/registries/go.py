"""Go's module proxies and its checksum database."""

import json
import re
import shutil

from jaild import locations
from jaild.admin.registries import host
from jaild.admin.registries.registry import Fetch, Registry
from jaild.admin.registries.survey import if_it_is_there
from jaild.errors import JaildError

_COPIED = ("GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOINSECURE")


def ask(with_credentials: bool) -> Registry:
    go = shutil.which("go") or f"{locations.toolchain('go')}/commands/go"
    settings = json.loads(host.output(go, "env", "-json", "GOPROXY", *_COPIED, GOTOOLCHAIN="local"))
    registry = Registry("go", with_credentials, host.variable("SSL_CERT_FILE"), host.proxy(""))

    def in_jail(entry: re.Match[str]) -> str:
        if (text := entry[0].strip()) in ("direct", "off", ""):
            return text
        return registry.url_with_login(registry.add_index(_url(text), _trial))

    registry.env["GOPROXY"] = re.sub(r"[^,|]+", in_jail, settings["GOPROXY"])
    if not registry.indexes:
        raise JaildError("invalid_config", "GOPROXY names no proxy. Set one, or allow each module's own host.")
    if settings["GOSUMDB"] not in ("off", ""):
        key, _, url = settings["GOSUMDB"].partition(" ")
        index = registry.add_index(_url(url.strip() or key.partition("+")[0]), None)
        settings["GOSUMDB"] = f"{key} {registry.url_with_login(index)}" if url else key
    registry.env |= {name: settings[name] for name in _COPIED if settings[name]}
    return registry


def _url(text: str) -> str:
    return text if "://" in text else f"https://{text}"


def _trial(index: str, fetch: Fetch) -> None:
    if_it_is_there(fetch, f"{index}/rsc.io/quote/@v/v1.5.2.zip")
