"""The relay's privilege, its bounds, and what its failures cost."""

import ctypes
import os
import signal
import socket
import struct
import threading
from functools import partial
from pathlib import Path

import pytest

from jaild.egress.served_jail import MAX_CONNECTIONS
from jaild.protocol.relay import MAX_NOTES
from tests.egress import servers
from tests.egress.conftest import Service
from tests.supervisor.helpers import can_refuse_descriptors
from tests.support import Host, children_of, descendants_of, is_running, pids_of, unique_sleep, until


@pytest.fixture
def echo(service):
    with servers.tcp_server(servers.echo) as server:
        service.allow(f"api.test:{server.port}")
        server.connect = f"socket.create_connection(('api.test', {server.port}))"
        server.round_trip = f"import socket; s = {server.connect}; s.send(b'hi'); print(s.recv(9).decode())"
        yield server


def test_the_relay_has_no_privilege(service, mcp, echo):
    mcp.python(echo.round_trip).prints("hi\n")
    process = Path(f"/proc/{service.relay()}")
    status = {
        key: value.split()
        for key, value in (line.split(":", 1) for line in (process / "status").read_text().splitlines())
    }
    assert "0" not in status["Uid"] + status["Gid"]
    assert (status["Groups"], status["NoNewPrivs"]) == ([], ["1"])
    assert {int(status[key][0], 16) for key in ("CapEff", "CapPrm", "CapBnd", "CapAmb")} == {0}
    assert (process / "environ").stat().st_uid == 0  # the mark of a process that is not dumpable


def sockets_to_supervisor(supervisor, pid):
    """Copies of the process's Unix sockets that the supervisor made."""
    pidfd_getfd = partial(ctypes.CDLL(None).syscall, 438, pidfd := os.pidfd_open(pid))
    for link in Path(f"/proc/{pid}/fd").iterdir():
        if link.is_socket() and (fd := pidfd_getfd(int(link.name), 0)) >= 0:
            with socket.socket(fileno=fd) as sock:
                if sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED) == supervisor:
                    yield sock
    os.close(pidfd)


@can_refuse_descriptors
def test_neither_the_relay_nor_an_init_can_hand_the_supervisor_a_descriptor(service, mcp, echo):
    mcp.call("start_job", command=f'python3 -c "{echo.round_trip}"; exec {(sleep := unique_sleep())}', wait_for="hi")
    (program,) = until(lambda: pids_of(sleep), "the job")
    supervisor = service.host.process.pid
    (init,) = (pid for pid in descendants_of(supervisor) if program in children_of(pid))
    for pid in (service.relay(), init):
        refusals = 0
        for sock in sockets_to_supervisor(supervisor, pid):
            with pytest.raises(PermissionError):
                socket.send_fds(sock, [b"x"], [0])
            refusals += 1
        assert refusals >= 2


def test_bytes_arrive_intact_both_ways_past_a_slow_reader_and_a_half_close(mcp, echo):
    mcp.python(f"""
import os, socket, threading, time
s, data = {echo.connect}, os.urandom(30 << 20)
threading.Thread(target=lambda: (s.sendall(data), s.shutdown(socket.SHUT_WR))).start()
time.sleep(0.3)
print(s.makefile("rb").read() == data)
""").prints("True\n")


def test_urgent_data_does_not_stall_a_connection(mcp, echo):
    send = "s.send(b'a'); s.send(b'!', socket.MSG_OOB); s.send(b'b'); s.shutdown(socket.SHUT_WR)"
    mcp.python(f"import socket; s = {echo.connect}; {send}; print(s.makefile().read())").prints("ab\n")


def test_what_a_guest_writes_just_before_it_exits_is_delivered(mcp, echo):
    mcp.sh(f"echo bye >/dev/tcp/api.test/{echo.port}").prints("")
    until(lambda: echo.seen == [b"bye\n"])


def test_a_servers_reset_is_not_passed_on_as_a_clean_end(service, mcp):
    def reset(connection, _):
        connection.recv(1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()

    with servers.tcp_server(reset) as server:
        service.allow(f"api.test:{server.port}")
        code = f"import socket; s = socket.create_connection(('api.test', {server.port})); s.send(b'x'); s.recv(1)"
        assert "ConnectionResetError" in mcp.python(code)["stderr"]


def test_connections_past_the_limit_are_refused_and_leave_nothing_behind(service, mcp, echo):
    mcp.python(echo.round_trip).prints("hi\n")

    def sockets():
        return sum(path.is_socket() for path in Path(f"/proc/{service.relay()}/fd").iterdir())

    before = sockets()
    mcp.python(f"""
import socket
kept = []
try:
    while len(kept) < 300:
        s = {echo.connect}
        s.send(b"x"), s.recv(1), kept.append(s)
except ConnectionError:
    print(len(kept))
""").prints(f"{MAX_CONNECTIONS}\n").notes(f"limit of {MAX_CONNECTIONS}")
    until(lambda: sockets() <= before, "the relay to close the jail's sockets")


def test_notes_are_bounded(mcp, echo):
    result = mcp.sh("getent hosts n{1..40}.test; true").notes("More hosts were blocked")
    assert len(result["notes"]) == MAX_NOTES + 1


def test_a_malformed_query_gets_an_error_and_the_resolver_carries_on(mcp, echo):
    mcp.python(rf"""
import socket
u = socket.socket(type=socket.SOCK_DGRAM)
u.connect(("127.0.0.1", 53))
for packet in (b"", b"x", b"\xff" * 9000, b"ID\1\0\0\1" + bytes(6) + b"\xc0\x0c\0\1\0\1"):
    u.send(packet)
print(u.recv(99)[3] & 15)
{echo.round_trip}
""").prints("1\nhi\n").notes("malformed DNS query")


def test_killing_the_relay_cuts_a_transfer_with_an_error_and_the_same_jail_recovers(service, mcp):
    flowing = threading.Event()

    def trickle(connection, _):
        connection.sendall(b"data")
        if connection.recv(1):
            flowing.set()
        servers.silent(connection, _)

    with servers.tcp_server(trickle) as server:
        service.allow(f"api.test:{server.port}")
        call = mcp.begin(
            "execute_code",
            language="python",
            code=f"""
import socket
s = socket.create_connection(("api.test", {server.port}))
s.recv(4), s.send(b"x")
try:
    s.recv(1)
except ConnectionResetError:
    print(socket.create_connection(("api.test", {server.port})).recv(4))
socket.gethostbyname("other.test")
""",
        )
        assert flowing.wait(30)
        os.kill(service.relay(), signal.SIGKILL)
        mcp.finish(call).has(stdout="b'data'\n").notes("relay stopped").notes("other.test is blocked")
        mcp.sh(f"head -c4 </dev/tcp/api.test/{server.port}").prints("data").has(notes=[])


@pytest.mark.long
def test_a_stuck_relay_is_replaced(service, mcp, echo):
    mcp.python(echo.round_trip).prints("hi\n")
    os.kill(service.relay(), signal.SIGSTOP)
    mcp.python(echo.round_trip, timeout_seconds=1).has(status="timeout").notes("relay stopped")
    mcp.python(echo.round_trip).prints("hi\n")


@pytest.mark.long
def test_a_relay_that_is_slow_to_start_is_left_to_finish():
    with Host() as host:
        service = Service(host)
        call = service.mcp.begin("run_shell_command", command="getent hosts api.test", timeout_seconds=1)
        os.kill(relay := service.relay(), signal.SIGSTOP)
        service.mcp.finish(call).has(status="timeout").notes("try again")
        os.kill(relay, signal.SIGCONT)
        service.mcp.sh("getent hosts api.test").notes("api.test")
        assert service.relay() == relay


def test_the_relay_starts_only_when_needed_and_dies_with_the_supervisor():
    with Host() as host:
        service = Service(host)
        service.mcp.sh("true").prints("")
        assert not service.relays()
        service.mcp.sh("getent hosts api.test").notes("api.test")
        relay = service.relay()
        host.kill()
        until(lambda: not is_running(relay), "the relay to end")
        host.start()  # sweeps what the killed one left
