"""Name matching, the address rules and the stub's DNS, as pure functions."""

import time
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import pytest
import trio
from dnslib import QTYPE, RCODE, DNSRecord
from hypothesis import given
from hypothesis import strategies as st

from jaild.egress import stub, upstream
from jaild.egress.addresses import is_own, is_public, unwrap
from jaild.egress.connections import MAX_PER_USER, Connections
from jaild.egress.rules import allowed_ports
from jaild.egress.stand_ins import MAX_LISTENERS, StandIns
from jaild.egress.upstream import Unreachable, public_only
from jaild.policy.network import Rule, host_name
from jaild.protocol.relay import STAND_INS

# A small alphabet, so that names often nearly match.
labels = st.lists(st.sampled_from(["a", "b", "ab", "a-b", "ba"]), min_size=1, max_size=4)
ports = st.integers(1, 65535)

INSIDE_V4 = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24"
INSIDE_V4 += " 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/4 240.0.0.0/4 168.63.129.16/32"
INSIDE_V6 = "::/96 64:ff9b:1::/48 100::/64 2001::/32 2001:db8::/32 2002::/16 fc00::/7 fe80::/10 fec0::/10 ff00::/8"


def within(networks):
    return st.sampled_from(networks.split()).flatmap(lambda text: st.ip_addresses(network=ip_network(text)))


@given(labels, labels, st.booleans(), ports)
def test_a_rule_matches_whole_labels_only(rule, name, wildcard, port):
    entry = Rule.parse(f"{'*.' * wildcard}{'.'.join(rule)}:{port}")
    expected = (len(name) > len(rule) and name[-len(rule) :] == rule) if wildcard else name == rule
    assert allowed_ports([entry], ".".join(name)) == [port] * expected


@given(st.lists(st.tuples(labels, ports)), labels)
def test_a_port_is_allowed_only_with_its_own_name(entries, name):
    rules = [Rule.parse(f"{'.'.join(host)}:{port}") for host, port in entries]
    assert set(allowed_ports(rules, ".".join(name))) == {port for host, port in entries if host == name}


@given(st.text() | st.text("aK\u212a.-_1\n\0 "), labels.map(".".join))
def test_a_name_that_passes_is_plain_ascii_and_stays_the_same(noise, plain):
    assert host_name(plain) == plain
    assert host_name(f"\u212a{plain}") is None  # the Kelvin sign, whose lower case is an ASCII k
    for text in filter(host_name, (plain, noise, noise + plain, plain + noise)):
        name = host_name(text)
        assert set(name) <= set("abcdefghijklmnopqrstuvwxyz0123456789._-")
        assert text.isascii()
        assert host_name(name) == host_name(f"{name.upper()}.") == name


@given(within(INSIDE_V4))
def test_no_spelling_of_an_inside_ipv4_address_is_public(address):
    six_to_four = IPv6Address((0x2002 << 112) | int(address) << 80)
    for text in (address, f"::ffff:{address}", f"::{address}", f"64:ff9b::{address}", six_to_four):
        assert not is_public(ip_address(str(text)))
        with pytest.raises(Unreachable, match="hosts"):
            public_only("api.test", [str(text)])


@given(within(INSIDE_V6))
def test_no_inside_ipv6_address_is_public(address):
    assert not is_public(address)


@given(within("1.0.0.0/8 8.0.0.0/8 151.101.0.0/16 2606:4700::/32 2a00::/12"), within(INSIDE_V4))
def test_of_a_mixed_answer_only_the_public_addresses_are_used(public, inside):
    assert public_only("api.test", [str(inside), str(public)]) == [str(public)]


def test_the_routing_table_tells_the_hosts_own_addresses():
    assert is_own(unwrap("::ffff:127.0.0.9"))
    assert not is_own(unwrap("198.51.100.77"))


@given(st.binary(max_size=80), st.integers(0, 30), st.integers(0, 4))
def test_a_damaged_query_is_answered_or_dropped_and_never_raises(noise, at, cut):
    good = bytes(DNSRecord.question("www.api.test").pack())
    assert stub.parse(good).name == "www.api.test"
    for packet in (noise, good[:at] + noise[:cut] + good[at + cut :], good[:12] + b"\xc0\x0c" + noise):
        if query := stub.parse(packet):
            assert query.answer("127.128.0.1")[:2] == query.no_such_name()[:2] == packet[:2]
        elif reply := stub.format_error(packet):
            assert DNSRecord.parse(reply).header.rcode == RCODE.FORMERR
        else:
            assert len(packet) < 12 or packet[2] & 0x80, "only a scrap or a response may go unanswered"


def test_a_dot_inside_a_label_does_not_make_an_allowed_name():
    header = bytes(DNSRecord.question("a").pack())[:12]
    assert stub.parse(header + b"\x08api.test\0\0\1\0\1").name is None


def test_an_allowed_name_has_an_ipv4_address_and_no_other_record():
    def answers(kind):
        return DNSRecord.parse(stub.parse(DNSRecord.question("API.test", kind).pack()).answer("127.128.0.1")).rr

    assert [(each.rtype, str(each.rdata)) for each in answers("A")] == [(QTYPE.A, "127.128.0.1")]
    assert answers("AAAA") == answers("TXT") == []


async def test_endless_names_give_way_without_passing_on_their_addresses():
    table, seen = StandIns(0), set()
    first = table.for_name("first.test", [443])
    first.listening[443] = listener = trio.CancelScope()
    for number in range(MAX_LISTENERS):
        seen.add(table.for_name(f"n{number}.test", [443]).address)
    assert listener.cancel_called
    assert table.at(first.address) is None
    seen |= {first.address, StandIns(1).for_name("first.test", [443]).address}
    assert len(seen) == MAX_LISTENERS + 2
    assert all(IPv4Address(address) in STAND_INS for address in seen)


def test_only_a_plain_question_reaches_the_parser():
    plain = DNSRecord.question("a.test").pack()
    edns = plain[:10] + b"\0\1" + plain[12:] + b"\0\0\x29\x10\0\0\0\0\0\0\0"
    assert stub.parse(bytes(edns)).name == "a.test"
    assert stub.parse(bytes(plain[:12] + b"\1a\xc0\x0c\0\1\0\1")) is None
    assert stub.parse(bytes(plain[:4] + b"\0\2" + plain[6:] + plain[12:])) is None


def test_one_user_cannot_take_every_connection():
    connections = Connections(4096)
    with ExitStack() as stack:
        for _ in range(MAX_PER_USER):
            stack.enter_context(connections.one_more(1))
        with pytest.raises(Unreachable, match="one user"):
            stack.enter_context(connections.one_more(1))
        stack.enter_context(connections.one_more(2))


async def test_slow_look_ups_do_not_switch_the_address_check_off(monkeypatch):
    def resolve(name, *_, **__):
        time.sleep(0.4 if name.startswith(b"slow") else 0)
        return [(0, 0, 0, "", ("10.0.0.5", 0))]

    async def crowd():
        with suppress(Unreachable):
            await way_out._resolve("slow.test")

    monkeypatch.setattr(upstream.socket, "getaddrinfo", resolve)
    way_out = upstream.Upstream({}, None)
    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(crowd)
        await trio.sleep(0.05)
        assert await way_out._resolve("inside.test", seconds=0.25) == ["10.0.0.5"]
