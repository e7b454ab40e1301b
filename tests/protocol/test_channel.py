import os
import socket

import msgspec
import pytest
import trio

from jaild.protocol.channel import Channel

BYTES = msgspec.msgpack.Decoder(bytes)


async def test_descriptors_stay_with_their_own_frame_whatever_its_size():
    sent = [(bytes(size), count) for size in (0, 1, 1 << 20, 5, 300_000) for count in (0, 2, 1)]

    async def send():
        for number, (data, count) in enumerate(sent):
            with open(os.memfd_create("file"), "wb", buffering=0) as file:
                file.truncate(number)
                await sender.send(data, [file.fileno()] * count)
        sender.close()

    sender, receiver = map(Channel, socket.socketpair())
    with receiver.socket:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send)
            for number, (data, count) in enumerate(sent):
                received, fds = await receiver.receive_with_fds(BYTES)
                assert (received, [os.fstat(fd).st_size for fd in fds]) == (data, [number] * count)
                for fd in fds:
                    os.close(fd)
            with pytest.raises(EOFError):
                await receiver.receive_with_fds(BYTES)


def test_an_offer_to_a_peer_that_is_behind_is_declined_at_once():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        channel = Channel(ours)
        assert [channel.offer(bytes(4 << 20), [0]) for _ in range(2)] == [True, False]
