"""What someone who has signed in can and cannot do, on a service behind a TLS proxy."""

import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaild.frontend.http.oauth.names import name_for, tenant_of
from tests.frontend.http.oauth.issuer import Issuer, Key
from tests.frontend.http.service import PUBLIC_URL, SHARED_TOKEN, Service, ask, bearer, new_token
from tests.support import new_user, until

PING = {"id": 1, "method": "ping"}


@pytest.fixture(scope="module")
def issuer(certificate):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*certificate)
    with Issuer("/realms/team", tls) as running:
        yield running


@pytest.fixture(scope="module")
def service(host, issuer, certificate):
    flags = ["--oauth-issuer", issuer.url, "--oauth-claim", "email", "--oauth-scope", "code"]
    env = {"MCP_AUTH_TOKEN": SHARED_TOKEN, "SSL_CERT_FILE": str(certificate[0])}
    with Service(host.socket, *flags, "--public-url", "https://Tools.Example:443/sandbox", env=env) as running:
        yield running


@pytest.fixture(scope="module")
def tenant(issuer):
    return tenant_of(issuer.url)


@pytest.fixture
def sign(host, issuer, tenant):
    def token(name, **claims):
        return issuer.token(**{"aud": f"{PUBLIC_URL}/mcp", "email": name, "scope": "openid code"} | claims)

    yield token
    for each in ask(host, "workspaces", tenant=tenant):
        ask(host, "stop_session", user=each.user, tenant=tenant)


def behind_the_proxy(url):
    return url.removeprefix(PUBLIC_URL)


def test_behind_a_proxy_the_public_url_is_the_resource(issuer, service, sign):
    address = f"{PUBLIC_URL}/.well-known/oauth-protected-resource/mcp"
    challenge = service.rpc(None, PING).refused(401).headers["WWW-Authenticate"]
    assert challenge.endswith(f'resource_metadata="{address}", scope="code"')
    for path in (behind_the_proxy(address), "/.well-known/oauth-protected-resource/sandbox/mcp"):
        metadata = service.request("GET", path, {"Host": "tools.example"}).message
        assert (metadata["resource"], metadata["scopes_supported"]) == (f"{PUBLIC_URL}/mcp", ["code"])
    service.rpc(sign("a", aud=service.url), PING).refused(401, f"{PUBLIC_URL}/mcp")


def test_a_token_needs_the_scope_and_a_claim_that_names_someone(service, sign):
    for scope in (None, "codex", 7):
        refusal = service.rpc(sign("a", scope=scope), PING).refused(403, "lacks the scope code")
        assert 'error="insufficient_scope"' in refusal.headers["WWW-Authenticate"]
    assert service.rpc(sign("a", scope=None, scp=["code"]), PING).status == 200
    for name in (None, "", 7, True):
        service.rpc(sign(name, sub="a"), PING).refused(401, "'email'")
    service.rpc(sign("a", email_verified=False), PING).refused(401, "not verified")


def test_an_oauth_user_cannot_choose_another_user(service, sign):
    token = sign(new_user())
    assert "user_id" not in service.tools(token)["read_file"]["inputSchema"]["properties"]
    service.call(token, "read_file", filepath="a", user_id="default").refused("pinned", "not_allowed")
    service.request("GET", "/metrics", bearer(token)).refused(403)


def test_jailds_own_tokens_work_beside_oauth_and_share_no_workspace_with_it(host, service, sign, user, token):
    service.call(token, "write_file", filepath="own", content="x")
    assert service.call(SHARED_TOKEN, "read_file", filepath="own", user_id=user)["content"] == "x"
    service.call(sign(user), "read_file", filepath="own").refused(code="not_found")
    assert "resource_metadata" in service.rpc(token[:-1], PING).refused(401).headers["WWW-Authenticate"]


def test_any_claim_names_a_workspace_of_its_own(host, service, sign, tenant):
    claims = ["auth0|a/b", "auth0|a%2Fb", "..", "é" * 3000, "\0\ud800"]
    for number, claim in enumerate(claims):
        service.call(sign(claim), "write_file", filepath="mine", content=str(number), append=True)
    for number, claim in enumerate(claims):
        assert service.call(sign(claim), "read_file", filepath="mine")["content"] == str(number)
    assert {each.user for each in ask(host, "workspaces", tenant=tenant)} >= set(map(name_for, claims))


def test_an_oauth_users_link_ends_with_their_access_token(service, sign):
    token = sign(name := new_user())
    up = service.call(token, "file_link", filepath="f", upload=True)["url"]
    assert service.request("PUT", behind_the_proxy(up), body=b"data").status == 200
    down = service.call(token, "file_link", filepath="f")["url"]
    assert service.request("GET", behind_the_proxy(down)).body == b"data"
    brief = service.call(sign(name, exp=int(time.time()) + 2), "file_link", filepath="f")["url"]
    until(lambda: service.request("GET", behind_the_proxy(brief)).status == 410, "the link to expire")


def test_an_mcp_session_outlasts_a_refreshed_token(service, sign):
    name, session = new_user(), {"Mcp-Session-Id": "0" * 32}
    assert service.request("DELETE", "/mcp", session | bearer(sign(name, exp=time.time() + 100))).status == 204
    service.rpc(sign(name), PING, session).refused(404, "has ended")
    assert service.rpc(sign(new_user()), PING, session).status == 200


def test_an_oauth_user_can_be_disabled_and_purged(host, service, sign, tenant):
    token = sign(name := new_user())
    service.call(token, "write_file", filepath="f", content="x")
    link = behind_the_proxy(service.call(token, "file_link", filepath="f")["url"])
    ask(host, "disable_user", name, tenant=tenant)
    assert "WWW-Authenticate" not in service.rpc(token, PING).refused(403, "disabled").headers
    service.request("GET", link).refused(403)
    ask(host, "purge_user", name, tenant=tenant)
    ask(host, "enable_user", name, tenant=tenant)
    service.call(token, "read_file", filepath="f").refused(code="not_found")


def test_the_audit_log_and_the_metrics_cover_oauth_users_and_hold_no_access_token(host, service, sign, tenant):
    token, forged, start = sign(name := new_user()), sign("a", aud="other"), time.time()
    service.call(token, "run_shell_command", command="true").prints("")
    service.rpc(forged, PING).refused(401)
    entries = ask(host, "audit", since=start)
    assert {entry["tenant"] for entry in entries if entry["user"] == name} == {tenant}
    assert "unauthenticated" in [entry.get("code") for entry in entries]
    metrics = service.request("GET", "/metrics", bearer(new_token(host, None, tenant=tenant))).body.decode()
    assert f'tenant="{tenant}"' in metrics
    kept = repr(entries) + service.log + host.log.read_text()
    assert not any(each.rpartition(".")[2] in kept for each in (token, forged))


def test_an_unreachable_provider_gives_503_and_holds_up_no_token_of_jailds(host, token):
    with Issuer() as issuer, ThreadPoolExecutor(4) as pool:
        issuer.answering.clear()
        with Service(host.socket, "--oauth-issuer", issuer.url, "--oauth-audience", "api") as service:
            signed = issuer.token(aud=["other", "api"], sub="a")
            waiting = [pool.submit(service.rpc, signed, PING) for _ in range(4)]
            assert service.rpc(token, PING).status == service.request("GET", "/healthz").status == 200
            issuer.status = 500
            issuer.answering.set()
            for request in waiting:
                assert request.result().refused(503, "provider").headers["Retry-After"]
            assert f"cannot fetch the keys of the OAuth provider {issuer.url}" in service.log
            issuer.status = 200
            until(lambda: service.rpc(signed, PING).status == 200, "the provider's keys")
            service.rpc(issuer.token(aud=service.url, sub="a"), PING).refused(401, "'api'")
            service.rpc(issuer.token(Key(), aud="api", sub="a"), PING).refused(401, "not signed by")
