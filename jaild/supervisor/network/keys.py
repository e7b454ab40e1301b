"""One jail's secrets: what the relay is given of them, and the record of their use."""

from msgspec.structs import replace

from jaild.policy.model import Policy
from jaild.policy.secrets import goes_to
from jaild.protocol.identity import Who
from jaild.protocol.relay import Keyring, Used
from jaild.supervisor.audit.log import Audit
from jaild.supervisor.base.settings import Settings

_MAX_RECORDED = 64  # a wildcard has endless names


class JailKeys:
    def __init__(self, settings: Settings, audit: Audit, who: Who, policy: Policy, identity: bytes) -> None:
        self._settings, self._audit, self._who, self._identity = settings, audit, who, identity
        self._names = {name: each.placeholder.encode() for name, each in policy.secrets.items()}
        self._hosts = tuple(rule for each in policy.secrets.values() for rule in each.rules())
        self._recorded: set[tuple[str, str]] = set()

    def keyring(self) -> Keyring:
        """Of the secrets that the jail began with, those that its user still has, with today's values and hosts."""
        now = self._settings.keyring_for(*self._who)
        kept = tuple(grant for grant in now.grants if self._names.get(grant.name) == grant.placeholder)
        return replace(now, grants=kept, certified=self._hosts, identity=self._identity)

    def record(self, use: Used) -> None:
        if use.secret not in self._names or not goes_to(self._hosts, use.host, use.port):
            return
        host = f"{use.host:.253}:{use.port}"
        if len(self._recorded) >= _MAX_RECORDED and goes_to(
            self._hosts, wild := f"*.{use.host.partition('.')[2]}", use.port
        ):
            host = f"{wild}:{use.port}"
        if (use.secret, host) not in self._recorded:
            self._recorded.add((use.secret, host))
            self._audit.record("secret_use", self._who, secret=use.secret, host=host)
