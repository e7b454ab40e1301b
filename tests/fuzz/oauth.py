"""What a stranger's token and a provider's key set can make the front end do."""

import functools
import json
from contextlib import suppress

import jwt
import msgspec
import trio
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from jwt.utils import base64url_encode

from jaild.errors import JaildError
from jaild.frontend.http.oauth.provider import KeySet, signing_keys
from jaild.frontend.http.oauth.tokens import claims_of

_PRIVATE = ed25519.Ed25519PrivateKey.from_private_bytes(bytes(32))
_CLAIMS = {"iss": "https://a.example", "aud": ["api"], "sub": "ada", "exp": 1 << 40, "nbf": 1.5, "iat": 1}


def _jwk(algorithm, key):
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True) | {"kid": "k", "use": "sig"}


_POINT = {"x": "axfR8uEsQkf4vOblY6RA8ncDfYEt6zOg9KE5RdiYwpY", "y": "T-NC4v4af5uO5-tKfA-eFivOM1drMV7Oy7ZAaDe_UfU"}
KEY_SETS = [
    json.dumps({"keys": [key]}).encode()
    for key in (
        _jwk("EdDSA", _PRIVATE.public_key()),
        _jwk("RS256", rsa.RSAPublicNumbers(65537, (1 << 2047) + 1).public_key()) | {"alg": "RS256"},
        {"kty": "EC", "crv": "P-256", **_POINT},
    )
]
TOKENS = [jwt.encode(_CLAIMS, _PRIVATE, "EdDSA", {"kid": "k"}).encode()]
CONTENTS = [b'{"alg": "EdDSA", "kid": "k", "typ": "at+jwt"}\n' + json.dumps(_CLAIMS).encode()]


class _Provider:
    issuer = _CLAIMS["iss"]

    def __init__(self, keys):
        self._keys = keys

    async def keys(self):
        return self._keys

    newest_keys = keys


@functools.cache
def _honest():
    return _Provider([key for each in KEY_SETS for key in signing_keys(json.loads(each)["keys"])])


def _judged(token, provider):
    try:
        return trio.run(claims_of, token.decode("latin-1"), provider, ["api"])
    except JaildError as error:
        assert error.code == "unauthenticated"
        error.message.encode()
        return None


def access_tokens(data):
    assert _judged(data, _honest()) in (None, _CLAIMS)


def signed_contents(data):
    """A header, a line end and claims, which the provider signs whatever they say."""
    signed = b".".join(map(base64url_encode, data.partition(b"\n")[::2]))
    if claims := _judged(signed + b"." + base64url_encode(_PRIVATE.sign(signed)), _honest()):
        assert claims["iss"] == _CLAIMS["iss"] and "api" in claims["aud"] and int(claims["exp"]) > 1 << 30


def key_sets(data):
    published = []
    with suppress(ValueError, RecursionError):  # the fetch fails
        published = msgspec.json.decode(data, type=KeySet).keys
    keys = signing_keys(published)
    for algorithm in {key.algorithm_name for key in keys}:
        forged = b".".join(map(base64url_encode, (b'{"alg": "%s"}' % algorithm.encode(), b"{}", b"a" * 64)))
        assert _judged(forged, _Provider(keys)) is None
