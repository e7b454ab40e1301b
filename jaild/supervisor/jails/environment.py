"""The commands and variables with which one language runs for one user."""

import fnmatch
import json
import math
import os
import re
from collections.abc import Collection, Iterable
from functools import partial

from jaild.policy.languages import Language, Languages
from jaild.policy.model import Policy
from jaild.protocol.identity import SANDBOX_ACCOUNT, Account
from jaild.protocol.orders import CODE_DIRECTORY, SUDO, SYSTEM_PATH
from jaild.protocol.relay import DATABASE_ADDRESS
from jaild.supervisor.jails.trust import ADDED_CERTIFICATES, TRUSTED_CERTIFICATES, in_image
from jaild.supervisor.storage.system import System

_TRUST = {
    **dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"), TRUSTED_CERTIFICATES),
    **dict.fromkeys(("GIT_SSL_CAINFO", "PIP_CERT"), TRUSTED_CERTIFICATES),
    **dict.fromkeys(("NODE_EXTRA_CA_CERTS", "DENO_CERT"), ADDED_CERTIFICATES),
}
# These two retry a blocked host for 8 and 70 seconds otherwise.
_QUICK_RETRIES = {
    "PIP_RETRIES": "2",
    "npm_config_fetch_retry_mintimeout": "100",
    "npm_config_fetch_retry_maxtimeout": "500",
}
_STEER_ANY_START = ("LD_*", "PATH", "HOME", "OPENSSL_*", "GCONV_PATH", "LOCPATH")  # the loader's and libc's
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_OURS = ("PATH", "HOME", "USER", "LOGNAME", "TERM", "TMPDIR")  # whatever an image's ENV says
# A value of an image's that cannot lead into a workspace: a version, a checksum, a URL, or absolute paths outside one.
_INERT = re.compile(
    r"\d[\w.+-]*|[0-9a-fA-F]{32,}|https://\S+|(?!.*(/workspace|/home/user|/proc/|\.\.))(/[^:]*)(:/[^:]*)*",
    re.DOTALL,
)


class Environment:
    """Everything is filled in but {source}, which init knows."""

    def __init__(
        self, language: Language, languages: Languages, policy: Policy, account: Account, system: System | None = None
    ) -> None:
        self.language, self.policy, self.system = language, policy, system
        image = None if language.on_host or language.name not in languages.in_image else system
        installed = (languages.in_image if image else languages.installed).values()
        language = languages.in_image[language.name] if image else language
        fill = partial(_filled, _placeholders(policy, account))
        usual = _usual_variables(language, installed, policy, account, _system_path(image))
        variables = {name: fill(value) for name, value in usual.items()} | _QUICK_RETRIES
        variables |= _for_an_image(image, language, account, variables) if image else {}
        variables |= _trust(policy, image) | (_database(policy) if language.database else {})
        self.variables = variables | policy.variables()
        self.requires = language.requires if image else ()
        self.compile = tuple(tuple(map(fill, argv)) for argv in language.compile)
        self.run = tuple(map(fill, language.run))
        self.context = tuple(map(fill, language.context))
        self.preload = frozenset((*language.preload, *policy.system.preload.get(language.name, ())))
        added = [each for each in installed if each.name != language.name and each.name not in languages.shipped]
        # An interpreter that starts before its call must load nothing from the workspace, and cannot know {source}.
        self.starts_ahead = (
            language.standby
            and not (system and (system.layered or not image))  # a guest may have replaced the interpreter
            and not (language.compile or language.database)
            and not _may_be_steered(language, policy, added, image)
            and not any("{source}" in value for value in self.variables.values())
        )
        has_template = language.template and not (language.overlays or system or account == SANDBOX_ACCOUNT)
        self.forks = self.starts_ahead and policy.system.templates and bool(has_template)


def _placeholders(policy: Policy, account: Account) -> dict[str, str]:
    limits = policy.limits
    return {
        "{build}": CODE_DIRECTORY,
        "{cpus}": str(max(1, min(math.ceil(limits.cpus), os.cpu_count() or 1))),
        "{memory_mib}": str(limits.memory >> 20),
        "{memory_hex}": f"{int(limits.memory):x}",
        "{heap_mib}": str(limits.memory * 3 // 4 >> 20),
        "{network}": "online" if policy.network.allow else "offline",
        "{home}": account.home,
    }


def _filled(placeholders: dict[str, str], text: str) -> str:
    if "{" in text:
        for placeholder, value in placeholders.items():
            text = text.replace(placeholder, value)
    return text


def _usual_variables(
    language: Language, installed: Collection[Language], policy: Policy, account: Account, system_path: str
) -> dict[str, str]:
    """jaild's own, and the languages'."""
    env = {
        "PATH": _search_path(language, installed, system_path),
        "HOME": account.home,
        "USER": account.name,
        "LOGNAME": account.name,
        "SHELL": "/bin/bash",
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        "TMPDIR": "/tmp",
        "PAGER": "cat",
    }
    if not policy.system.debuggers:  # the leak check needs ptrace, and fails a sound program without it
        env["LSAN_OPTIONS"] = "detect_leaks=0"
    for each in installed:
        env |= each.shared_env
    return env | language.env


def _for_an_image(image: System, language: Language, account: Account, usual: dict[str, str]) -> dict[str, str]:
    """What goes over the `usual` variables."""
    own = {name: _joined(name, value, usual) for name, value in _set_by(image).items() if name not in language.env}
    return {
        **{name: in_image(path) for name, path in _TRUST.items() if path == TRUSTED_CERTIFICATES},
        **own,
        SYSTEM_PATH: ":".join(filter(_INERT.fullmatch, _system_path(image).split(":"))),
        "EMAIL": f"{account.name}@localhost",  # git needs one to commit
        "PATH": f"{os.path.dirname(SUDO)}:" * image.layered + usual["PATH"],
    }


def _set_by(image: System) -> dict[str, str]:
    return {name: value for name, value in image.base.manifest.env.items() if name not in _OURS}


def _trust(policy: Policy, image: System | None) -> dict[str, str]:
    if not (policy.network.ca_bundle or policy.secrets):
        return {}
    return {name: in_image(path) for name, path in _TRUST.items()} if image else _TRUST


def _may_be_steered(language: Language, policy: Policy, added: Iterable[Language], image: System | None) -> bool:
    """Whether the policy, an `added` language or the image sets a variable that can make a start load other code."""
    names = [*policy.env, *policy.secrets, *(name for each in added for name in each.shared_env)]
    names += [name for name, value in _set_by(image).items() if not _INERT.fullmatch(value)] if image else []
    return any(fnmatch.filter(names, pattern) for pattern in (*_STEER_ANY_START, *language.startup_env, *language.env))


def _system_path(image: System | None) -> str:
    return (image.base.manifest.env.get("PATH") or _USUAL_PATH) if image else "/usr/local/bin:/usr/bin:/bin"


def _search_path(language: Language, installed: Iterable[Language], system_path: str) -> str:
    """What a user installs in ~/.local wins over other toolchains. Tools' own folders in the workspace come last."""
    folders = [*language.bin, "{home}/.local/bin", *(path for each in installed for path in each.bin)]
    last = [path for path in folders if path.startswith("{home}") and path != "{home}/.local/bin"]
    first = [path for path in folders if path not in last]
    return ":".join(dict.fromkeys([*first, system_path, "{home}/node_modules/.bin", *last]))


def _joined(name: str, images: str, env: dict[str, str]) -> str:
    """An image's value wins, but a list of folders keeps jaild's too."""
    return f"{env[name]}:{images}" if name in env and name.endswith(("PATH", "5LIB")) else images


def _database(policy: Policy) -> dict[str, str]:
    if path := policy.sql.sqlite_path():
        return {"JAILD_SQLITE": path}
    server, parameters = policy.sql.postgres()
    # libpq connects to `hostaddr`, and checks the certificate against `host`.
    parameters |= {"host": server.host, "hostaddr": DATABASE_ADDRESS, "port": str(server.port)}
    if parameters.get("sslmode", "").startswith("verify"):
        parameters["sslrootcert"] = TRUSTED_CERTIFICATES
    return {"JAILD_POSTGRES": json.dumps(parameters)}
