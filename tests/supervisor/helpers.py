"""Requests as any Unix account, and other things that the supervisor's tests share."""

import contextlib
import io
import os
import re
import socket
import tarfile

import msgspec
import pytest

from jaild.client import JaildError
from jaild.protocol import envelope
from jaild.protocol.framing import BlockingChannel

SMALL = '[limits]\nworkspace = "64MiB"\n'
_KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
can_refuse_descriptors = pytest.mark.skipif(_KERNEL < (6, 16), reason="an earlier kernel cannot refuse them")

_ANSWER = msgspec.msgpack.Decoder(envelope.Chunk | envelope.Reply | envelope.Refusal)


def connect(host, uid=0, gid=0):
    """The supervisor sees `uid` at the other end of this socket."""
    os.chmod(host.socket, 0o666)
    sock = socket.socket(socket.AF_UNIX)
    os.setegid(gid)
    os.seteuid(uid)
    try:
        sock.connect(host.socket)
    finally:
        os.seteuid(0)
        os.setegid(0)
    return sock


def ask(host, operation, *, uid=0, gid=0, **options):
    """Returns the result and the streamed bytes."""
    with connect(host, uid, gid) as sock:
        return ask_on(sock, operation, **options)


def ask_on(sock, operation, *, tenant=None, token=None, oauth_user=None, upload=b""):
    channel, streamed = BlockingChannel(sock), b""
    encoded = msgspec.Raw(msgspec.msgpack.encode(operation))
    channel.send(envelope.Request(envelope.VERSION, encoded, tenant, token, oauth_user))
    for data in (upload, b"") if upload else ():
        channel.send(envelope.Chunk(data))
    while isinstance(answer := channel.receive(_ANSWER), envelope.Chunk):
        streamed += answer.data
    if isinstance(answer, envelope.Refusal):
        raise JaildError(answer.code, answer.message)
    return msgspec.msgpack.decode(answer.result), streamed


@contextlib.contextmanager
def refused(code, words=""):
    with pytest.raises(JaildError) as caught:
        yield
    assert caught.value.code == code and words in caught.value.message, (caught.value.code, caught.value.message)


async def sh(client, user, command):
    result = await client.run(command, user=user)
    assert result.status == "ok", (result.status, result.stderr.text)
    return result.stdout.text


async def pieces(data):
    for start in range(0, len(data), 1 << 20):
        yield data[start : start + (1 << 20)]


async def exported(client, user):
    archive = bytearray()

    async def write(data):
        archive.extend(data)

    await client.export_workspace(write, user=user)
    return bytes(archive)


def tar_of(*members):
    """Each member is a name and its bytes, or a name, a type and a link's target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, *rest in members:
            member = tarfile.TarInfo(name)
            if len(rest) == 1:
                member.size = len(rest[0])
                archive.addfile(member, io.BytesIO(rest[0]))
            else:
                member.type, member.linkname = rest
                archive.addfile(member)
    return buffer.getvalue()


def leftovers(host):
    return [path.name for path in (host.state / "workspaces").iterdir() if path.suffix != ".img"]


def succeeds(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def fails(done, words):
    assert done.returncode and words in done.stderr and "Traceback" not in done.stderr, done.stderr
