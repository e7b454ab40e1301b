"""The relay's HTTP, between a guest and a server in memory, on a clock that skips every wait."""

import gzip
import sys
from contextlib import asynccontextmanager

import pytest
import trio
from trio.testing import memory_stream_pair, wait_all_tasks_blocked

from jaild.egress.secrets.conversation import Conversation
from jaild.egress.secrets.interceptor import Interceptor
from tests.fuzz.secrets import REQUESTS, VALUE, Host, new_turns

GET = b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\n"


@asynccontextmanager
async def ends(turns=None, host=None, pace=0):
    """Whatever is sent to the guest takes `pace` seconds."""
    (guest, inner), (server, outer) = memory_stream_pair(), memory_stream_pair()
    deliver = inner.send_stream.send_all_hook

    async def slowly():
        await trio.sleep(pace)
        await deliver()

    inner.send_stream.send_all_hook = slowly
    async with trio.open_nursery() as nursery:
        nursery.start_soon(Conversation(inner, outer, host or Host(), turns or new_turns()).run)
        yield guest, server
        nursery.cancel_scope.cancel()


async def within(seconds, stream):
    pieces = []
    with trio.move_on_after(seconds):
        async for piece in stream:
            pieces.append(bytes(piece))
    return pieces


@pytest.mark.parametrize("head", [CHUNKED + b"ff\r\n", b"Content-Length: 999\r\n\r\n", b"\r\n"])
async def test_a_server_that_pauses_after_a_guess_does_not_show_whether_it_was_right(head, autojump_clock):
    async def sizes(guess):
        async with ends() as (guest, server):
            await guest.send_all(GET)
            await server.receive_some()
            await server.send_all(OK + head + b"." * 100 + guess)
            return [[len(piece) for piece in await within(seconds, guest)] for seconds in (0.05, 0.2, 1, 60)]

    assert await sizes(VALUE[:6]) == await sizes(VALUE[:5] + b"!")


async def test_no_pause_in_a_body_of_known_length_shows_any_part_of_a_value(autojump_clock):
    async with ends() as (guest, server):
        await guest.send_all(GET)
        await server.receive_some()
        await server.send_all(OK + b"Content-Length: %d\r\n\r\n" % len(VALUE))
        for byte in VALUE:
            await trio.sleep(60)
            await server.send_all(bytes([byte]))
        assert b"".join(await within(1, guest)).endswith(b"\r\n\r\n" + b"*" * len(VALUE))


@pytest.mark.parametrize("body", [VALUE, b"." * len(VALUE)])
async def test_a_note_says_when_a_response_was_changed(body, autojump_clock):
    async with ends(host=(host := Host())) as (guest, server):
        await guest.send_all(GET)
        await server.receive_some()
        await server.send_all(OK + b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        await guest.receive_some()
        assert ["repeated" in text for text in host.notes] == [True] * (body == VALUE)


async def test_a_refused_request_does_not_cost_the_one_before_it_its_response(autojump_clock):
    async with ends(pace=0.1) as (guest, server):
        await guest.send_all(GET + b"TRACE / HTTP/1.1\r\nHost: api.test\r\n\r\n")
        await server.receive_some()
        await server.send_all(OK + b"Content-Length: 4\r\n\r\ndone")
        first, second = await within(5, guest)
        assert first.endswith(b"done") and second.startswith(b"HTTP/1.1 400")


class Steps(trio.abc.Instrument):
    """Counts the steps of parsing and scrubbing between two looks at the sockets, while nobody else is served."""

    def __init__(self):
        self.steps = self.most = 0

    def before_io_wait(self, timeout):
        self.steps, self.most = 0, max(self.most, self.steps)

    def count(self, frame, event, argument):
        self.steps += event == "call" and frame.f_code.co_name in ("next_event", "feed")


FLOODS = {
    "request chunks": (b"PUT / HTTP/1.1\r\nHost: api.test\r\n" + CHUNKED + b"1\r\na\r\n" * 20, b""),
    "response chunks": (GET, OK + CHUNKED + b"1\r\na\r\n" * 20),
    "frames": (REQUESTS[-1], b"HTTP/1.1 101 A\r\nUpgrade: websocket\r\n\r\n" + b"\x82\x01a" * 20),
    "gzip": (GET, OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(bytes(1 << 18))),
}


@pytest.mark.parametrize("flood", FLOODS)
async def test_a_jail_takes_one_step_at_a_time_however_many_connections_it_floods(flood, autojump_clock):
    turns, steps, (request, response) = new_turns(), Steps(), FLOODS[flood]

    async def connection():
        async with ends(turns) as (guest, server):
            await guest.send_all(request)
            await server.receive_some()
            await trio.sleep_until(30)
            await server.send_all(response)
            await trio.sleep(30)

    trio.lowlevel.add_instrument(steps)
    sys.setprofile(steps.count)
    try:
        async with trio.open_nursery() as nursery:
            for _ in range(12):
                nursery.start_soon(connection)
    finally:
        sys.setprofile(None)
    assert 0 < steps.most < 12


@pytest.mark.parametrize("last", [b"\r\n", b"malformed\r\n\r\n"])
async def test_a_jail_rests_after_a_head_that_took_long_to_parse(last, autojump_clock):
    turns = new_turns()
    async with ends(turns) as (guest, _):
        await guest.send_all(GET[:-2] + b"a:\r\n" * 15000 + last)
        await wait_all_tasks_blocked()
    async with ends(turns) as (guest, server):
        await guest.send_all(GET)
        await server.receive_some()
    assert trio.current_time() > 0


async def test_a_handshake_waits_for_its_jails_turn():
    (guest, inner), (server, outer), turn = trio.socket.socketpair(), trio.socket.socketpair(), trio.Lock()
    with guest, inner, server, outer:
        async with trio.open_nursery() as nursery:
            async with turn:
                await guest.send(b"\x16")
                nursery.start_soon(Interceptor(None, turn).carry, inner, outer, "api.test", 443, None)
                await wait_all_tasks_blocked()
                assert turn.statistics().tasks_waiting == 1
            assert await server.recv(1) == b"\x16"
            nursery.cancel_scope.cancel()
