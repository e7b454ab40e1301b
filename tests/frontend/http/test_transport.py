"""Host and Origin, TLS, cancelling, and the service's own life."""

import contextlib
import http.client

import pytest

from tests.frontend.http.service import JSON_HEADERS, LEGACY, MODERN, Reply, Service, bearer, new_token, tool_call
from tests.support import Host, pids_of, unique_sleep, until

PING = {"id": 1, "method": "ping"}


def new_session(service, token):
    hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "tests", "version": "1"}}
    reply = service.rpc(token, {"id": 0, "method": "initialize", "params": hello})
    return {"Mcp-Session-Id": reply.headers["Mcp-Session-Id"]}


def begin_sleep(service, token, headers=None, **arguments):
    command = unique_sleep()
    connection = service.begin_call(token, "run_shell_command", headers, command=command, **arguments)
    until(lambda: pids_of(command), "the call to start")
    return connection, command


@pytest.mark.parametrize("name", ["other.example", "localhost.other.example", "localhost@other.example", ""])
def test_an_unknown_host_is_refused_whatever_the_token(service, any_user, name):
    service.rpc(any_user, PING, {"Host": name}).refused(421, "--allowed-host")


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://localhost.other.example", "file://"])
def test_a_foreign_page_is_refused_whatever_the_token(service, any_user, origin):
    service.rpc(any_user, PING, {"Origin": origin}).refused(403, "--allowed-host")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "LocalHost:1", "Origin": "http://[::1]:6274"}, 200),
        ({"Host": "tools.example", "Origin": "https://tools.example"}, 200),
        ({"Host": "inner.example:8443"}, 200),
        ({"Host": "inner.example"}, 421),
        ({"Origin": "https://inner.example:444"}, 403),
    ],
)
def test_the_flags_add_names_and_a_port_narrows_one(proxied, any_user, headers, status):
    assert proxied.rpc(any_user, PING, headers | {"X-User": "anyone"}).status == status


def test_healthz_needs_neither_a_token_nor_a_name(service):
    reply = service.request("GET", "/healthz", {"Host": "192.0.2.7:8080"})
    assert (reply.status, reply.body) == (200, b"ok\n")


def test_other_addresses_and_methods_are_refused_with_the_way_forward(service, any_user):
    service.request("GET", "/sse").refused(404, "/mcp")
    assert service.request("GET", "/mcp", bearer(any_user)).refused(405).headers["Allow"] == "POST"


def test_a_tls_port_serves_no_plain_text(proxied):
    with proxied.connect() as sock, contextlib.suppress(ConnectionResetError):
        sock.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert not sock.recv(100).startswith(b"HTTP")
    assert proxied.request("GET", "/healthz").status == 200


def test_one_connection_carries_many_calls(service, token):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", service.port, timeout=30)) as connection:
        connection.connect()
        first = connection.sock
        for era in (LEGACY, MODERN) * 10:
            headers, body = tool_call("list_files", era)
            connection.request("POST", "/mcp", body, headers | bearer(token))
            assert b"nextCursor" in connection.getresponse().read()
        assert connection.sock is first


@pytest.mark.parametrize(
    "body", [b"", b"{", b"\xff", b"[]", b"[" * 100_000, b'{"id": [], "method": 1}', b'{"method": "\\ud800"}']
)
def test_a_malformed_message_gets_a_json_rpc_error(service, any_user, body):
    for era in (LEGACY, MODERN):
        reply = service.request("POST", "/mcp", JSON_HEADERS | bearer(any_user) | {"MCP-Protocol-Version": era}, body)
        assert reply.status == 400 and reply.message["error"]["code"] in (-32700, -32600)


@pytest.mark.parametrize(
    ("data", "answer"),
    [
        (b"nonsense\r\n\r\n", b"HTTP/1.1 400"),
        (b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: -1\r\n\r\n", b"HTTP/1.1 400"),
        (b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nHost: other.example\r\n\r\n", b"HTTP/1.1 400"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"HTTP/1.1 421"),
        (b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nUpgrade: h2c\r\nHTTP2-Settings: x\r\n\r\n", b"HTTP/1.1 200"),
        (b"GET /mcp HTTP/1.1\r\nHost: localhost\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n", b"HTTP/1.1 401"),
    ],
)
def test_other_protocols_and_broken_http_do_no_harm(service, data, answer):
    with service.connect() as sock:
        sock.sendall(data)
        assert sock.recv(4096).startswith(answer)
    assert service.request("GET", "/healthz").status == 200 and "Traceback" not in service.log


@pytest.mark.parametrize("era", [LEGACY, MODERN])
def test_a_disconnect_ends_the_call(service, token, era):
    connection, command = begin_sleep(service, token, era=era)
    connection.close()
    until(lambda: not pids_of(command), "the call to end", 15)


def test_an_older_client_cancels_its_own_call_and_no_other(host, service, user, token):
    session, other_session = new_session(service, token), new_session(service, token)
    cancel = {"method": "notifications/cancelled", "params": {"requestId": 7}}
    connection, command = begin_sleep(service, token, session, request_id=7)
    bystander, its_command = begin_sleep(service, token, other_session, request_id=7)
    service.rpc(new_token(host, "someone-else"), cancel, other_session)
    assert service.rpc(token, cancel, session).status == 202
    assert b"data:" not in Reply.read(connection).body
    until(lambda: not pids_of(command), "the call to end", 15)
    assert pids_of(its_command)

    assert service.request("DELETE", "/mcp", bearer(token) | other_session).status == 204
    Reply.read(bystander)
    until(lambda: not pids_of(its_command), "the ended session's call to end", 15)
    service.rpc(token, PING, other_session).refused(404, "Initialize")
    assert service.rpc(token, PING, session).status == 200


def test_a_session_works_on_any_front_end(service, open_service, token):
    open_service.call(token, "list_files", new_session(service, token)).has(files=[])


def test_it_outlives_the_supervisor_and_finishes_short_calls_when_told_to_stop():
    with Host() as host, Service(host.socket) as service:
        token = new_token(host, "someone")
        host.stop()
        service.request("GET", "/healthz").refused(503, "jaild serve")
        assert service.post(token, "list_files").refused(503, "jaild serve").headers["Retry-After"]
        host.start()
        assert service.request("GET", "/healthz").status == 200

        endless, command = begin_sleep(service, token)
        short = service.begin_call(token, "run_shell_command", command="sleep 0.7123; echo done")
        until(lambda: pids_of("sleep 0.7123"), "the short call to start")
        service.process.terminate()
        Reply.read(short).result.prints("done\n")
        assert service.post(token, "list_files").refused(503, "nothing ran").headers["Retry-After"]
        service.request("GET", "/healthz").refused(503, "stopping")
        service.process.terminate()
        Reply.read(endless).result.refused("was stopping", "unavailable")
        assert service.process.wait(30) == 0
        until(lambda: not pids_of(command), "the long call to end")
