"""Keys and tokens, against a provider on loopback and a clock that the test moves."""

import hashlib
import hmac
import json
import ssl
import time
from contextlib import asynccontextmanager

import jwt
import pytest
import trio
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given, settings
from hypothesis import strategies as st
from jwt.utils import base64url_encode

from jaild.errors import JaildError
from jaild.frontend.http.oauth import provider as fetching
from jaild.frontend.http.oauth.names import name_for, tenant_of
from jaild.frontend.http.oauth.provider import Provider, metadata_urls, signing_keys
from jaild.frontend.http.oauth.tokens import claims_of
from jaild.protocol.identity import check_name
from tests.frontend.http.oauth.issuer import Issuer, Key
from tests.supervisor.helpers import refused

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@pytest.fixture
def issuer(mock_clock):
    with Issuer() as running:
        yield running


@asynccontextmanager
async def judge(url):
    provider = Provider(url)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(provider.run)
        yield lambda token: claims_of(token, provider, ["api"])
        nursery.cancel_scope.cancel()


def compact(header, claims, sign=lambda _: b"x"):
    signed = b".".join(base64url_encode(json.dumps(part).encode()) for part in (header, claims))
    return (signed + b"." + base64url_encode(sign(signed))).decode()


async def test_only_a_token_that_the_provider_signed_for_this_service_and_this_time_passes(issuer):
    issuer.keys = [key := Key("RS256"), Key("PS384"), Key("ES256"), Key("EdDSA")]
    good = {"iss": issuer.url, "aud": "api", "exp": time.time() + 600}
    pem = key.private.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    changes = [{"iss": issuer.url + "/x"}, {"aud": "ap"}, {"aud": []}, {"nbf": time.time() + 600}, {"exp": "never"}]
    changes += [{"exp": time.time() - 1}, {"exp": float("inf")}, *({name: None} for name in good)]
    stranger = Key("RS256", key.id)
    bad = [
        *(key.sign(**good | change) for change in changes),
        *(compact({"alg": name, "kid": key.id}, good, lambda _: b"") for name in ("none", "None", None, ["RS256"])),
        compact({"alg": "HS256", "kid": key.id}, good, lambda signed: hmac.digest(pem, signed, hashlib.sha256)),
        stranger.sign(**good),
        jwt.encode(good, stranger.private, "RS256", {"jwk": stranger.jwk(), "jku": f"{issuer.url}/theirs"}),
        "opaque",
    ]
    async with judge(issuer.url) as claims:
        for each in issuer.keys:
            assert await claims(each.sign(**good, iat=time.time() + 30))
        assert await claims(jwt.encode(good, key.private, "RS256"))  # it names no key
        for token in bad:
            with refused("unauthenticated"):
                await claims(token)
    assert "/theirs" not in issuer.asked


@pytest.mark.filterwarnings("ignore::jwt.warnings.InsecureKeyLengthWarning")
async def test_a_short_key_a_secret_and_a_key_for_encryption_sign_nothing(issuer):
    issuer.keys[0].algorithm, issuer.keys[0].private = "RS256", rsa.generate_private_key(65537, 1024)
    async with judge(issuer.url) as claims:
        with refused("unauthenticated"):
            await claims(issuer.token(aud="api"))
    unusable = [{"kty": "oct", "k": "c2VjcmV0"}, Key().jwk(private=True), Key().jwk() | {"use": "enc"}, {}]
    assert {key.key_id for key in signing_keys([*unusable, Key(kid="good").jwk()])} == {"good"}


async def test_a_new_key_works_at_once_and_a_withdrawn_one_soon_stops(issuer, mock_clock):
    async with judge(issuer.url) as claims:
        for kid in (None, "reused", "reused"):
            issuer.keys = [Key(kid=kid)]
            token = issuer.token(aud="api")
            assert await claims(token)
        issuer.keys = []
        mock_clock.jump(fetching.KEY_SECONDS)
        with refused("unauthenticated"):
            await claims(token)


async def test_forged_key_ids_cannot_make_jaild_hammer_the_provider(issuer, mock_clock):
    async with judge(issuer.url) as claims:
        for _ in range(240):
            with refused("unauthenticated"):
                await claims(issuer.token(Key(), aud="api"))
            mock_clock.jump(0.25)
        assert issuer.asked.count("/keys") <= fetching.BURST + 1 + 60 / fetching.FETCH_EVERY
        issuer.keys = [Key()]
        mock_clock.jump(fetching.FETCH_EVERY)
        assert await claims(issuer.token(aud="api"))


async def test_keys_outlast_a_short_outage_but_not_a_long_one(issuer, mock_clock):
    async with judge(issuer.url) as claims:
        token = issuer.token(aud="api")
        assert await claims(token)
        issuer.status = 503
        with refused("unavailable"):
            await claims(issuer.token(Key(), aud="api"))
        with refused("unauthenticated"):
            await claims(issuer.token(Key(kid=issuer.keys[0].id), aud="api"))
        assert await claims(token)
        mock_clock.jump(fetching.KEY_SECONDS)
        issuer.asked.clear()
        for _ in range(20):
            with refused("unavailable"):
                await claims(token)
        assert issuer.asked.count(issuer.discovery) == 1


async def test_all_who_wait_for_a_silent_provider_share_one_short_attempt(issuer, mock_clock):
    issuer.answering.clear()
    token, ended = issuer.token(aud="api"), []

    async def attempt():
        with refused("unavailable"):
            await claims(token)
        ended.append(trio.current_time())

    async with judge(issuer.url) as claims, trio.open_nursery() as nursery:
        for _ in range(100):
            nursery.start_soon(attempt)
        while not issuer.asked:
            await trio.to_thread.run_sync(time.sleep, 0.01)
        mock_clock.jump(fetching.FETCH_SECONDS)
    assert ended == [fetching.FETCH_SECONDS] * 100 and len(issuer.asked) == 1


@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        ({"issuer": "https://other.example"}, "calls itself"),
        ({"jwks_uri": "file:///etc/passwd"}, "needs https"),
        ({"jwks_uri": 7}, "jwks_uri"),
        ({"padding": "x" * (1 << 20)}, "over 1 MiB"),
    ],
)
async def test_a_provider_that_describes_itself_wrongly_lets_nobody_in(issuer, caplog, metadata, words):
    issuer.metadata |= metadata
    async with judge(issuer.url) as claims:
        with refused("unavailable"):
            await claims(issuer.token(aud="api"))
    assert words in caplog.text


async def test_a_provider_with_an_untrusted_certificate_lets_nobody_in(certificate, caplog):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*certificate)
    with Issuer(tls=tls) as issuer:
        async with judge(issuer.url) as claims:
            with refused("unavailable"):
                await claims(issuer.token(aud="api"))
    assert "CERTIFICATE_VERIFY_FAILED" in caplog.text


async def test_the_issuers_final_slash_is_forgiven():
    with Issuer("/") as issuer:
        async with judge(issuer.url.rstrip("/")) as claims:
            assert await claims(issuer.token(aud="api"))


def test_discovery_follows_the_specifications_order():
    assert [url.removeprefix("https://a.example") for url in metadata_urls("https://a.example/one/")] == [
        "/.well-known/oauth-authorization-server/one",
        "/.well-known/openid-configuration/one",
        "/one/.well-known/openid-configuration",
    ]
    assert len(metadata_urls("https://a.example")) == 2


_texts = st.text(st.sampled_from("%/.|2FEé\0\ud800") | st.characters(), min_size=1)


@seeded
@given(_texts, _texts, st.sampled_from(["", "x" * 126, "é" * 200]))
def test_no_two_claims_get_one_name(one, other, start):
    claims = {start + one, start + other, name_for(start + one), name_for(start + other)}
    assert len({check_name(name_for(claim)) for claim in claims}) == len(claims)


def test_plain_claims_are_their_own_names_and_each_provider_is_a_tenant():
    assert [name_for(claim) for claim in ("a@b.example", "auth0|7", "josé")] == ["a@b.example", "auth0|7", "josé"]
    assert tenant_of("https://a.example/") == "oauth:a.example"
    assert tenant_of("https://a.example/realms/b") == "oauth:a.example%2Frealms%2Fb"


_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["ES256", "k", "api", "b64", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a"), inner),
    max_leaves=3,
)


class OneKey:
    issuer, key = "https://a.example", Key(kid="k")

    async def keys(self):
        return signing_keys([self.key.jwk()])

    newest_keys = keys


@seeded
@given(
    st.dictionaries(st.sampled_from(["alg", "kid", "crit", "b64", "typ"]), _values, max_size=2),
    st.dictionaries(st.sampled_from(["iss", "aud", "exp", "nbf", "iat", "sub", "jti"]), _values, max_size=2),
)
def test_a_strange_token_is_only_ever_refused(header, claims):
    good = {"iss": OneKey.issuer, "aud": "api", "exp": time.time() + 600}
    sign = jwt.get_algorithm_by_name("ES256").sign
    token = compact({"alg": "ES256"} | header, good | claims, lambda signed: sign(signed, OneKey.key.private))
    try:
        passed = trio.run(claims_of, token, OneKey(), ["api"])
    except JaildError as error:
        assert error.code == "unauthenticated"
    else:
        assert passed["iss"] == OneKey.issuer and "api" in passed["aud"] and passed["exp"] > time.time()
