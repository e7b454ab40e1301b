"""What no SDK would send into a sandbox. A damaged, oversized or stalled request costs only itself."""

import base64
import gzip
import http.client
import json
import random
import socket
from contextlib import closing

import pytest
import trio

from jaild.errors import JaildError
from jaild.frontend.e2b.inside.agent import Agent
from jaild.guest.runners.agent import messages
from jaild.protocol import framing
from tests.frontend.e2b.api import Api
from tests.frontend.http.service import Reply, Service
from tests.support import until

STREAM = {"Content-Type": "application/connect+json"}
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
START = "/process.Process/Start"


def envelope(message, flags=0):
    return bytes([flags]) + len(body := json.dumps(message).encode()).to_bytes(4) + body


def shell(command, **more):
    return envelope({"process": {"cmd": "/bin/bash", "args": ["-c", command]}, **more})


def part(name, data):
    return b'--b\r\nContent-Disposition: form-data; name="file"; filename="%b"\r\n\r\n%b\r\n' % (name, data)


def messages_of(connection):
    with closing(connection), connection.getresponse() as response:
        while head := response.read(5):
            yield json.loads(response.read(int.from_bytes(head[1:])))


class Box:
    def __init__(self, api):
        self.api, self.made = api, api.create()
        self.headers = {"E2b-Sandbox-Id": self.made["sandboxID"], "X-Access-Token": self.made["envdAccessToken"]}

    def begin(self, method, target, body=None, headers=None):
        return self.api.begin(method, target, body, self.headers | (headers or {}))

    def __call__(self, *request):
        return Reply.read(self.begin(*request))

    def stream(self, target, body, headers=None):
        return messages_of(self.begin("POST", target, body, STREAM | (headers or {})))

    def run(self, command):
        *events, last = self.stream(START, shell(command))
        assert last == {} and events[-1]["event"]["end"]["exitCode"] == 0, events
        return b"".join(base64.b64decode(each["event"]["data"]["stdout"]) for each in events[1:-1]).decode()


@pytest.fixture
def box(api):
    return Box(api)


@pytest.mark.parametrize("credential", ["X-Access-Token", "E2B-Traffic-Access-Token"])
def test_a_wrong_key_looks_like_a_sandbox_that_does_not_exist(box, api, credential):
    name, other = box.made["sandboxID"], api.create()
    box.run("echo secret >file")
    unary = ["process.Process/" + each for each in ("List", "SendInput", "CloseStdin", "SendSignal", "Update")]
    unary += [f"filesystem.Filesystem/{each}" for each in ("Stat", "MakeDir", "Move", "Remove", "ListDir")]
    unary += [f"filesystem.Filesystem/{each}" for each in ("CreateWatcher", "GetWatcherEvents", "RemoveWatcher")]
    streams = [f"process.Process/{each}" for each in ("Start", "Connect", "StreamInput")]
    routes = [("POST", each) for each in (*unary, *streams, "filesystem.Filesystem/WatchDir")]
    routes += [("GET", "health"), ("GET", "files?path=file"), ("POST", "files?path=file"), ("POST", "execute")]
    routes += [("GET", "contexts"), ("POST", "contexts"), ("DELETE", "contexts/a"), ("POST", "contexts/a/restart")]

    def answer(method, path, sandbox, token):
        reply = Reply.read(api.begin(method, f"/{path}", None, {"E2b-Sandbox-Id": sandbox, credential: token}))
        return reply.status, reply.body.replace(sandbox.encode(), b"NAME")

    missing = answer("GET", "health", "0" * 20, "key")
    assert missing[0] == 502 and b"was not found" in missing[1]
    for method, path in routes:
        for token in (other["envdAccessToken"], other["trafficAccessToken"], "", "é"):
            status, body = answer(method, path, name, token)
            assert json.loads(missing[1])["message"].encode() in body and status in (200, 502), path
        if not path.startswith("contexts"):  # a preview's visitors have this one
            assert b"was not found" in answer(method, path, name, box.made["trafficAccessToken"])[1]
    assert box.run("cat file") == "secret\n"


def test_a_key_ends_with_its_token_and_one_from_another_front_end_replaces_it(box, root, user, secure_service):
    assert box("GET", "/health").status == 204
    (token,) = (each for each in root.tokens() if each.user == user)
    root.revoke_token(token.id)
    box("GET", "/files?path=/etc/hosts").refused(502, "was not found")
    headers, target = {"X-API-Key": root.create_token(user)}, f"/sandboxes/{box.made['sandboxID']}/connect"
    key = secure_service.request("POST", target, headers, b'{"timeout": 60}').message["envdAccessToken"]
    until(lambda: box("GET", "/health", None, {"X-Access-Token": key}).status == 204, "the new key to work")
    box("GET", "/health").refused(502, "was not found")


def test_damaged_and_oversized_messages_are_refused(box):
    good = shell("touch ran")
    for body, words in {
        b"": "cut short",
        good[:-1]: "cut short",
        good + good: "not the only one",
        b"\1" + good[1:]: "compressed",
        b"\0\xff\xff\xff\xff": "over 512 KiB",
        b"\0\0\0\0\1{": "cannot be read",
        envelope({"process": {"cmd": 5}}): "cannot be read",
        envelope({"process": {"cmd": "a\0"}}): "NUL",
        envelope({"process": {"cmd": "true", "envs": {"a=b": ""}}}): "bad name",
        shell("#" * 600_000): "over 512 KiB",
    }.items():
        (last,) = box.stream(START, body)
        assert last["error"]["code"] == "invalid_argument" and words in last["error"]["message"], last
    assert "whole number" in next(box.stream(START, good, {"Connect-Timeout-Ms": "-1"}))["error"]["message"]
    (last,) = box.stream("/process.Process/StreamInput", envelope({"data": {"input": {"stdin": "aGk="}}}))
    assert "Send `start` first" in last["error"]["message"]
    box("POST", "/process.Process/List", b"", {"Content-Type": "application/proto"}).refused(415, "JSON codec")
    box("GET", "/process.Process/List").refused(405)
    box("POST", "/filesystem.Filesystem/Stat", {"path": "a\0"}, JSON).refused(400, "NUL")
    box("POST", "/execute", b"[" * 100_000).refused(400, "cannot be read")
    box("POST", "/execute", None, {"Content-Length": str(9 << 20)}).refused(413, "over 8192 KiB")
    assert box.run("ls -A") == ""


def test_a_damaged_upload_changes_no_file_that_it_had_not_finished(box):
    box.run("echo old >file")
    zipped = {"Content-Encoding": "gzip"}
    box("POST", "/files?path=file", gzip.compress(b"new")[:-1], zipped).refused(400, "cut short")
    box("POST", "/files?path=file", b"not gzip", zipped).refused(400, "not valid gzip")
    box("POST", "/files?path=file", b"new", {"Content-Encoding": "br"}).refused(415)
    box("POST", "/files", b"new").refused(400, "no path")
    box("POST", "/files", part(b"first", b"whole") + part(b"file", b"new"), FORM).refused(400, "last boundary")
    box("POST", "/files?path=file", part(b"a", b"1") + part(b"b", b"2") + b"--b--", FORM).refused(400, "one file")
    box("POST", "/files", b"--b\r\nA: b\r\n\r\n\r\n" * 40 + b"--b--", FORM).refused(400, "over 32 parts")
    with closing(box.begin("POST", "/files?path=file", b"a part", {"Content-Length": "1000"})):
        until(lambda: ".jaild-" in box.run("ls -A"), "the upload to begin")
    until(lambda: box.run("ls -A") == "file\nfirst\n", "the upload to be dropped")
    assert box.run("cat file first") == "old\nwhole"


def test_an_upload_cannot_take_the_memory_of_the_sandboxs_programs(box):
    box.run("fallocate -l 500M /tmp/ballast; fallocate -l 260M /dev/shm/ballast")
    bomb = gzip.compress(bytes(10 << 20)) * 200
    box("POST", "/files?path=/code/big", bomb, {"Content-Encoding": "gzip"}).refused(507, "memory")
    assert box.run("ls -A /code") == ""


def test_a_download_whose_file_shrinks_is_cut_short(box):
    box.run("truncate -s 1G file")
    with closing(box.begin("GET", "/files?path=file")) as connection, connection.getresponse() as response:
        box.run("truncate -s 0 file")
        with pytest.raises(http.client.IncompleteRead):
            response.read()


def test_a_download_can_be_of_one_range(box):
    box("POST", "/files?path=file", data := random.randbytes(size := 3 * messages.PIECE))

    def get(wanted, path="file", **more):
        return box("GET", f"/files?path={path}", None, {"Range": f"bytes={wanted}"} | more)

    parts = {"0-0": (0, 1), "5-": (5, size), "-7": (size - 7, size), f"9-{size - 2}": (9, size - 1)}
    for wanted, (start, end) in (parts | {f"0-{size}": (0, size), f"-{2 * size}": (0, size)}).items():
        got = get(wanted)
        assert (got.status, got.headers["Content-Range"]) == (206, f"bytes {start}-{end - 1}/{size}")
        assert got.body == data[start:end] and "Access-Control-Allow-Origin" not in got.headers
    get(f"{size}-").refused(416, f"has {size} bytes")
    for whole in (get("0-1,4-5"), get("nonsense"), get("1-", **{"If-Range": '"tag"'})):
        assert (whole.status, whole.body) == (200, data)
    assert get("3-", "/proc/self/status").body.startswith(b"Name:")


def test_a_stream_that_is_not_read_holds_up_no_other(box):
    stalled = box.stream(START, shell("read; head -c 60000000 /dev/zero", tag="loud"))
    next(stalled)
    reading = box.stream("/process.Process/Connect", envelope({"process": {"tag": "loud"}}))
    next(reading)
    assert box("POST", "/process.Process/CloseStdin", {"process": {"tag": "loud"}}, JSON).status == 200
    pieces = (each.get("event", {}).get("data", {}).get("stdout", "") for each in reading)
    assert sum(len(base64.b64decode(piece)) for piece in pieces) == 60_000_000
    *_, last = stalled
    assert "fell 8 MiB behind" in last["error"]["message"]


def test_a_quiet_stream_is_kept_alive_and_a_command_can_be_asked_to_end(box):
    events = box.stream(START, shell("trap 'exit 7' TERM; sleep 600"), {"Keepalive-Ping-Interval": "1"})
    pid = next(events)["event"]["start"]["pid"]
    assert next(events) == {"event": {"keepalive": {}}}
    box("POST", "/process.Process/SendSignal", {"process": {"pid": pid}, "signal": "SIGNAL_SIGTERM"}, JSON)
    assert list(events)[-2]["event"]["end"]["exitCode"] == 7


@pytest.mark.parametrize(("client", "kept_alive"), [("node", True), ("python-httpx/1", False)])
def test_a_quiet_cell_is_kept_alive_unless_that_would_defeat_its_timeout(box, client, kept_alive):
    headers = {"User-Agent": client, "Keepalive-Ping-Interval": "1"}
    lines = box("POST", "/execute", {"code": "sleep 1.2", "language": "bash"}, headers).body.splitlines()
    *kinds, last = (json.loads(line)["type"] for line in lines)
    assert ("keepalive" in kinds, last) == (kept_alive, "end_of_execution")


def test_a_timeout_is_told_whatever_the_stream_is_doing_just_then(box):
    for milliseconds in range(1, 60, 3):
        *_, last = box.stream(START, shell("yes"), {"Connect-Timeout-Ms": str(milliseconds)})
        assert last["error"]["code"] == "deadline_exceeded"
    until(lambda: box("POST", "/process.Process/List", {}, JSON).message == {"processes": []}, "them to be killed")


def test_garbage_and_a_crowd_on_the_agents_port_harm_nobody(box):
    program = (
        "import os, socket, time\n"
        "def connect(): return socket.create_connection(('127.0.0.1', 49983))\n"
        "for data in [b'GET / HTTP/1.1', bytes(4), b'\\0\\0\\0\\1\\x90', *(os.urandom(99) for _ in range(20))]:\n"
        "    connect().sendall(data)\n"
        "crowd = [connect() for _ in range(700)]\n"
        "for each in crowd[-20:]: each.sendall((8 << 20).to_bytes(4) + bytes(1 << 20))\n"
        "print(flush=True); time.sleep(60)\n"
    )
    box("POST", "/files?path=crowd.py", program.encode())
    with closing(box.stream(START, shell("python3 crowd.py"))) as crowd:
        assert "stdout" in [next(crowd), next(crowd)][1]["event"]["data"]
        assert box.run("echo served") == "served\n"


@pytest.mark.parametrize(
    "sent",
    [
        b"\xff\xff\xff\xff",
        b"\0\0\0\1\xc1",
        b"\0\0\0\x09cut",
        framing.encode(messages.Done()),
        framing.encode(messages.Started(-1)),
    ],
)
async def test_an_agent_that_answers_nonsense_fails_the_request(sent):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as ours:
        with server.accept()[0] as theirs:
            theirs.sendall(sent)
        with pytest.raises(JaildError, match=r"made no sense|ended the connection"), trio.fail_after(30):
            await Agent(ours, lambda amount: None).receive(messages.Started)


def test_a_command_outlives_a_front_end_that_says_why_its_stream_ends(host, api):
    with Service(host.socket, "--e2b") as first:
        box = Box(Api(first, api.key))
        events = box.stream(START, shell("cat", tag="cat"))
        next(events)
        first.process.terminate()
        until(lambda: box("GET", "/health").status == 503, "the front end to begin stopping")
        first.process.terminate()  # which ends the wait for what runs
        assert "front end was stopping" in list(events)[-1]["error"]["message"]
        first.process.wait(30)
    box.api = api
    assert box("POST", "/process.Process/List", {}, JSON).message["processes"][0]["tag"] == "cat"


@pytest.mark.long
def test_a_stalled_stream_or_upload_is_dropped_and_its_command_goes_on(host, api):
    with Service(host.socket, "--e2b", "--request-timeout", 1) as impatient:
        box = Box(Api(impatient, api.key))
        with closing(box.begin("POST", START, shell("head -c 60000000 /dev/zero; touch done"), STREAM)):
            until(lambda: box.run("ls") == "done\n", "the command to go on")
        box("POST", "/files?path=file", b"a part", {"Content-Length": "1000"}).refused(408, "too slowly")
        until(lambda: box.run("ls -A") == "done\n", "the upload to be dropped")
