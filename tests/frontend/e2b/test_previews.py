"""PORT-ID.DOMAIN."""

import hashlib
import http.client
import os
from contextlib import closing
from pathlib import Path

import pytest
import wsproto
from wsproto import events

from jaild.client import SyncClient
from jaild.frontend.token_spelling import for_e2b, for_jaild
from tests.frontend.e2b.api import DOMAIN, Api
from tests.frontend.e2b.sdks import PythonSdk, variables
from tests.frontend.http.service import SHARED_TOKEN, Reply, Service
from tests.support import new_user, until

TRAFFIC = "E2B-Traffic-Access-Token"
START = """
box = Sandbox.create(**options)
box.files.write("server.py", source)
box.files.write("site.pem", pem)
box.commands.run("grep -m1 ready <(python3 server.py 2>&1)")
result = box.sandbox_id, box.traffic_access_token, box._envd_access_token
"""


class Site:
    def __init__(self, api, name, token, key):
        self.api, self.name, self.token, self.key = api, name, token, key

    def host(self, port=8000):
        return f"{port}-{self.name}.{DOMAIN}"

    def begin(self, target, headers=None, method="GET", body=None, port=8000):
        return self.api.begin(method, target, body, {"Host": self.host(port)} | (headers or {}))

    def __call__(self, *arguments, **options):
        return Reply.read(self.begin(*arguments, **options))


@pytest.fixture(scope="module")
def start(host, e2b_service, drivers, wildcard):
    files = {"source": Path(__file__).with_name("guest_site.py").read_text()}
    files["pem"] = "".join(each.read_text() for each in wildcard)
    with SyncClient(host.socket) as root:
        api = Api(e2b_service, for_e2b(root.create_token(user := new_user())))
        sdk = PythonSdk(drivers["newest"], "newest", True, variables(api.url, api.key))
        yield lambda **options: Site(api, *sdk(START, options=options, **files))
        for each in root.sandboxes(user=user):
            root.delete_workspace(each.name, user=user)


@pytest.fixture(scope="module")
def site(start):
    return start()


@pytest.fixture(scope="module")
def private(start):
    return start(
        network={"allow_public_traffic": False, "mask_request_host": "localhost:${PORT}", "https_ports": [8443]}
    )


def test_get_host_leads_to_a_server_in_the_sandbox(sdk):
    sdk("""
        import httpx, os, ssl

        box = await Sandbox.create()
        await box.commands.run("echo hello >page; python3 -m http.server 3000 >/dev/null 2>&1 &")
        with httpx.Client(verify=ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])) as browser:
            await until(lambda: browser.get(f"https://{box.get_host(3000)}/page").text == "hello\\n")
    """)


def test_javascripts_get_host_names_the_preview(javascript, api, secure_service):
    host = javascript("console.log((await Sandbox.create()).getHost(3000))").strip()
    assert host == f"3000-{api.names()[0]}.{DOMAIN}:{secure_service.port}"
    secure_service.request("GET", "/", {"Host": host}).refused(502, "Nothing listens on port 3000")


def test_the_sdk_works_with_a_domain_and_no_urls(drivers, api, secure_service):
    env = variables("", api.key) | {"E2B_DOMAIN": f"{DOMAIN}:{secure_service.port}", "E2B_VOLUME_API_URL": api.url}
    PythonSdk(drivers["2.31"], "2.31", True, env)("""
        import httpx, os, ssl

        box = Interpreter.create()
        box.commands.run("echo 42 >file")
        assert box.envd_api_url.startswith("https://49983-") and box.run_code("int(open('file').read())").text == "42"
        trust = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
        assert httpx.get(box.download_url("file"), verify=trust).text == "42\\n"
    """)


@pytest.mark.parametrize("target", ["/a%2Fb//c?d=%20&e", "/mcp", "/healthz", "/metrics", "/files/x", "/v2/sandboxes"])
def test_every_path_is_the_guests(site, target):
    reply = site(target, {"Origin": "https://anywhere.test", "Cookie": "a=1"})
    assert (reply.message["path"], reply.headers.get_all("Set-Cookie")) == (target, ["a=1", "b=2"])
    assert reply.message["headers"].items() >= {"host": site.host(), "cookie": "a=1"}.items()
    assert len(reply.headers.get_all("Date")) == 1


def test_bodies_pass_whole_with_a_length_or_in_chunks(site):
    data = os.urandom(3 << 20)
    for body in (data, iter([data[:5], data[5:]])):
        assert site("/", method="PUT", body=body).message["body"] == hashlib.sha256(data).hexdigest()
    assert site("/", method="HEAD").body == b""


def test_an_answer_streams(site):
    with closing(site.begin("/events")) as connection, connection.getresponse() as response:
        assert response.readline() == b"first\n"
        site("/release")
        assert response.read() == b"second\n"


def test_a_reader_that_stalls_holds_the_guest_back_and_one_that_leaves_is_noticed(site):
    with closing(site.begin("/flood")) as connection, connection.getresponse() as response:
        assert response.read(1 << 20) == bytes(1 << 20)
        assert not site("/").message["dropped"]
    until(lambda: site("/").message["dropped"], "the guest to lose its connection")


def test_a_visitor_who_leaves_behind_a_second_request_is_noticed(site):
    with closing(site.begin("/silent")) as connection:
        connection.sock.sendall(b"G")
        assert not site("/").message["abandoned"]
    until(lambda: site("/").message["abandoned"], "the guest to lose its connection")


def test_a_server_may_answer_before_it_has_the_body(site):
    assert site("/early", {"Content-Length": "1000000"}, "POST").status == 413


@pytest.mark.parametrize("secure", [False, True])
def test_a_websocket_passes_both_ways(site, secure_service, secure):
    client = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)

    def received():
        while True:
            yield from client.events()
            client.receive_data(sock.recv(4096) or None)

    sock = (secure_service if secure else site.api.service).connect()
    with secure_service.tls.wrap_socket(sock, server_hostname=site.host()) if secure else sock as sock:
        sock.sendall(client.send(events.Request(site.host(), "/socket", subprotocols=["echo"])))
        incoming = received()
        assert (next(incoming).subprotocol, next(incoming).data) == ("echo", "hello")
        for message in (events.TextMessage("é"), events.BytesMessage(b"\0\xff"), events.CloseConnection(4000, "bye")):
            sock.sendall(client.send(message))
            assert next(incoming) == message
        assert sock.recv(1) == b""


@pytest.mark.long
def test_a_stalled_reader_is_cut_off_but_an_idle_websocket_only_at_a_stop(host, start):
    site, handshake = start(), wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
    flags = ["--e2b", "--preview-domain", DOMAIN, "--request-timeout", 1, "--user-header", "X-User"]
    with Service(host.socket, *flags, env={"MCP_AUTH_TOKEN": SHARED_TOKEN}) as service, service.connect() as sock:
        site.api = Api(service, site.api.key)
        sock.sendall(handshake.send(events.Request(site.host(), "/socket", subprotocols=["echo"])))
        with sock.makefile("rb") as incoming:
            assert b"101" in next(incoming)
            until(lambda: next(incoming) == b"\r\n")
            assert incoming.read(7) == b"\x81\x05hello"
            with closing(site.begin("/flood")):
                until(lambda: site("/").message["dropped"], "the stalled reader to be cut off")
            seen = site("/", {"X-User": "alice", "Authorization": f"Bearer {SHARED_TOKEN}"}).message["headers"]
            assert not {"x-user", "authorization"} & seen.keys()
            sock.sendall(b"\x81\x82\0\0\0\0hi")
            assert incoming.read(4) == b"\x81\x02hi"
            service.process.terminate()
            assert incoming.read() == b"" and service.process.wait(30) == 0


def test_a_revoked_key_closes_its_sandboxes_previews(api, root):
    site = Site(api, api.create()["sandboxID"], None, None)
    site("/").refused(502, "Nothing listens")
    root.revoke_token(for_jaild(api.key))
    site("/").refused(502, "was not found")


@pytest.mark.parametrize("public", [True, False])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_connecting_with_a_new_key_opens_previews_again(api, root, user, secure_service, public, elsewhere):
    made = api.create(network={"allowPublicTraffic": public})
    site, old = Site(api, made["sandboxID"], None, None), {TRAFFIC: made["trafficAccessToken"]}
    site("/", old).refused(502, "Nothing listens")
    root.revoke_token(for_jaild(api.key))
    service, key = secure_service if elsewhere else api.service, {"X-API-Key": root.create_token(user)}
    new = {
        TRAFFIC: service.request("POST", f"/sandboxes/{site.name}/connect", key, b"{}").message["trafficAccessToken"]
    }
    until(lambda: b"Nothing listens" in site("/", new).body, "the preview to open")
    assert site("/", old).status == (502 if public else 403)


def test_a_websocket_that_the_guest_declines_gets_its_answer(site):
    assert site("/early", {"Connection": "Upgrade", "Upgrade": "websocket"}).status == 413


def test_no_credential_of_the_services_reaches_the_guest(site):
    secrets = {"X-API-Key": site.api.key, "X-Access-Token": site.key, TRAFFIC: site.token}
    secrets |= {"Proxy-Authorization": "Basic YTpi", "E2b-Sandbox-Id": site.name, "E2b-Sandbox-Port": "49983"}
    usual = site("/").message["headers"]
    for token in (site.api.key, for_jaild(site.api.key)):
        assert site("/", secrets | {"Authorization": f"Bearer {token}"}).message["headers"] == usual
    assert site("/", {"Authorization": "Bearer the-guests"}).message["headers"]["authorization"] == "Bearer the-guests"


def test_a_private_preview_needs_its_own_traffic_token(site, private):
    for wrong in ({}, {TRAFFIC: ""}, {TRAFFIC: "é"}, {TRAFFIC: site.token}, {"X-API-Key": private.api.key}):
        private("/", wrong).refused(403, TRAFFIC)
    private("/socket", {"Connection": "Upgrade", "Upgrade": "websocket"}).refused(403, TRAFFIC)
    assert private("/", {TRAFFIC: private.token}).status == 200


def test_the_host_can_be_masked_and_a_port_can_speak_https(site, private):
    seen = private("/", {TRAFFIC: private.token}, port=8443).message["headers"]
    assert (seen["host"], seen["x-forwarded-host"]) == ("localhost:8443", private.host(8443))
    site("/", port=8443).refused(502, "https_ports")


def test_the_services_own_names_never_show_a_guests_page(site):
    routing = {"E2b-Sandbox-Id": site.name, "E2b-Sandbox-Port": "8000", TRAFFIC: site.token}
    for path in ("/", "/health", "/files"):
        site.api("GET", path, None, routing).refused(421, "get_host")
    for name in (DOMAIN, f"a.{site.host()}", f"{site.host()}.test", f"0{site.host()}", f"8000-{site.name}.localhost"):
        site.api("GET", "/", None, {"Host": name}).refused(421)
    site.api("GET", "/v2/sandboxes", None, {"Origin": f"http://{site.host()}"}).refused(403, "may not use")


@pytest.mark.parametrize("port", [49983, 49999])
def test_the_agents_ports_need_their_token_even_in_a_public_sandbox(site, private, port):
    requests = [("POST", "/process.Process/List"), ("GET", "/files?path=server.py"), ("POST", "/execute")]
    for method, path in [*requests, ("GET", "/contexts"), ("GET", "/")]:
        for headers in ({}, {"X-Access-Token": private.key, "E2b-Sandbox-Id": private.name}):
            reply = site(path, headers | {"Content-Type": "application/json"}, method, {"code": "1"}, port)
            assert reply.status in (401, 404, 502), (path, reply.body)
    assert site("/files?path=server.py", {"X-Access-Token": site.key}, port=49983).status == 200


@pytest.mark.parametrize("path", ["/junk", "/nothing", "/huge-head", "/uninvited", "/hints"])
def test_a_broken_answer_is_a_bad_gateway(site, path):
    site(path).refused(502, "no whole answer")


def test_a_guest_cannot_confuse_the_framing_of_a_connection(site):
    with closing(site.begin("/two")) as connection:
        for following in ("/both", "/hinted", "/short"):
            assert connection.getresponse().read() == b"one"
            connection.request("GET", following, headers={"Host": site.host()})
        with pytest.raises(http.client.IncompleteRead):
            connection.getresponse().read()


def test_an_address_that_leads_nowhere_says_why(start):
    site = start()
    site("/", port=9).refused(502, "Nothing listens on port 9")
    site("/", port=65536).refused(400, "65535")
    site("/", method="CONNECT").refused(405)
    site.api("POST", f"/sandboxes/{site.name}/pause")
    site("/").refused(502, "paused")
    site.api("DELETE", f"/sandboxes/{site.name}")
    site("/").refused(502, "was not found")


def test_only_an_admitted_visitor_wakes_a_sandbox(start):
    site = start(lifecycle={"on_timeout": "pause", "auto_resume": True}, network={"allow_public_traffic": False})
    site.api("POST", f"/sandboxes/{site.name}/pause")
    site("/").refused(403)
    assert site.api("GET", f"/sandboxes/{site.name}").message["state"] == "paused"
    assert site("/", {TRAFFIC: site.token}).status == 200
