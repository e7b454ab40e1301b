"""connect_port and forward, into real jobs under a policy with no network."""

import asyncio
import hashlib
import random
import socket
import struct
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from jaild.client import Client, JaildError, SyncClient
from tests.support import JAILD, Host, new_user, until

# Answers a line with its own name and the line; "sum" with a digest once the input has ended; "cut" with a reset.
SERVER = """
import hashlib, os, socket, struct, sys, threading
name, address = sys.argv[1:]
threading.stack_size(1 << 18)
def serve(connection):
    with connection, connection.makefile("rb") as lines:
        for line in lines:
            if line == b"sum\\n":
                connection.sendall(hashlib.file_digest(lines, "sha256").digest())
            elif line == b"cut\\n":
                return connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            elif line == b"last\\n":
                connection.sendall(bytes(8 << 20))
                os._exit(0)
            else:
                connection.sendall(name.encode() + b" " + line)
family = socket.AF_INET6 if ":" in address else socket.AF_INET
listener = socket.create_server((address, 8000), family=family, backlog=999)
print("ready", flush=True)
while True:
    threading.Thread(target=serve, args=[listener.accept()[0]]).start()
"""


@pytest.fixture
def client(host):
    with SyncClient(host.socket) as connected:
        yield connected


def serve(client, user, name="one", address="127.0.0.1", **options):
    command = f"exec python3 - {name} {address} <<'END'\n{SERVER}END"
    job = client.start_job(command, user=user, **({"ports": (8000,)} | options))
    assert client.read_job(job.id, user=user, wait=30).data.startswith(b"ready")
    return job.id


def visit(port, address="127.0.0.1"):
    return socket.create_connection((address, port), 30)


def ask(connection, line=b"hello\n"):
    connection.sendall(line)
    return connection.recv(100)


def answer(port):
    with suppress(ConnectionError), visit(port) as connection:
        return ask(connection)


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "0.0.0.0", "::"])
def test_a_server_is_reached_whichever_address_it_has_bound(client, user, address):
    serve(client, user, address=address)
    with client.connect_port(8000, user=user) as connection:
        assert ask(connection) == b"one hello\n"


def test_the_job_that_publishes_a_port_is_preferred_and_another_can_be_named(client, user):
    private = serve(client, user, "private", ports=())
    with client.connect_port(8000, user=user) as connection:
        assert ask(connection) == b"private hello\n"
    public = serve(client, user, "public")
    for job_id, name in ((None, b"public"), (public, b"public"), (private, b"private")):
        with client.connect_port(8000, user=user, job_id=job_id) as connection:
            assert ask(connection).startswith(name)


def test_two_forks_serve_the_same_port_and_an_unknown_one_is_refused_at_once(client, user):
    client.create_snapshot("start", user=user)
    client.restore_snapshot("start", into="fork", user=user)
    serve(client, user, "main")
    serve(client, user, "fork", workspace="fork")
    with client.forward(8000, 0, user=user) as main, client.with_workspace("fork").forward(8000, 0, user=user) as fork:
        assert (answer(main), answer(fork)) == (b"main hello\n", b"fork hello\n")
    with pytest.raises(JaildError, match="main, fork"), client.forward(8000, 0, user=user, workspace="frok"):
        pass


def test_a_port_is_reached_by_its_own_user_alone_and_each_attempt_is_audited(client, user):
    job = serve(client, user)
    stranger = client.with_token(client.create_token(new_user()))
    for caller, options, code in (
        (client, {"user": new_user()}, "not_found"),
        (client.with_tenant("another"), {"user": user}, "not_found"),
        (stranger, {"job_id": job}, "not_found"),
        (stranger, {"user": user}, "not_allowed"),
    ):
        with pytest.raises(JaildError) as refusal, caller.connect_port(8000, **options):
            pass
        assert refusal.value.code == code
    with pytest.raises(JaildError, match="Nothing listens on port 8001"), client.connect_port(8001, user=user):
        pass
    with client.connect_port(8000, user=user):
        entries = client.with_tenant("jaild-mcp").audit(user=user, event="port_connect")
    assert {(each["port"], each["status"], each.get("job")) for each in entries} == {
        (8001, "refused", None),
        (8000, "ok", job),
    }


def test_a_connection_is_in_the_audit_log_before_its_caller_has_it(client, user):
    serve(client, user)
    auditor = client.with_tenant("jaild-mcp")
    for made in range(1, 201):
        with client.connect_port(8000, user=user):
            assert len(auditor.audit(user=user, event="port_connect", limit=300)) == made


def test_root_keeps_no_part_of_a_connection(host, client, user):
    def held():
        names = []
        for path in Path(f"/proc/{host.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                names.append(path.readlink())
        assert names
        return names

    serve(client, user)
    with client.connect_port(8000, user=user) as connection:
        name = Path(f"/proc/self/fd/{connection.fileno()}").readlink()
        until(lambda: name not in held())  # it can close its copy only after it has sent it


def test_a_forward_listens_on_loopback_only_and_no_longer_than_its_block(client, user):
    serve(client, user)
    with client.forward(8000, 0, user=user) as port:
        rows = [line.split() for name in ("tcp", "tcp6") for line in Path(f"/proc/net/{name}").read_text().splitlines()]
        listening = {row[1].partition(":")[0] for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "0A"}
        assert listening == {"0100007F", "00000000000000000000000001000000"}
        with pytest.raises(JaildError, match=f"Port {port} of this host"), client.forward(8000, port, user=user):
            pass
        left_open = visit(port, "::1")
        assert ask(left_open) == b"one hello\n"
    with left_open, pytest.raises(ConnectionResetError):
        left_open.recv(1)
    assert answer(port) is None


def test_a_half_close_a_reset_and_the_last_words_of_a_job_all_arrive(client, user):
    serve(client, user)
    data = random.Random(1).randbytes(8 << 20)
    with client.forward(8000, 0, user=user) as port:
        with visit(port) as connection, connection.makefile("rb") as reply:
            connection.sendall(b"sum\n" + data)
            connection.shutdown(socket.SHUT_WR)
            assert reply.read() == hashlib.sha256(data).digest()
        with visit(port) as connection, pytest.raises(ConnectionResetError):
            ask(connection, b"cut\n")
        with visit(port) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        with visit(port) as connection, connection.makefile("rb") as reply:
            connection.sendall(b"last\n")
            assert len(reply.read()) == 8 << 20


def test_two_hundred_connections_stay_open_together(client, user):
    serve(client, user)
    with client.forward(8000, 0, user=user) as port, ExitStack() as stack:
        connections = [stack.enter_context(visit(port)) for _ in range(200)]
        for number, connection in enumerate(connections):
            assert ask(connection, b"%d\n" % number) == b"one %d\n" % number


def test_a_forward_waits_for_its_job_and_follows_a_restart(client, user):
    errors = []
    with client.forward(8000, 0, user=user, on_error=errors.append) as port:
        for name in ("first", "second"):
            assert answer(port) is None
            job = serve(client, user, name)
            assert answer(port) == f"{name} hello\n".encode()
            client.stop_job(job, user=user)
    assert [error.code for error in errors] == ["not_found"] * 2


def test_a_forward_serves_while_its_event_loop_is_busy(host, client, user):
    async def main():
        async with Client(host.socket) as waiting, waiting.forward(8000, 0, user=user) as port:
            return answer(port)

    serve(client, user)
    assert asyncio.run(main()) == b"one hello\n"


@pytest.mark.long
def test_a_users_connections_are_bounded_and_leave_room_for_others():
    with Host(command=["prlimit", "--nofile=512", *JAILD]) as host, SyncClient(host.socket) as client:
        serve(client, "greedy")
        serve(client, "modest")
        with ExitStack() as stack:
            with pytest.raises(JaildError, match="its share of the 64 connections into jails"):
                for _ in range(33):
                    stack.enter_context(client.connect_port(8000, user="greedy"))
            with client.connect_port(8000, user="modest") as connection:
                assert ask(connection) == b"one hello\n"
            assert client.run("true", user="greedy").status == "ok"
        with client.forward(8000, 0, user="greedy") as port:
            until(lambda: answer(port))
