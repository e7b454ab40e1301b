"""Works out what a policy lacks for an index, and has the supervisor take up the saved result."""

import os
from dataclasses import dataclass, field
from typing import Any

from jaild.admin.policies import without_password
from jaild.admin.registries import apt, cargo, go, npm, pip, system
from jaild.admin.registries.policy_file import Changes, PolicyFile
from jaild.admin.registries.registry import Registry
from jaild.admin.registries.survey import survey
from jaild.client import Client
from jaild.egress.rules import allowed_ports
from jaild.errors import JaildError
from jaild.policy import tomlfile
from jaild.policy.model import Policy
from jaild.policy.secrets import REFERENCE

_ASK = {"pip": pip.ask, "npm": npm.ask, "cargo": cargo.ask, "go": go.ask}
TOOLS = sorted(["apt", *_ASK])


@dataclass(frozen=True)
class Proposal:
    changes: Changes
    warnings: list[str]
    values: dict[str, str | None] = field(repr=False)  # by the file of each secret that is new, has changed or goes

    def redacted(self) -> Changes:
        """The changes without the proxy's password."""
        if isinstance(proxy := self.changes.get(("network", "proxy")), str):
            return self.changes | {("network", "proxy"): without_password(proxy)}
        return self.changes


def propose(tool: str, file: PolicyFile, with_credentials: bool) -> Proposal:
    policy, own = file.policy, file.own()
    if tool == "apt":
        image, changes = system.prepare(file)
        registry = apt.ask(image, with_credentials)
        earlier = (path for path in own.get("system", {}).get("files", {}) if path.startswith(f"{apt.FOLDER}/"))
        changes |= {("system", "files", path): None for path in earlier if path not in registry.files}
    else:
        registry, changes = _ASK[tool](with_credentials), {}
    registry.proxy = policy.network.proxy or registry.proxy
    survey(registry, policy.network)
    unused = {name for name in own.get("secrets", {}) if name.startswith(registry.prefix)} - {
        *registry.secrets.values()
    }
    changes |= _removals(own, unused) | _changes(policy, registry)
    values: dict[str, str | None] = dict.fromkeys(filter(os.path.exists, map(file.secret_path, sorted(unused))))
    for (value, host), name in registry.secrets.items():
        path, old = file.secret_path(name), policy.secrets.get(name)
        if not old or (old.file, old.hosts[0]) != (path, host):  # the operator may have added hosts
            changes["secrets", name, "file"], changes["secrets", name, "hosts"] = path, (host,)
        if not os.path.exists(path) or tomlfile.read_text(path).strip() != value:
            values[path] = value
    return Proposal(changes, list(dict.fromkeys(registry.warnings)), values)


def _removals(own: dict[str, Any], unused: set[str]) -> Changes:
    """Jails could go on using a credential that the host no longer has, so it goes, with whatever refers to it."""
    texts: dict[tuple[str, ...], str] = {("env", name): text for name, text in own.get("env", {}).items()}
    texts |= {("system", "files", path): text for path, text in own.get("system", {}).get("files", {}).items()}
    users = [key for key, text in texts.items() if unused.intersection(REFERENCE.findall(text))]
    return dict.fromkeys([*(("secrets", name) for name in sorted(unused)), *users])


def _changes(policy: Policy, registry: Registry) -> Changes:
    network = policy.network
    changes: Changes = {}
    if new := [f"{name}:{port}" for name, port in registry.hosts if port not in allowed_ports(network.rules(), name)]:
        changes["network", "allow"] = [*network.allow, *new]
    for name, address in registry.pins.items():
        if network.pinned().get(name) != address:
            changes["network", "hosts", name] = address
    if registry.proxy != network.proxy:
        changes["network", "proxy"] = registry.proxy
    if registry.ca_bundle and not network.ca_bundle:
        changes["network", "ca_bundle"] = registry.ca_bundle
    elif registry.ca_bundle and not os.path.samefile(registry.ca_bundle, network.ca_bundle):
        registry.warnings.append(
            f"the host trusts {registry.ca_bundle} for this index, and the policy {network.ca_bundle}. "
            "If TLS fails in a jail, put both in the file that network.ca_bundle names."
        )
    for path, text in registry.files.items():
        if policy.system.files.get(path) != text:
            changes["system", "files", path] = text
    return changes | {("env", name): value for name, value in registry.env.items() if policy.env.get(name) != value}


async def reload_supervisor(socket: str, done: str = "The file is saved") -> bool:
    """Returns whether one was listening."""
    try:
        async with Client(socket) as client:
            await client.reload()
    except JaildError as error:
        if error.code != "unavailable":
            raise JaildError(error.code, f"{done}, but the supervisor did not reload. {error}") from None
        return False
    return True
