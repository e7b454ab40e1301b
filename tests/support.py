"""A real supervisor and a real front end, as processes, for the tests and the benchmark."""

import contextlib
import hashlib
import json
import os
import select
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from jaild import locations
from jaild.client import Client
from jaild.supervisor.cgroups.cgroupfs_tree import own_cgroups

ROOT = Path(__file__).resolve().parent.parent
JAILD = locations.python_command("jaild.cli")


def until(condition, what="a condition", seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)
    return value


def new_user():
    return "u" + uuid.uuid4().hex[:10]


def unique_sleep():
    """A bounded command that can be told from every other process on the host."""
    return f"sleep 120.{uuid.uuid4().int % 10**9}"


def pids_of(command):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if path.read_bytes().split(b"\0")[:-1] == command.encode().split():
                found.append(int(path.parent.name))
    return found


def children_of(pid):
    found = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has ended
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                found += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split())
    return found


def descendants_of(pid):
    return [each for child in children_of(pid) for each in (child, *descendants_of(child))]


class Result(dict):
    """A tool's JSON result, with the MCP envelope as attributes."""

    def __init__(self, body):
        self.body = body
        self.is_error = bool(body.get("isError"))
        self.text = body["content"][0]["text"]
        self.code = (body.get("_meta") or {}).get("code")  # set for a refusal
        self.images = [block for block in body["content"] if block["type"] == "image"]
        if not self.code:
            self.update(json.loads(self.text))

    def __missing__(self, key):
        raise AssertionError(f"no {key} in {self.text[:600]}")

    def has(self, **fields):
        assert {key: self[key] for key in fields} == fields, self.text[:1500]
        return self

    def prints(self, text):
        return self.has(status="ok", stdout=text)

    def notes(self, words):
        assert words in " ".join(self["notes"]), self.text[:1500]
        return self

    def refused(self, words="", code=None):
        assert self.is_error and self.code and words in self.text, self.text[:1500]
        assert code in (None, self.code), (self.code, self.text)
        return self


class Mcp:
    """One `jaild mcp` on stdio, spoken to in raw JSON-RPC. Calls act for `user`, unless it is None."""

    def __init__(self, socket_path, *flags, env=None):
        self.user = new_user()
        self.notifications = []
        self._id, self._early, self._buffer = 0, {}, bytearray()
        command = [*JAILD, "mcp", "--socket", socket_path, *flags]
        environment = os.environ | (env or {})
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "tests", "version": "1"}}
        self.reply(self.request("initialize", hello))
        self.send({"method": "notifications/initialized"})

    def close(self):
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        self.process.terminate()
        self.process.wait()
        self.process.stdout.close()

    def send_bytes(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, message):
        self.send_bytes(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def request(self, method, params):
        self._id += 1
        self.send({"id": self._id, "method": method, "params": params})
        return self._id

    def reply(self, request_id):
        while request_id not in self._early:
            while (end := self._buffer.find(b"\n")) < 0:
                assert select.select([self.process.stdout], [], [], 150)[0], "the front end is silent"
                data = os.read(self.process.stdout.fileno(), 1 << 20)
                assert data, "the front end exited"
                self._buffer += data
            message = json.loads(self._buffer[:end])
            del self._buffer[: end + 1]
            if "method" in message:
                self.notifications.append(message)
            else:
                self._early[message["id"]] = message
        return self._early.pop(request_id)

    def tools(self):
        return {tool["name"]: tool for tool in self.reply(self.request("tools/list", {}))["result"]["tools"]}

    def begin(self, tool, /, **arguments):
        return self.request("tools/call", {"name": tool, "arguments": {"user_id": self.user, **arguments}})

    def finish(self, request_id):
        return Result(self.reply(request_id)["result"])

    def call(self, tool, /, **arguments):
        return self.finish(self.begin(tool, **arguments))

    def code(self, language, code, **arguments):
        return self.call("execute_code", language=language, code=code, **arguments)

    def python(self, code, **arguments):
        return self.code("python", code, **arguments)

    def sh(self, command, **arguments):
        return self.call("run_shell_command", command=command, **arguments)

    def write(self, filepath, content, **arguments):
        return self.call("write_file", filepath=filepath, content=content, **arguments)

    def read(self, filepath, **arguments):
        return self.call("read_file", filepath=filepath, **arguments)


class Host:
    """A supervisor with a throwaway socket and state directory. Leaving the block checks that nothing is left.

    `policy` and `config` are the text of policy.toml and jaild.toml. `command` replaces the way jaild is started.
    """

    def __init__(self, policy="", config="", command=JAILD, folder=None):
        self.dir = folder or Path(tempfile.mkdtemp(prefix="jaild-test-"))
        self.dir.mkdir(exist_ok=True)
        self.dir.chmod(0o755)
        self.socket, self.state, self.log = str(self.dir / "jaild.sock"), self.dir / "state", self.dir / "log"
        self.policy, self.config = self.dir / "policy.toml", self.dir / "jaild.toml"
        self.policy.write_text(policy)
        self.config.write_text('policy = "policy.toml"\n' + config)
        self.command, self.process, self._front_ends = command, None, []

    def start(self):
        paths = ["--socket", self.socket, "--state-dir", self.state, "--config", self.config]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.command, "serve", *paths], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        until(self._accepting, "the supervisor's socket", 90)

    def _accepting(self):
        assert self.process.poll() is None, "jaild serve exited: " + self.log.read_text()[-2000:]
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.socket) == 0

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def mcp(self, *flags, execution=True, env=None):
        front_end = Mcp(self.socket, *flags, *["--allow-execution"] * execution, env=env)
        self._front_ends.append(front_end)
        return front_end

    def client(self, **options):
        return Client(self.socket, **options)

    def cli(self, *arguments, **options):
        options = (
            {"text": True, "timeout": 120} | ({} if "input" in options else {"stdin": subprocess.DEVNULL}) | options
        )
        env = os.environ | {"JAILD_SOCKET": self.socket, "XDG_STATE_HOME": str(self.dir / "cli")}
        return subprocess.run([*JAILD, *map(str, arguments)], env=env, capture_output=True, **options)

    def launcher(self):
        return next(
            pid
            for pid in children_of(self.process.pid)
            if b"launcher.process" in Path(f"/proc/{pid}/cmdline").read_bytes()
        )

    def loop_devices(self):
        found = []
        for path in Path("/sys/block").glob("loop*/loop/backing_file"):
            with contextlib.suppress(OSError):
                if f"{self.dir.name}/" in path.read_text():
                    found.append(path.parent.parent.name)
        return found

    def cgroups(self):
        """This supervisor's own cgroups, and those below them."""

        name = "jaild-" + hashlib.sha256(os.fsencode(self.state.resolve())).hexdigest()[:12]
        own = own_cgroups(Path("/proc/self/cgroup").read_text(), Path("/proc/self/mountinfo").read_text())
        return [path for parent in set(own.values()) for path, _, _ in os.walk(f"{parent}/{name}")]

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            shutil.rmtree(self.dir)
            raise
        return self

    def __exit__(self, kind, *_):
        try:
            for front_end in self._front_ends:
                front_end.close()
            was_running = self.process.poll() is None
            processes = descendants_of(self.process.pid)
            self.stop()
            if kind is None:
                log = self.log.read_text()
                assert "Traceback" not in log and (self.process.returncode == 0 or not was_running), log[-4000:]
                until(lambda: not any(map(is_running, processes)), "its processes to end")
                until(lambda: not self.loop_devices(), "its loop devices to go")
                assert not self.cgroups()
                assert self.dir.name not in Path("/proc/self/mountinfo").read_text()
        finally:
            shutil.rmtree(self.dir, ignore_errors=True)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
