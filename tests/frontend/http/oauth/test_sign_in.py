"""The official client, a real provider, and nothing but --oauth-issuer."""

import asyncio
import json
import re
import subprocess
import time
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import httpx2
import jwt
import pytest
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from tests.frontend.http.oauth.issuer import Key
from tests.frontend.http.service import Service, ask
from tests.frontend.node_tools import modules, node_command

CALLBACK = "http://127.0.0.1/callback"  # only ever read from a redirect
PING = {"id": 1, "method": "ping"}


@pytest.fixture(scope="module")
def provider():
    key = Key("RS256")
    private = json.dumps({name: value for name, value in key.jwk(private=True).items() if name != "key_ops"})
    command = [*node_command(), Path(__file__).with_name("provider.mjs"), modules(), private]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield SimpleNamespace(
            url=next(line for line in process.stdout if line.startswith("issuer ")).split()[1], key=key
        )


@pytest.fixture(scope="module")
def service(host, provider):
    with Service(host.socket, "--oauth-issuer", provider.url) as running:
        yield running


class Person:
    """The client's storage, and someone who fills in the provider's forms."""

    def __init__(self, name):
        self.name, self.tokens, self.registration, self.answer = name, None, None, None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.registration

    async def set_client_info(self, registration):
        self.registration = registration

    async def browse(self, url):
        async with httpx2.AsyncClient(trust_env=False) as browser:
            page = await browser.get(url)
            while not (target := page.headers.get("location", "")).startswith(CALLBACK):
                if target:
                    page = await browser.get(page.url.join(target))
                else:
                    action, prompt = re.search(r'action="(.*?)".*?"prompt" value="(\w+)"', page.text, re.S).groups()
                    page = await browser.post(action, data={"prompt": prompt, "login": self.name, "password": "any"})
        self.answer = dict(parse_qsl(urlsplit(target).query))
        assert "code" in self.answer, self.answer

    async def come_back(self):
        return AuthorizationCodeResult(**self.answer)

    @asynccontextmanager
    async def connected(self, url, mode):
        metadata = OAuthClientMetadata(redirect_uris=[CALLBACK], token_endpoint_auth_method="none")
        auth = OAuthClientProvider(url, metadata, self, self.browse, self.come_back)
        async with (
            httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as http,
            Client(streamable_http_client(url, http_client=http), mode=mode) as client,
        ):
            yield client


def test_the_official_client_signs_in_through_a_real_provider_and_two_users_get_separate_workspaces(host, service):
    async def sh(person, url, mode, command):
        async with person.connected(url, mode) as client:
            return (await client.call_tool("run_shell_command", {"command": command})).structured_content["stdout"]

    async def main():
        by_name = service.url.replace("127.0.0.1", "localhost")
        assert await sh(Person("alice"), service.url, "auto", "echo hers >note; pwd") == "/workspaces/alice\n"
        assert await sh(Person("bob"), service.url, "legacy", "ls /workspaces; ls") == "bob\n"
        assert await sh(Person("alice"), by_name, "legacy", "cat note") == "hers\n"

    asyncio.run(main())
    (tenant,) = {each.tenant for each in ask(host, "workspaces") if each.user == "bob" and ":" in each.tenant}
    for user in ("alice", "bob"):
        ask(host, "purge_user", user, tenant=tenant)


def test_a_wrong_audience_an_expired_token_and_alg_none_get_401(provider, service):
    good = {"iss": provider.url, "aud": service.url, "sub": "alice", "exp": time.time() + 600}
    assert service.rpc(provider.key.sign(**good), PING).status == 200
    for token, words in (
        (provider.key.sign(**good | {"aud": "https://other.example/mcp"}), "another audience"),
        (provider.key.sign(**good | {"exp": time.time() - 1}), "expired"),
        (jwt.encode(good, None, "none", {"kid": provider.key.id}), "not signed"),
    ):
        assert 'error="invalid_token"' in service.rpc(token, PING).refused(401, words).headers["WWW-Authenticate"]


def test_a_client_without_a_token_is_told_where_to_sign_in(provider, service):
    address = service.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
    challenge = service.rpc(None, PING).refused(401).headers["WWW-Authenticate"]
    assert challenge == f'Bearer realm="jaild", resource_metadata="{address}"'
    for url in (address, address.removesuffix("/mcp")):
        metadata = service.request("GET", url).message
        assert (metadata["resource"], metadata["authorization_servers"]) == (service.url, [provider.url])
        assert metadata["scopes_supported"] == ["openid"]


def test_the_host_header_cannot_make_another_services_token_fit(provider, service):
    token = provider.key.sign(iss=provider.url, aud="http://localhost:1/mcp", sub="alice")
    service.rpc(token, PING, {"Host": "localhost:1"}).refused(401, "another audience")


def test_a_front_end_with_oauth_has_no_tenant_of_its_own(service):
    ids = subprocess.run(["ps", "-o", "user:32=,group:32=", str(service.process.pid)], capture_output=True, text=True)
    assert ids.stdout.split() == ["jaild-http", "jaild-oauth"]
