"""One client cannot stall the supervisor."""

import os
import re
import socket

import msgspec
import pytest

from jaild.protocol import envelope, framing, operations

KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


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


@pytest.mark.skipif(KERNEL < (6, 16), reason="an earlier kernel cannot refuse them")
def test_a_client_cannot_hand_the_supervisor_a_descriptor(host):
    with socket.socket(socket.AF_UNIX) as sock, socket.socket() as unwanted:
        sock.connect(host.socket)
        with pytest.raises(PermissionError):
            socket.send_fds(sock, [request(operations.Identify())], [unwanted.fileno()])
