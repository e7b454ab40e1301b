"""Judges a provider's access token. PyJWT checks its signature, issuer, audience and times."""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import jwt

from jaild.errors import JaildError, quote
from jaild.frontend.http.oauth.provider import ALGORITHMS, Provider

_EARLY_SECONDS = 60  # the provider's clock may be ahead of this host's

Claims = dict[str, Any]


def invalid(problem: str, cure: str = "Sign in again.") -> JaildError:
    return JaildError("unauthenticated", f"The access token {problem}. {cure}")


async def claims_of(token: str, provider: Provider, audiences: Collection[str]) -> Claims:
    try:
        header = jwt.get_unverified_header(token)
    except jwt.PyJWTError:
        raise invalid("is not a JWT", "The provider must issue JWT access tokens for this service.") from None
    if header.get("alg") not in ALGORITHMS:
        raise invalid("is not signed with a public-key algorithm", "The provider must use one, such as RS256.")
    known = _candidates(await provider.keys(), header)
    claims = _decode(token, known, provider.issuer, audiences)
    if claims is None:  # the provider may have a new key, even under an old id
        try:
            claims = _decode(token, _candidates(await provider.newest_keys(), header), provider.issuer, audiences)
        except JaildError as error:
            if not known or error.code != "unavailable":
                raise
    if claims is None:
        raise invalid("was not signed by a key of the provider's")
    return claims


def _candidates(keys: list[jwt.PyJWK], header: dict[str, Any]) -> list[jwt.PyJWK]:
    return [key for key in keys if key.algorithm_name == header["alg"] and header.get("kid") in (None, key.key_id)]


def _decode(token: str, keys: list[jwt.PyJWK], issuer: str, audiences: Collection[str]) -> Claims | None:
    """None if none of the keys signed it."""
    for key in keys:
        try:
            with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError):
                return _decode_with(token, key, issuer, audiences)
        except jwt.InvalidAudienceError:
            cure = f"The provider must put {quote(next(iter(audiences)))} in `aud`, or see --oauth-audience."
            raise invalid("is for another audience", cure) from None
        except jwt.ExpiredSignatureError:
            raise invalid("has expired") from None
        except jwt.PyJWTError as error:
            raise invalid(f"is not valid: {quote(str(error), 100)}") from None
    return None


def _decode_with(token: str, key: jwt.PyJWK, issuer: str, audiences: Collection[str]) -> Claims:
    claims = jwt.decode(
        token,
        key,
        issuer=issuer,
        audience=audiences,
        leeway=_EARLY_SECONDS,
        options={"require": ["exp", "iss", "aud"], "enforce_minimum_key_length": True},
    )
    if int(claims["exp"]) <= time.time():  # PyJWT's leeway would also lengthen its life
        raise jwt.ExpiredSignatureError
    return claims
