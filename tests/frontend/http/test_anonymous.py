"""Callers with no valid token cost the supervisor a bounded number of requests, and shut nobody out."""

import contextlib
import secrets
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from jaild.errors import JaildError
from jaild.frontend.http import sieve
from tests.frontend.http.service import SHARED_TOKEN, Reply, Service, ask, bearer, new_token
from tests.support import JAILD, until

PING = {"id": 1, "method": "ping"}


def wrong_token():
    return f"jaild_{secrets.token_hex(6)}_{secrets.token_hex(32)}"


def refusals(host):
    lines = ask(host, "metrics").splitlines()
    return sum(float(line.split()[-1]) for line in lines if 'code="unauthenticated"' in line)


def test_a_flood_mostly_stays_in_the_front_end_while_known_and_new_tokens_work(host, service, user, token):
    revoked = new_token(host, user)
    link = service.call(revoked, "file_link", filepath="new", upload=True)["url"]
    ask(host, "revoke_token", revoked)
    service.rpc(revoked, PING).refused(401, "revoked")
    kinds = [
        lambda: service.rpc(wrong_token(), PING).refused(401),
        lambda: service.rpc(revoked, PING).refused(401),
        lambda: service.request("GET", "/metrics", bearer(wrong_token())).refused(401),
        lambda: service.request("GET", link).refused(403, "has ended"),
    ]
    before = refusals(host)
    with ThreadPoolExecutor(64) as pool:
        flood = [pool.submit(kind) for _ in range(150) for kind in kinds]
        for valid in (token, token, new_token(host, user)):
            assert service.rpc(valid, PING).status == 200
        for request in flood:
            request.result()
    assert 0 < refusals(host) - before < len(flood) / 4


@pytest.mark.long
def test_callers_who_have_proved_nothing_give_up_their_connections_to_one_who_has(host, token):
    """There is room for 40 connections. A stopped supervisor keeps strangers waiting, as a slow provider would."""
    command, env = ["prlimit", "--nofile=144", *JAILD], {"MCP_AUTH_TOKEN": SHARED_TOKEN}
    with Service(host.socket, command=command, env=env) as service, contextlib.ExitStack() as stack:
        call = service.begin_call(token, "run_shell_command", command="touch begun; sleep 1; echo kept")
        until(lambda: not service.call(token, "read_file", filepath="begun").is_error, "the call to begin")
        stack.callback(host.process.send_signal, signal.SIGCONT)
        host.process.send_signal(signal.SIGSTOP)
        for _ in range(60):
            stack.callback(service.begin("GET", "/metrics", bearer(wrong_token())).close)
            service.request("GET", "/").refused(404)  # so the one before has been read
        assert service.rpc(SHARED_TOKEN, PING).status == 200
        stack.close()
        Reply.read(call).result.prints("kept\n")


@pytest.mark.long
def test_a_strangers_body_is_left_unread_while_their_token_is_checked(host):
    with Service(host.socket) as service, contextlib.ExitStack() as stack:
        stack.callback(host.process.send_signal, signal.SIGCONT)
        host.process.send_signal(signal.SIGSTOP)
        before = int(service.status("VmRSS"))
        for _ in range(100):
            head = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {wrong_token()}\r\n"
            stack.enter_context(service.connect()).send(
                f"{head}Content-Length: 9999999\r\n\r\n".encode() + bytes(1 << 20)
            )
        for _ in range(20):
            service.request("GET", "/").refused(404)
        assert int(service.status("VmRSS")) - before < 100 * 300  # KiB; read ahead, each takes 650


class CountingSupervisor:
    def __init__(self):
        self.requests = 0

    async def check_tokens(self, tokens):
        self.requests += 1
        await trio.sleep(0.001)
        return [token.startswith("valid") for token in tokens]

    def with_token(self, token):
        return self

    async def identify(self):
        self.requests += 1
        raise JaildError("unauthenticated", "")


async def test_wrong_tokens_and_health_checks_are_paced_and_valid_tokens_are_not(autojump_clock):
    sifting = sieve.Sieve(supervisor := CountingSupervisor())

    async def flood(next_token):
        while True:
            assert not await sifting.passes(next_token())
            await trio.sleep(0.02)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(sifting.run)
        for number in range(100):
            assert await sifting.passes(f"valid{number}")
        assert trio.current_time() < 0.2
        supervisor.requests = 0
        for next_token in [wrong_token, lambda: None] * 20:
            nursery.start_soon(flood, next_token)
        await trio.sleep(5)
        with trio.fail_after(2 / sieve.PER_SECOND):
            assert await sifting.passes("valid and new")
        nursery.cancel_scope.cancel()
    assert supervisor.requests <= 2 * (sieve.BURST + 6 * sieve.PER_SECOND)
