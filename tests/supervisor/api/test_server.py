"""One client cannot stall the supervisor."""

import socket
import time
from contextlib import ExitStack

import msgspec
import pytest

from jaild.protocol import envelope, framing, operations
from tests.supervisor.helpers import ask, can_refuse_descriptors, connect
from tests.support import JAILD, Host, until


def request(operation):
    return framing.encode(envelope.Request(envelope.VERSION, msgspec.Raw(msgspec.msgpack.encode(operation))))


def test_input_that_arrives_while_a_reply_waits_stalls_no_one(host, mcp):
    code = b"head -c 5000000 /dev/zero"
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(host.socket)
        sock.sendall(request(operations.Run(user=mcp.user, code=code, timeout=0.3, stream=True, more_stdin=True)))
        for _ in range(3):
            sock.sendall(framing.encode(envelope.Chunk(b"x")))
            mcp.sh("sleep 0.3; echo 1").prints("1\n")


@can_refuse_descriptors
def test_a_client_cannot_hand_the_supervisor_a_descriptor(host):
    with socket.socket(socket.AF_UNIX) as sock, socket.socket() as unwanted:
        sock.connect(host.socket)
        with pytest.raises(PermissionError):
            socket.send_fds(sock, [request(operations.Identify())], [unwanted.fileno()])


def test_two_accounts_that_take_every_descriptor_do_not_end_the_supervisor():
    with Host(command=["prlimit", "--nofile=128", *JAILD]) as own:
        with ExitStack() as connections:
            for uid in (64101, 64102) * 64:
                connections.enter_context(connect(own, uid))
            until(lambda: "cannot accept" in own.log.read_text(), "its descriptors to run out")
            time.sleep(1.2)  # each chore runs at least once a second
        assert ask(own, operations.Run(code=b"true", scratch=True))[0]["status"] == "ok"
        own.log.write_text("")  # the chores' tracebacks
