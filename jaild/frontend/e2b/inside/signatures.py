"""Signed URLs. One names no sandbox, so its signature is tried with every key."""

import base64
import hashlib
import hmac
import re
import time
from collections.abc import Mapping

from jaild.errors import JaildError


def signer(query: Mapping[str, str], writing: bool, keys: Mapping[str, str]) -> str:
    """The name of the sandbox whose key signed this."""
    expiry = query.get("signature_expiration")
    before = f"{query.get('path', '')}:{'write' if writing else 'read'}:{query.get('username', '')}:"
    after = "" if expiry is None else f":{expiry}"
    begun, given = hashlib.sha256(before.encode()), query["signature"].encode()
    for name, key in keys.items() if expiry is None or re.fullmatch("[0-9]{1,19}", expiry) else ():
        digest = begun.copy()
        digest.update(f"{key}{after}".encode())
        if hmac.compare_digest(b"v1_" + base64.b64encode(digest.digest()).rstrip(b"="), given):
            if expiry is not None and int(expiry) < time.time():
                raise JaildError("unauthenticated", "This URL's signature is already expired. Ask for a new URL.")
            return name
    raise JaildError("unauthenticated", "This URL's signature is wrong, or its sandbox has ended. Ask for a new URL.")
