"""Who is calling, and for whom they may act."""

import enum
import hmac
from dataclasses import dataclass

from jaild import accounts
from jaild.errors import JaildError
from jaild.protocol.envelope import Peer, Request, is_root
from jaild.protocol.identity import DEFAULT_USER, OAUTH_TENANTS, Who, check_name
from jaild.protocol.operations import UserOperation
from jaild.supervisor.storage.index import Index, Sandbox, no_sandbox


class Authority(enum.Enum):
    ANYONE = "whoever can connect, with or without a token"
    KEY = "whoever has a sandbox's key, for that sandbox alone"
    TENANT = "any caller, within its own tenant, and its own user if a token pins one"
    ROOT = "root with no token, or the cluster agent in its name"


@dataclass(frozen=True)
class Caller:
    account: str
    tenant: str
    pinned: str | None = None
    token_id: str | None = None
    root: bool = False
    every_tenant: bool = False  # root that named no tenant: its listings show them all
    sandbox: Sandbox | None = None  # whose key it has shown

    def who(self, operation: UserOperation) -> Who:
        if self.pinned is not None and operation.user not in (None, self.pinned):
            raise JaildError("not_allowed", "This token belongs to another user. Leave user_id out.")
        return Who(self.tenant, check_name((self.pinned or DEFAULT_USER) if operation.user is None else operation.user))

    def sees(self, who: Who) -> bool:
        return self.every_tenant or (who.tenant == self.tenant and self.pinned in (None, who.user))


def identify(peer: Peer, request: Request, index: Index) -> Caller:
    if request.oauth_user is not None:
        tenant = request.tenant or ""
        if not (peer.vouches and tenant.startswith(OAUTH_TENANTS) and request.token is None):
            problem = f"Only the group {accounts.OAUTH} may act for OAuth users, and only in their tenants"
            raise JaildError("not_allowed", f"{problem}. Start the front end as docs/oauth.md says.")
        return Caller(peer.account, check_name(tenant, "A tenant"), pinned=check_name(request.oauth_user))
    if request.tenant is not None and not is_root(peer, request):
        raise JaildError("not_allowed", "Only root may act as another tenant. Leave --tenant out, or use sudo.")
    if request.token is not None:
        if token := index.access.find_token(request.token):
            return Caller(peer.account, token.tenant, pinned=token.user, token_id=token.id)
        raise JaildError("unauthenticated", "The token is wrong, expired or revoked. Ask the operator for a new one.")
    if is_root(peer, request):
        tenant = accounts.FRONT_END if request.tenant is None else check_name(request.tenant, "A tenant")
        return Caller(peer.account, tenant, root=True, every_tenant=request.tenant is None)
    if peer.account == accounts.HTTP:
        raise JaildError("unauthenticated", "A token is needed. The operator makes one with `jaild token create`.")
    return Caller(peer.account, peer.account)


def holder_of(peer: Peer, sandbox: str, key: str, index: Index) -> Caller:
    """A key is good only while every token that was given it is."""
    found = index.find_sandbox(sandbox)
    if found and hmac.compare_digest(found.terms.key.encode(), key.encode()):
        who, tokens = found.who, found.terms.tokens
        if all(map(index.access.is_valid, tokens)):
            return Caller(peer.account, who.tenant, pinned=who.user, token_id=next(iter(tokens), None), sandbox=found)
    raise no_sandbox(sandbox)
