"""The caller's logins, proxies and certificates, copied for a skopeo that runs as someone else."""

import base64
import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from jaild.admin.images.reference import Reference
from jaild.admin.images.workshop import HOME
from jaild.errors import JaildError

_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_SETTINGS = ".config/containers"


@dataclass(frozen=True)
class Access:
    env: dict[str, str] = field(repr=False)
    home: dict[str, bytes] = field(repr=False)


class _Logins(msgspec.Struct, rename="camel"):
    auths: dict[str, dict[str, Any]] = {}
    cred_helpers: dict[str, str] = {}
    creds_store: str = ""


def access_to(reference: Reference) -> Access:
    own = Path.home() / _SETTINGS
    env = {name: os.environ[name] for name in _PROXIES if name in os.environ}
    env |= {"REGISTRY_AUTH_FILE": f"{HOME}/auth.json", "XDG_RUNTIME_DIR": HOME}
    paths = {f"{_SETTINGS}/{name}": own / name for name in ("policy.json", "registries.conf")}
    paths |= _folder(f"{_SETTINGS}/registries.conf.d", own / "registries.conf.d")
    for name in ("SSL_CERT_FILE", "CONTAINERS_REGISTRIES_CONF"):
        if os.environ.get(name):
            env[name], paths[name] = f"{HOME}/{name}", Path(os.environ[name])
    if folders := os.environ.get("SSL_CERT_DIR"):
        env["SSL_CERT_DIR"] = f"{HOME}/certificates"
        for folder in filter(None, folders.split(":")):
            paths |= _folder("certificates", Path(folder))
    for parent in (Path("/etc/docker"), Path("/etc/containers"), own) if reference.registry else ():
        paths |= _folder(f"{_SETTINGS}/certs.d/{reference.registry}", parent / "certs.d" / reference.registry)
    home = {name: path.read_bytes() for name, path in paths.items() if path.is_file()}
    return Access(env, home | {"auth.json": msgspec.json.encode({"auths": _logins(reference)})})


def _folder(name: str, folder: Path) -> dict[str, Path]:
    return {f"{name}/{path.name}": path for path in folder.glob("*")}


def _logins(reference: Reference) -> dict[str, dict[str, Any]]:
    """From the files that skopeo reads, in its order."""
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    paths = [
        os.environ.get("REGISTRY_AUTH_FILE"),
        f"{runtime}/containers/auth.json" if runtime else "/run/containers/0/auth.json",
        f"{os.environ.get('XDG_CONFIG_HOME') or Path.home() / '.config'}/containers/auth.json",
        f"{os.environ.get('DOCKER_CONFIG') or Path.home() / '.docker'}/config.json",
    ]
    found: dict[str, dict[str, Any]] = {}
    for path in filter(os.path.isfile, filter(None, paths if reference.is_remote else ())):
        try:
            logins = msgspec.json.decode(Path(path).read_bytes().strip() or b"{}", type=_Logins)
        except msgspec.DecodeError:
            raise JaildError("invalid_config", f"{path} is not a file of logins. Mend or remove it.") from None
        stored = {server: login for server, login in logins.auths.items() if login}
        helpers = dict.fromkeys(logins.auths.keys() - stored.keys(), logins.creds_store) | logins.cred_helpers
        for server, helper in helpers.items():
            if helper and (reference.registry or "docker") in server:
                stored |= _ask(helper, server)
        found = stored | found
    return found


def _ask(helper: str, server: str) -> dict[str, dict[str, Any]]:
    """A credential helper needs the caller's own home and keyring."""
    try:
        argv = [f"docker-credential-{helper}", "get"]
        login = json.loads(subprocess.run(argv, input=server.encode(), capture_output=True, timeout=120).stdout)
        user, secret = login["Username"], login["Secret"]
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError):
        return {}  # the image may be public; if not, the registry's refusal says to log in
    entry = {"auth": base64.b64encode(f"{user}:{secret}".encode()).decode()}
    return {server: entry | ({"identitytoken": secret} if user == "<token>" else {})}
