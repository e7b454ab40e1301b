"""A raw socket in the jail sees the reset with which the kernel refuses a port that is not allowed."""

import ctypes
import socket
import struct
from contextlib import suppress

from trio.socket import SocketType

from jaild.protocol.relay import STAND_INS

_SO_ATTACH_FILTER = 26
# Classic BPF over an IPv4 packet: keep a TCP reset from a stand-in address, and nothing else.
_RESETS_FROM_STAND_INS = [
    (0x30, 0, 0, 33),  # load the TCP flags (the kernel's resets have no IP options)
    (0x45, 0, 4, 0x04),  # RST, or drop
    (0x20, 0, 0, 12),  # load the source address
    (0x54, 0, 0, int(STAND_INS.netmask)),
    (0x15, 0, 1, int(STAND_INS.network_address)),  # a stand-in, or drop
    (0x06, 0, 0, 40),  # keep both headers
    (0x06, 0, 0, 0),  # drop
]


def keep_only_resets(raw: SocketType) -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in _RESETS_FROM_STAND_INS))
    program = struct.pack("HP", len(_RESETS_FROM_STAND_INS), ctypes.addressof(code))
    raw.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
    refused(raw, 4096)  # what came before the filter may be anything


def refused(raw: SocketType, most: int = 64) -> list[tuple[str, int]]:
    """The address and port of each connection that was refused since this was last asked."""
    packets: list[bytes] = []
    with suppress(OSError), socket.socket(fileno=raw.dup().detach()) as plain:
        while len(packets) < most:
            packets.append(plain.recv(64, socket.MSG_DONTWAIT))
    return [(socket.inet_ntoa(packet[12:16]), int.from_bytes(packet[20:22])) for packet in packets]
