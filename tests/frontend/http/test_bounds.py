"""Oversized, slow and too many requests."""

import contextlib
import select
import time

import pytest
import trio
import trio.testing

from jaild.frontend.http.turns import Turns
from jaild.protocol.shares import Overloaded, Shares
from tests.frontend.http.service import JSON_HEADERS, Service, ask, bearer, new_token, tool_call
from tests.support import JAILD, new_user, until

MIB = 1 << 20
HEAD = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


def read_to_end(sock):
    data = bytearray()
    with contextlib.suppress(ConnectionResetError):
        while piece := sock.recv(MIB):
            data += piece
    return data


def trickle(sock):
    """Sends a byte at a time until the service answers or hangs up."""
    for _ in range(200):
        if select.select([sock], [], [], 0.1)[0]:
            return
        sock.sendall(b"x")
    pytest.fail("the service is still listening")


def test_the_largest_write_fits_in_a_request(service, token):
    service.call(token, "write_file", filepath="large", content="x" * 8 * MIB).has(bytes=8 * MIB)


def test_an_oversized_request_is_refused_before_it_is_sent(service, any_user):
    headers = JSON_HEADERS | bearer(any_user) | {"Content-Length": str(1 << 40)}
    service.request("POST", "/mcp", headers).refused(413, "16 MiB")


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_too_much_still_sees_why(service, any_user, chunked):
    body = (b" " * MIB for _ in range(20)) if chunked else b" " * 20 * MIB
    service.request("POST", "/mcp", JSON_HEADERS | bearer(any_user), body).refused(413, "file_link")


def test_a_large_request_without_a_token_sees_its_401(service):
    service.request("POST", "/mcp", JSON_HEADERS, b" " * 8 * MIB).refused(401)


def test_an_oversized_head_is_refused(service):
    with service.connect() as sock:
        sock.sendall(HEAD + b"X-Padding: " + b"x" * 20_000)
        assert sock.recv(4096).startswith(b"HTTP/1.1 431")


def test_a_request_with_two_lengths_is_refused_and_ends_its_connection(service, any_user):
    lengths = {"Content-Length": "5", "Transfer-Encoding": "chunked"}
    reply = service.request("POST", "/mcp", JSON_HEADERS | bearer(any_user) | lengths, b"0\r\n\r\n")
    assert reply.refused(400, "Transfer-Encoding").headers["Connection"] == "close"


def test_a_silent_connection_and_a_trickled_head_are_cut_off(open_service):
    with open_service.connect() as silent, open_service.connect() as slow:
        slow.sendall(HEAD + b"X-Padding: ")
        with contextlib.suppress(ConnectionError):
            trickle(slow)
        assert read_to_end(silent) == read_to_end(slow) == b""


def test_a_stalled_body_and_a_trickled_one_are_cut_off(open_service):
    with open_service.connect() as stalled, open_service.connect() as slow:
        for sock in (stalled, slow):
            sock.sendall(HEAD + b"Content-Length: 1000\r\n\r\n")
        trickle(slow)
        assert read_to_end(stalled).startswith(b"HTTP/1.1 408") and read_to_end(slow).startswith(b"HTTP/1.1 408")


def test_the_request_timeout_does_not_limit_a_call(open_service, token):
    open_service.call(token, "run_shell_command", command="sleep 1.5; echo done").prints("done\n")


def test_a_client_that_stops_reading_is_cut_off(open_service, token):
    open_service.call(token, "run_shell_command", command="truncate -s 200M large")
    path = open_service.call(token, "file_link", filepath="large")["url"].partition(str(open_service.port))[2]
    with open_service.connect() as sock:
        sock.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert sock.recv(12) == b"HTTP/1.1 200"
        time.sleep(2.5)
        assert len(read_to_end(sock)) < 200 * MIB


def test_a_flood_is_told_when_to_retry_and_idle_connections_lock_nobody_out(host, token):
    """With 144 descriptors there is room for 40 connections and 30 requests, of which one user gets 15."""
    flooder, (headers, _) = new_token(host, new_user()), tool_call("list_files")
    with Service(host.socket, command=["prlimit", "--nofile=144", *JAILD]) as service, contextlib.ExitStack() as stack:
        unfinished = headers | bearer(flooder) | {"Content-Length": "10"}

        def flood_is_refused():
            """Adds to the flood each time, because a ping can take the place that the last request needed."""
            stack.callback(service.begin("POST", "/mcp", unfinished).close)
            return service.rpc(flooder, {"id": 1, "method": "ping"}).status == 429

        until(flood_is_refused, "the flood to be refused")
        assert service.post(flooder, "list_files").refused(429, "30 requests").headers["Retry-After"] == "10"
        for _ in range(60):
            stack.enter_context(service.connect())
        service.call(token, "run_shell_command", command="echo served").prints("served\n")
        stack.close()
        until(lambda: service.rpc(flooder, {"id": 1, "method": "ping"}).status == 200, "the flood to be forgiven")


def test_shares_leave_room_for_a_newcomer_and_are_given_back():
    shares = Shares(100, "bytes")
    for _ in range(2):
        with shares.hold(("lab", "first"), 40) as take:
            take(10)
            with pytest.raises(Overloaded, match="This user"):
                shares.hold(("lab", "first"), 1).__enter__()
            with shares.hold(("lab", "second"), 25), pytest.raises(Overloaded, match="Other users"):
                shares.hold(("lab", "third"), 13).__enter__()


def test_a_tenant_with_many_users_leaves_room_for_another_tenant():
    shares = Shares(80, "requests")
    with contextlib.ExitStack() as stack:
        with pytest.raises(Overloaded):
            for user in range(80):
                stack.enter_context(shares.hold(("crowd", user), 1))
        stack.enter_context(shares.hold(("lab", "quiet"), 5))


def test_a_flood_under_an_any_user_token_leaves_its_other_users_their_share(host, any_user, user):
    """With 144 descriptors, one user gets 15 requests."""
    flooder = new_user()
    with Service(host.socket, command=["prlimit", "--nofile=144", *JAILD]) as service, contextlib.ExitStack() as stack:
        stack.callback(ask, host, "stop_session", user=flooder)
        job = service.call(any_user, "start_job", command="sleep 60", user_id=flooder)["jobId"]

        def flood_is_refused():
            stack.callback(service.begin_call(any_user, "read_job", job_id=job, wait_seconds=50, user_id=flooder).close)
            return service.post(any_user, "list_files", user_id=flooder).status == 429

        until(flood_is_refused, "the flood to be refused")
        service.call(any_user, "run_shell_command", command="echo served", user_id=user).prints("served\n")


async def test_one_users_backlog_delays_no_other_user():
    turns, started = Turns(), []

    async def request(user):
        async with turns.turn(user) as end_turn:
            started.append((user, end_turn))
            await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        for user in ["flooder"] * 10 + ["quiet"]:
            nursery.start_soon(request, user)
        await trio.testing.wait_all_tasks_blocked()
        assert sorted(user for user, _ in started) == ["flooder", "quiet"]
        for _ in range(2):  # ending a turn twice counts once
            dict(started[:2])["flooder"]()
        await trio.testing.wait_all_tasks_blocked()
        assert len(started) == 3
        nursery.cancel_scope.cancel()
