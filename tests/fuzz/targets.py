"""jaild's parsers, each as a function of any bytes, with valid inputs to mutate. A target raises only for a fault."""

import itertools
import json
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from jaild import locations
from jaild.admin.toolchains.recipe import InstallTable
from jaild.egress import stub
from jaild.errors import JaildError
from jaild.frontend.mcp import results, screen, stdio
from jaild.frontend.mcp.tools import TOOLS
from jaild.policy import tomlfile
from jaild.policy.config import load_config
from jaild.policy.languages import Language
from jaild.policy.load import load_policy
from jaild.protocol import envelope, files, framing, orders
from jaild.protocol import operations as op
from jaild.protocol.identity import home_of
from jaild.protocol.results import signal_name
from jaild.supervisor.api import server, table
from jaild.supervisor.api.authority import Authority, Caller
from jaild.supervisor.jails import jail
from tests.fuzz import inside, oauth, secrets

_FROM_A_WORKER = [msgspec.msgpack.Decoder(kind) for kind in (files.Answer, files.Listing, files.Changes)]
_LIMIT = 4096
_CALLERS = (Caller("root", "tenant", root=True), Caller("account", "account"))


def _frames(data):
    buffer = bytearray(data)
    with suppress(framing.ProtocolError):
        while (body := framing.take(buffer, _LIMIT)) is not None:
            assert len(body) <= _LIMIT
            yield body


def socket_frames(data):
    for body, caller in itertools.product((data, *_frames(data)), _CALLERS):
        with suppress(framing.ProtocolError, JaildError):
            if isinstance(request := framing.decode(body, server.MESSAGE), envelope.Request):
                operation = table.decode(envelope.name_of(request), request, caller)
                assert caller.root or table.TABLE[type(operation)][0] is Authority.TENANT
                if isinstance(operation, op.UserOperation):
                    assert os.path.dirname(os.path.normpath(home_of(caller.who(operation).user))) == "/workspaces"


def jail_reports(data):
    for body in (data, *_frames(data)):
        with suppress(framing.ProtocolError):
            report = framing.decode(body, jail.REPORT)
            framing.encode(report)  # the supervisor passes parts of it on
            if isinstance(report, orders.Finished) and report.code < 0:
                signal_name(-report.code)
        for decoder in _FROM_A_WORKER:
            with suppress(framing.ProtocolError):
                for entry in getattr(framing.decode(body, decoder), "entries", ()):
                    results.timestamp(entry.modified)


def stdio_transport(data):
    lines, cut = stdio.Lines(_LIMIT // 4), len(data) // 3
    for line in (*lines.feed(data[:cut]), *lines.feed(data[cut:] + b"\n")):
        try:
            if isinstance(line, stdio.BadMessage):
                raise line
            parameters = getattr(stdio.message_in(stdio.decoded(line)), "params", None) or {}
        except stdio.BadMessage as bad:
            json.dumps(bad.reply, allow_nan=False).encode()
            continue
        for tool in TOOLS:
            if tool.name == parameters.get("name") and isinstance(parameters.get("arguments"), dict):
                with suppress(JaildError):
                    tool.check(parameters["arguments"])


def _settings_file(data, load):
    with open(os.memfd_create("settings"), "wb", buffering=0) as file:
        file.write(data)
        try:
            load(f"/proc/self/fd/{file.fileno()}")
        except JaildError as error:
            assert error.code == "invalid_config"


def policies(data):
    _settings_file(data, load_policy)


def service_settings(data):
    _settings_file(data, load_config)


def language_files(data):
    def load(path):
        language = tomlfile.convert(path, tomlfile.read(path), Language)
        tomlfile.convert(path, {"install": language.install}, InstallTable)

    _settings_file(data, load)


def dns_queries(data):
    if query := stub.parse(data):
        assert query.answer("127.128.0.1")[:2] == query.no_such_name()[:2] == data[:2]
    else:
        stub.format_error(data)


def terminal_output(data):
    screen.render(data, 6, 20).text.encode()


def _request(operation):
    return envelope.Request(envelope.VERSION, msgspec.Raw(msgspec.msgpack.encode(operation)), token="jaild_1_2")


def _framed_and_bare(*messages):
    return [encode(message) for message in messages for encode in (framing.encode, msgspec.msgpack.encode)]


def _call(name, **arguments):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    return json.dumps(message).encode() + b"\n"


def _shipped(*names):
    return [Path(locations.POLICIES, f"{name}.toml").read_bytes() for name in names]


SEEDS = {
    socket_frames: _framed_and_bare(
        _request(op.Run(user="ada", code=b"1", language="python", timeout=1.5, terminal=(24, 80))),
        _request(op.WriteFiles(request=files.WriteFile("a", b"text", mode=0o644))),
        _request(op.StartJob(user="auth0|1", command=b"true", ports=(8000,))),
        _request(op.ResizeWorkspace(user="ada", size=1 << 30)),
        envelope.Chunk(b"input"),
    ),
    jail_reports: _framed_and_bare(
        orders.Finished(code=-9, figures=[b"png"]),
        orders.Saved("/workspaces/a/b.py"),
        envelope.Refusal("not_found", "It is not there."),
        files.Answer(b"result", envelope.Refusal("conflict", "No.")),
        files.Listing("", [files.Entry("a", "file", 1, 1.5, 0o644)], "c61"),
        files.Listing("a", [files.Entry("a/b", "other", -1, float("nan"), 1 << 40)], None),
        files.Changes(["a"]),
    ),
    stdio_transport: [
        _call("execute_code", language="python", code="1", timeout_seconds="10"),
        _call("read_file", filepath="a", offset=1e3, encoding="UTF8"),
        _call("start_job", command="true", ports="[8000]", pty="true"),
        b'{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "a"}}\r\n\n',
        b'{"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": "\\ud800"}}\n',
        _call("write_file", filepath="a", content="x" * 1000),
    ],
    policies: [
        *_shipped("default", "strict"),
        b'extends = "default"\n[env]\nA = "b"\n[network]\nallow = ["*.example.org:443", "db.test:5432"]\n'
        b'hosts = {"db.test" = "::1"}\nproxy = "http://u:p@proxy.test:3128"\n'
        b'[sql]\nurl = "postgresql://u:p%40@db.test:5432/d?sslmode=require"\n',
        b'network.allow = ["*.a.test:443"]\nenv.A = "{secrets.K}"\nsystem.files."/.a/b" = "c"\n[secrets.K]\n'
        b'file = "/nonexistent/k"\nhosts = ["b.a.test:443"]\nheaders = ["X-Key"]\nplaceholder = "0123456789abcdef"\n',
    ],
    service_settings: [
        b'policy = "strict"\nstate_dir = "state"\n[host]\nmemory = "1.5GiB"\nuid_range = [100000, 200000]\n'
        b'queue_timeout = 1e1\n[tenants.a]\npolicy = "default"\nusers = {ada = "strict"}\n'
    ],
    language_files: _shipped("languages/python", "languages/lua", "languages/rust"),
    dns_queries: [b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x03api\x07example\x03org\0\0\x01\0\x01"],
    secrets.guest_requests: secrets.REQUESTS,
    secrets.server_responses: secrets.RESPONSES,
    secrets.scrubbed_streams: secrets.STREAMS,
    oauth.access_tokens: oauth.TOKENS,
    oauth.signed_contents: oauth.CONTENTS,
    oauth.key_sets: oauth.KEY_SETS,
    inside.connect_requests: inside.CONNECT,
    inside.upload_bodies: inside.UPLOADS,
    inside.signed_urls: inside.QUERIES,
    inside.agent_answers: inside.ANSWERS,
    inside.cell_results: inside.RESULTS,
    terminal_output: [
        "\x1b[?1049h\x1b[2;5r\x1b[3;4H\x1b[1mwide 漢\x1b[3b\x1b[2S\x1b(0q\x1b[2P\r\n\x1b]0;t\x07".encode()
    ],
}
TARGETS = {target.__name__: target for target in SEEDS}
