"""What a caller's requests and a sandbox's answers can make the routes into a sandbox do."""

import gzip
import json
from contextlib import suppress

import msgspec
from starlette.datastructures import QueryParams

from jaild.errors import JaildError
from jaild.frontend.e2b.inside import commands, connect, door, filesystem, interpreter, signatures
from jaild.frontend.e2b.inside.transcript import Transcript
from jaild.frontend.e2b.inside.uploads import Upload
from jaild.guest.runners.agent import messages
from jaild.protocol import framing

_REQUESTS = (commands.Start, commands.SendSignal, commands.InputEvent, filesystem.ListDir, interpreter.Execute)
_ANSWER = msgspec.msgpack.Decoder(messages.Entry | messages.Change | messages.Ended | messages.Running)
_ENTRY = messages.Entry("/a/b", "file", 1, 0o100644, "user", "user", (1 << 31, 5), "/c", {"k": "v"})
_FORM = (
    b'--b\r\nContent-Disposition: form-data; name="file"; filename="a%22"\r\n\r\none\r\n'
    b'--b\r\nContent-Disposition: form-data; name="other"\r\nContent-Type: text/plain\r\n\r\ntwo\r\n--b--\r\n'
)


def _envelope(message):
    return b"\0" + len(body := json.dumps(message).encode()).to_bytes(4) + body


def _cut(data):
    return data[: len(data) // 3], data[len(data) // 3 :]


def connect_requests(data):
    envelopes, bodies = connect.Envelopes(4096), [data]
    with suppress(JaildError):
        for piece in _cut(data):
            bodies += envelopes.feed(piece)
        envelopes.end()
    for body in bodies:
        for kind in _REQUESTS:
            with suppress(JaildError):
                framing.encode(door.decode(body, kind))  # its parts are passed on


def upload_bodies(data):
    content_type, _, body = data.partition(b"\n")
    for encoding, path in (("identity", None), ("gzip", None), ("gzip", "path")):
        with suppress(JaildError):
            upload = Upload(content_type.decode("latin-1"), encoding, path)
            parts = [part for piece in _cut(body) for step in upload.feed(piece) for part in step]
            upload.end()
            assert isinstance(parts[0], str)
            framing.encode(parts)


def signed_urls(data):
    if "signature" in (query := QueryParams(data)):
        with suppress(JaildError):
            raise AssertionError(f"{signatures.signer(query, False, {'name': 'key'})} signed nothing")


def agent_answers(data):
    with suppress(framing.ProtocolError):
        match answer := framing.decode(data, _ANSWER):
            case messages.Entry():
                msgspec.json.encode(filesystem.shown_entry(answer))
            case messages.Change():
                msgspec.json.encode(filesystem.shown_change(answer))
            case messages.Ended():
                commands.ending(answer.code)


def cell_results(data):
    lines = []
    transcript = Transcript(lines.append, lambda amount: None)
    for stream in ("results", "stdout"):
        for piece in _cut(data):
            transcript.add(messages.Output(stream, piece))
    transcript.end()
    for line in lines:
        (text,) = line.decode().splitlines()  # as the Python SDK cuts them
        assert text.startswith('{"type":"')
        msgspec.json.decode(text, type=msgspec.Raw)


CONNECT = [
    _envelope({"process": {"cmd": "sh", "args": ["-c", "é"], "envs": {"A": "b"}}, "pty": {"size": {"cols": 80}}}),
    _envelope({"start": {"process": {"pid": 7}}}) + _envelope({"data": {"input": {"stdin": "aGk="}}}),
    b'{"process": {"tag": "t"}, "signal": "SIGNAL_SIGKILL", "path": "a", "depth": 2, "code": "1", "env_vars": null}',
]
UPLOADS = [
    b"multipart/form-data; boundary=b\n" + _FORM,
    b'multipart/form-data; boundary="b"\n' + gzip.compress(_FORM, mtime=0),
    b"application/octet-stream\n" + gzip.compress(bytes(200_000), mtime=0) + gzip.compress(b"more", mtime=0),
]
QUERIES = [b"path=a%2Fb&username=user&signature=v1_abc%2B&signature_expiration=1800000000"]
ANSWERS = [msgspec.msgpack.encode(each) for each in (_ENTRY, messages.Change("a", "write", _ENTRY), messages.Ended(-9))]
RESULTS = [
    '\n{"type": "result", "text": "a\u2028", "json": {"a":\r[1, "\x85"]}, "is_main_result": true}\n'.encode(),
    b'{"type": "error", "name": "E", "value": "v", "traceback": "t\\n"}\n{"type": "res',
]
