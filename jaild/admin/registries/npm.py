"""npm's registry, and those of its scopes."""

import base64
import os
import re
from urllib.parse import urljoin, urlsplit

from jaild.admin.registries import host
from jaild.admin.registries.registry import Fetch, Index, Registry, basic, login_in
from jaild.admin.registries.survey import MAX_PAGE, last_link
from jaild.errors import JaildError
from jaild.policy import tomlfile

_IN_JAIL = "/.config/npmrc"


def ask(with_credentials: bool) -> Registry:
    ca_bundle = _setting("cafile") or host.variable("NODE_EXTRA_CA_CERTS")
    registry, written = Registry("npm", with_credentials, ca_bundle, host.proxy(_proxy())), _written()
    main = registry.add_index(written.get("registry") or _setting("registry"), _trial)
    registry.env["npm_config_registry"] = main.in_jail
    lines = []
    for key in filter(re.compile(r"@\S+:registry").fullmatch, written):
        try:
            lines.append(f"{key}={registry.add_index(written[key], None).in_jail}")
        except JaildError as error:
            registry.warnings.append(f"{key} was left out: {error}")
    if urlsplit(main.in_jail).netloc != urlsplit(main.bare).netloc:
        # Its tarballs' URLs hold the address too. "always" would also send a scope's downloads to it.
        registry.env["npm_config_replace_registry_host"] = (main.url.hostname or "") if lines else "always"
    lines += filter(None, (_credential(registry, index, written) for index in registry.indexes))
    if lines:
        registry.files[_IN_JAIL] = "".join(f"{line}\n" for line in dict.fromkeys(lines))
        registry.env["npm_config_globalconfig"] = _IN_JAIL
    return registry


def _setting(key: str) -> str:
    value = host.output("npm", "config", "get", key, check=key == "registry").strip()
    return "" if value in ("null", "undefined") else value


def _written() -> dict[str, str]:
    """npm prints no credential, and no URL that holds one, so this reads its files and variables."""
    found = {}
    for path in filter(os.path.isfile, map(_setting, ("globalconfig", "userconfig"))):
        for key, value in re.findall(r"(?m)^[ \t]*([^\s;#=]+)[ \t]*=[ \t]*(.*?)\s*$", tomlfile.read_text(path)):
            plain = value[1:-1] if value[:1] in ("'", '"') else re.split(r"[;#]", value)[0].strip()
            found[key] = re.sub(r"\$\{(\w+)\??\}", lambda name: os.environ.get(name[1], ""), plain)
    for name, value in os.environ.items():
        if value and (key := re.fullmatch(r"(?i)npm_config_(.+)", name)):
            found[key[1] if key[1].startswith("//") else key[1].lower()] = value
    return found


def _credential(registry: Registry, index: Index, written: dict[str, str]) -> str:
    """A line of the jail's npmrc. As in npm, the longest path that has a credential wins."""
    own = place = f"//{index.bare.partition('://')[2].rstrip('/')}"
    key, value = "_auth", basic(*login) if (login := login_in(index.url)) else ""
    while not value and place != "/":
        token, auth, user, password = (
            written.get(f"{place}/:{name}") or written.get(f"{place}:{name}", "")
            for name in ("_authToken", "_auth", "username", "_password")
        )
        key, value = ("_authToken", token) if token else ("_auth", auth or (password and _login(user, password)))
        own, place = place if value else own, place.rpartition("/")[0]
    reference = registry.add_secret(index, value, f"{'Basic' if key == '_auth' else 'Bearer'} {value}")
    return reference and f"{own}/:{key}={reference}"


def _login(user: str, encoded: str) -> str:
    try:
        return basic(user, base64.b64decode(encoded).decode())
    except ValueError:
        raise JaildError("invalid_config", "A _password in npm's settings is not Base64. Correct it first.") from None


def _proxy() -> str:
    """npm won't print a proxy's password, but it hands its settings to the commands that it runs."""
    variables = host.output("npm", "exec", "--offline", "-c", "env")
    listed = re.findall(r"(?im)^npm_config_(https[-_]proxy|proxy)=(.*)$", variables)
    settings: dict[str, str] = {
        name.lower().replace("-", "_"): value for name, value in listed if value not in ("false", "null")
    }
    return settings.get("https_proxy") or settings.get("proxy", "")


def _trial(index: str, fetch: Fetch) -> None:
    url, page = fetch(f"{index}/ms", MAX_PAGE)
    fetch(urljoin(url, last_link(r'"tarball"\s*:\s*"([^"]+)"', page)), 1)
