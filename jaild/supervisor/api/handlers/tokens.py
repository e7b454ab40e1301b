"""Bearer tokens."""

import secrets
import time

from jaild.errors import JaildError, quote
from jaild.protocol.identity import Who, check_name
from jaild.protocol.operations import CheckTokens, CreateToken, ListTokens, RevokeToken
from jaild.protocol.results import TokenInfo
from jaild.supervisor.api.call import Call


async def create(call: Call, operation: CreateToken) -> str:
    user, now = None if operation.user is None else check_name(operation.user), time.time()
    info = TokenInfo(
        secrets.token_hex(6), call.caller.tenant, user, now, operation.lifetime and now + operation.lifetime
    )
    token = f"jaild_{info.id}_{secrets.token_hex(32)}"
    with call.trail.audited("token_create", _owner(info), id=info.id):
        await call.service.index.access.add_token(token, info)
    return token


async def check(call: Call, operation: CheckTokens) -> list[bool]:
    return [call.service.index.access.find_token(token) is not None for token in operation.tokens]


async def list_all(call: Call, operation: ListTokens) -> list[TokenInfo]:
    return [token for token in call.service.index.access.tokens() if call.caller.sees(_owner(token))]


async def revoke(call: Call, operation: RevokeToken) -> None:
    """Takes the id, or the whole token."""
    token_id = operation.id.split("_")[1] if operation.id.startswith("jaild_") else operation.id
    token = next((token for token in await list_all(call, ListTokens()) if token.id == token_id), None)
    if token is None:
        raise JaildError("not_found", f"No token has the id {quote(token_id, 12)}. `jaild token list` shows them.")
    with call.trail.audited("token_revoke", _owner(token), id=token_id):
        await call.service.index.access.delete_token(token_id)


def _owner(token: TokenInfo) -> Who:
    return Who(token.tenant, token.user or "")
