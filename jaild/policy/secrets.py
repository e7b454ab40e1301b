"""[secrets]: values that the relay puts into a jail's requests. A policy holds none, and no error here repeats one."""

import hashlib
import os
import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from jaild.errors import JaildError, quote
from jaild.policy import tomlfile
from jaild.policy.mounts import unit_hint
from jaild.policy.network import Rule, parse_rules

MAX_SECRETS, MAX_HOSTS, MAX_VALUE = 64, 32, 8192
REFERENCE = re.compile(r"\{secrets\.(\w+)\}")  # in [env] and [system.files], it stands for the placeholder


class Secret(Struct, frozen=True):
    file: str
    hosts: tuple[str, ...]
    headers: tuple[str, ...] = ()  # the only ones that may carry it
    placeholder: str = ""  # filled in when the policy loads

    def rules(self) -> tuple[Rule, ...]:
        return parse_rules(self.hosts, "hosts")


class Grant(Struct, frozen=True):
    """A secret with its value, for the relay alone."""

    name: str
    placeholder: bytes
    value: bytes
    hosts: tuple[Rule, ...]
    headers: frozenset[bytes]

    def __repr__(self) -> str:
        return f"Grant({self.name})"


def goes_to(hosts: Iterable[Rule], name: str, port: int) -> bool:
    """A wildcard covers one label here, as it does in a certificate."""
    return any(rule.port == port and rule.name == (name.partition(".")[2] if rule.wildcard else name) for rule in hosts)


def check(secrets: dict[str, Secret], allow: tuple[Rule, ...], env: Iterable[str], texts: Iterable[str]) -> None:
    """Checks what needs no look at the host. `texts` may refer to secrets."""
    if len(secrets) > MAX_SECRETS:
        raise ValueError(f"secrets: at most {MAX_SECRETS}, not {len(secrets)}")
    for name, secret in secrets.items():
        try:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name):
                raise ValueError("it names a variable, so use up to 64 letters, digits and _")
            if name in env:
                raise ValueError("[env] sets that variable too; remove it there")
            if secret.placeholder and sum(secret.placeholder in each.placeholder for each in secrets.values()) > 1:
                raise ValueError("placeholder: another secret's holds it too; give each its own")
            _check_one(secret, allow)
        except ValueError as error:
            raise ValueError(f"secrets.{quote(name, 70)}: {error}") from None
    for name in {name for text in texts for name in REFERENCE.findall(text)} - secrets.keys():
        raise ValueError(f"{{secrets.{name:.70}}} is used, but there is no such secret; add it under [secrets]")


def _check_one(secret: Secret, allow: tuple[Rule, ...]) -> None:
    if not os.path.isabs(secret.file) or not secret.file.isprintable():  # it may be the value, pasted by mistake
        raise ValueError("file: must be the absolute path of a file that holds the value")
    if not 0 < len(secret.hosts) <= MAX_HOSTS:
        raise ValueError(f'hosts: name 1 to {MAX_HOSTS}, such as ["api.example.com:443"]')
    for entry, host in zip(secret.hosts, secret.rules(), strict=True):
        if not any(
            rule == host or (rule.port == host.port and rule.wildcard and rule.covers(host.name)) for rule in allow
        ):
            raise ValueError(f"hosts: {quote(entry)} is not allowed; add it to network.allow")
    tomlfile.expect("headers", secret.headers, r"[A-Za-z0-9_-]{1,100}", "a header's name")
    if not re.fullmatch(r"([A-Za-z0-9_.-]{16,200})?", secret.placeholder):
        raise ValueError("placeholder: must be 16 to 200 letters, digits, _, . and -")


def with_placeholders(secrets: dict[str, Secret], policy_path: str) -> dict[str, Secret]:
    """Each policy has its own. They outlast reloads and restarts, since programs save them in a workspace."""

    def placeholder(name: str) -> str:
        return "jaild_secret_" + hashlib.sha256(os.fsencode(f"{name} {policy_path}")).hexdigest()[:32]

    return {name: replace(each, placeholder=each.placeholder or placeholder(name)) for name, each in secrets.items()}


def check_files(secrets: dict[str, Secret]) -> None:
    for name, secret in secrets.items():
        _read(name, secret)


def grants(secrets: dict[str, Secret]) -> tuple[Grant, ...]:
    return tuple(
        Grant(
            name,
            each.placeholder.encode(),
            _read(name, each),
            each.rules(),
            frozenset(header.lower().encode() for header in each.headers),
        )
        for name, each in secrets.items()
    )


def _read(name: str, secret: Secret) -> bytes:
    """Empty for an account that may not look. The supervisor can, and will."""

    def wrong(problem: str) -> JaildError:
        return JaildError("invalid_config", f"secrets.{name}: {problem}")

    try:
        status = os.stat(secret.file)
    except OSError as error:
        if isinstance(error, PermissionError) and os.geteuid() != 0:
            return b""
        raise wrong(
            f"{secret.file} cannot be read ({error.strerror}){unit_hint(secret.file, 'it into /etc/jaild')}"
        ) from None
    if os.path.isfile(secret.file) and (status.st_uid != 0 or status.st_mode & 0o077):
        raise wrong(
            f"{secret.file} is readable or writable by others than root; run `chown root` and `chmod 600` on it"
        )
    if os.geteuid() != 0:
        return b""
    try:
        value = tomlfile.read_text(secret.file).strip().encode()
    except JaildError as error:
        raise wrong(str(error)) from None
    if problem := unfit(value):
        raise wrong(f"{secret.file} {problem}")
    if secret.placeholder.encode() in value:
        raise wrong("placeholder: jails see it, so it must not be the value or a part of it")
    return value


def unfit(value: bytes) -> str:
    if not value:
        return "is empty; put the value in it"
    if len(value) > MAX_VALUE:
        return f"has more than {MAX_VALUE} bytes, which no server takes in a header"
    if re.search(rb"[\0-\x1f\x7f]", value):
        return "must hold the value alone, as one line with no control character"
    return ""
