"""Callers with no valid token cost the supervisor a bounded number of requests, and shut nobody out."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import trio

from jaild.errors import JaildError
from jaild.frontend.http import sieve
from tests.frontend.http.service import ask, bearer, new_token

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
