"""The commands and variables with which one language runs for one user."""

import json
import math
import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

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
    r"\d[\w.+-]*|[0-9a-fA-F]{32,}|https://\S+|(?!.*(/workspace|/home/user|/proc/|\.\.))(/[^:]*)(:/[^:]*)*"
)


class Environment:
    """Everything is filled in but {source}, which init knows."""

    def __init__(
        self, language: Language, languages: Languages, policy: Policy, account: Account, system: System | None = None
    ) -> None:
        self.language, self.policy, self.system, limits = language, policy, system, policy.limits
        image = None if language.on_host or language.name not in languages.in_image else system
        installed = (languages.in_image if image else languages.installed).values()
        language = languages.in_image[language.name] if image else language
        self._values = {
            "{build}": CODE_DIRECTORY,
            "{cpus}": str(max(1, min(math.ceil(limits.cpus), os.cpu_count() or 1))),
            "{memory_mib}": str(limits.memory >> 20),
            "{memory_hex}": f"{int(limits.memory):x}",
            "{heap_mib}": str(limits.memory * 3 // 4 >> 20),
            "{network}": "online" if policy.network.allow else "offline",
            "{home}": account.home,
        }
        images = {name: value for name, value in image.base.manifest.env.items() if name not in _OURS} if image else {}
        system_path = image.base.manifest.env.get("PATH") or _USUAL_PATH if image else "/usr/local/bin:/usr/bin:/bin"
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
        env = {name: self._fill(value) for name, value in (env | language.env).items()} | _QUICK_RETRIES
        trust = _TRUST if policy.network.ca_bundle or policy.secrets else {}
        if image:
            env |= {name: in_image(path) for name, path in _TRUST.items() if path == TRUSTED_CERTIFICATES}
            env |= {name: _joined(name, value, env) for name, value in images.items() if name not in language.env}
            env |= {
                SYSTEM_PATH: ":".join(filter(_INERT.fullmatch, system_path.split(":"))),
                "EMAIL": f"{account.name}@localhost",
            }  # git needs one to commit
            env["PATH"] = f"{os.path.dirname(SUDO)}:" * image.layered + env["PATH"]
            trust = {name: in_image(path) for name, path in trust.items()}
        env |= trust
        self.requires = language.requires if image else ()
        self.variables = env | (_database(policy) if language.database else {}) | policy.variables()
        self.compile = tuple(tuple(map(self._fill, argv)) for argv in language.compile)
        self.run = tuple(map(self._fill, language.run))
        self.context = tuple(map(self._fill, language.context))
        self.preload = frozenset((*language.preload, *policy.system.preload.get(language.name, ())))
        # An interpreter that starts before its call must load nothing from the workspace, and cannot know {source}.
        steering = (*_STEER_ANY_START, *language.startup_env, *language.env)
        added = [each for each in installed if each.name != language.name and each.name not in languages.shipped]
        operators = [*policy.env, *policy.secrets, *(name for each in added for name in each.shared_env)]
        operators += [name for name, value in images.items() if not _INERT.fullmatch(value)]
        self.starts_ahead = (
            language.standby
            and not (system and (system.layered or not image))  # a guest may have replaced the interpreter
            and not (language.compile or language.database)
            and not any(fnmatchcase(name, pattern) for name in operators for pattern in steering)
            and not any("{source}" in value for value in self.variables.values())
        )
        has_template = language.template and not (language.overlays or system or account == SANDBOX_ACCOUNT)
        self.forks = self.starts_ahead and policy.system.templates and bool(has_template)

    def _fill(self, text: str) -> str:
        if "{" in text:
            for placeholder, value in self._values.items():
                text = text.replace(placeholder, value)
        return text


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
