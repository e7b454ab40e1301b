"""Works out what a policy lacks for an index, and has the supervisor take up the saved result."""

import os
from dataclasses import dataclass

from jaild.admin.policies import without_password
from jaild.admin.registries.discovery import ASK, Registry, survey
from jaild.client import Client
from jaild.egress.rules import allowed_ports
from jaild.errors import JaildError
from jaild.policy.model import Policy

Changes = dict[tuple[str, ...], str | list[str]]  # each key is a path of tables


@dataclass(frozen=True)
class Proposal:
    changes: Changes
    warnings: list[str]

    def redacted(self) -> Changes:
        """The changes without the proxy's password."""
        if isinstance(proxy := self.changes.get(("network", "proxy")), str):
            return self.changes | {("network", "proxy"): without_password(proxy)}
        return self.changes


def propose(tool: str, policy: Policy) -> Proposal:
    registry = ASK[tool]()
    registry.proxy = policy.network.proxy or registry.proxy
    survey(registry, policy.network)
    return Proposal(_changes(policy, registry), registry.warnings)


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
    return changes | {("env", name): value for name, value in registry.env.items() if policy.env.get(name) != value}


async def reload_supervisor(socket: str) -> bool:
    """Returns whether one was listening."""
    try:
        async with Client(socket) as client:
            await client.reload()
    except JaildError as error:
        if error.code != "unavailable":
            raise JaildError(error.code, f"The file is saved, but the supervisor did not reload. {error}") from None
        return False
    return True
