"""Drives the test VM from the host, over SSH."""

import json
import queue
import shlex
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

CHECKOUT = "/srv/jaild"
PATIENCE = 300  # seconds; an emulated machine on a busy host is very slow


def until(condition: Callable[[], Any], what: str, seconds: float = PATIENCE) -> Any:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.5)
    return value


class Machine:
    def __init__(self, config: str, scratch: Path) -> None:
        self.config = config
        self.ssh = ["ssh", "-F", config, "-o", f"ControlPath={scratch}/ssh", "-o", "ConnectTimeout=30"]
        self.ssh += ["-o", "ServerAliveInterval=10", "-o", "ServerAliveCountMax=6"]
        self._sudo: list[str] = []

    def connect(self) -> bool:
        """Open the one connection that every command shares: a handshake takes seconds under emulation."""
        self.disconnect()
        quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        if subprocess.run([*self.ssh, "-MNf", "default"], **quiet).returncode:
            return False
        self._sudo = []
        self._sudo = [] if self.run("id -u", check=False).stdout == "0\n" else ["sudo"]  # Vagrant's account needs it
        return True

    def disconnect(self) -> None:
        subprocess.run([*self.ssh, "-O", "exit", "default"], capture_output=True)

    def command(self, script: str, account: str = "root") -> list[str]:
        argv = ["sh", "-ec", f"cd /; {script}"]
        if account != "root":
            argv = ["setpriv", f"--reuid={account}", f"--regid={account}", "--init-groups", "--reset-env", *argv]
        return [*self.ssh, "default", shlex.join([*self._sudo, *argv])]

    def run(
        self, script: str, account: str = "root", *, check: bool = True, input: str = ""
    ) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(self.command(script, account), input=input, capture_output=True, text=True)
        assert not (check and done.returncode), f"{script}: status {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def __call__(self, script: str, account: str = "root") -> str:
        return self.run(script, account).stdout.strip()

    def succeeds(self, script: str) -> bool:
        return self.run(script, check=False).returncode == 0

    def write(self, path: str, text: str) -> None:
        self.run(f"mkdir -p {Path(path).parent}; cat >{path}", input=text)

    def show(self, unit: str, *names: str) -> dict[str, str]:
        lines = self(f"systemctl show --property={','.join(names)} {unit}").splitlines()
        return dict(line.split("=", 1) for line in lines)

    def scopes(self) -> set[str]:
        lines = self("systemctl list-units --all --plain --no-legend 'jaild-*.scope'").splitlines()
        return {line.split()[0] for line in lines}

    def copy_checkout(self, source: Path) -> None:
        options = ["-rlpt", "--delete", "--exclude=.git", "--filter=:-p .gitignore", "-e", shlex.join(self.ssh)]
        remote = shlex.join([*self._sudo, "rsync"])
        subprocess.run(["rsync", *options, f"--rsync-path={remote}", f"{source}/", f"default:{CHECKOUT}/"], check=True)

    def reboot(self, how: str) -> None:
        boot = "cat /proc/sys/kernel/random/boot_id"
        before = self(boot)
        self(f"systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1ms sh -c {shlex.quote(how)}")
        until(lambda: self.connect() and self.run(boot, check=False).stdout.strip() not in (before, ""), "the reboot")
        until(self.connect, "the VM")  # the last connection may have been made just before the machine went down
        self.run("systemctl is-system-running --wait", check=False)


class FrontEnd:
    """An MCP client of one `jaild mcp` process."""

    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._messages: queue.Queue[str] = queue.Queue()
        self._replies: dict[int, dict[str, Any]] = {}
        self._requests = 0
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "vm", "version": "1"}}
        self._reply(self._request("initialize", hello))
        self._send({"method": "notifications/initialized"})

    def _read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self._messages.put(line)
        self._messages.put("")

    def _send(self, message: dict[str, Any]) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def _request(self, method: str, params: dict[str, Any]) -> int:
        self._requests += 1
        self._send({"id": self._requests, "method": method, "params": params})
        return self._requests

    def _reply(self, request: int) -> dict[str, Any]:
        while request not in self._replies:
            line = self._messages.get(timeout=PATIENCE)
            assert line, "the front end exited"
            message = json.loads(line)
            self._replies[message.get("id")] = message
        return self._replies.pop(request)

    def begin(self, tool: str, **arguments: Any) -> int:
        return self._request("tools/call", {"name": tool, "arguments": arguments})

    def finish(self, request: int) -> dict[str, Any]:
        return tool_result(self._reply(request))

    def call(self, tool: str, **arguments: Any) -> dict[str, Any]:
        return self.finish(self.begin(tool, **arguments))

    def sh(self, command: str, **arguments: Any) -> dict[str, Any]:
        return self.call("run_shell_command", command=command, **arguments)

    def python(self, code: str, **arguments: Any) -> dict[str, Any]:
        return self.call("execute_code", language="python", code=code, **arguments)

    def close(self) -> None:
        self.process.terminate()
        self._reader.join()
        with self.process:
            pass


def tool_result(reply: dict[str, Any]) -> dict[str, Any]:
    """The tool's JSON, or {"refusal": its sentence}."""
    text = reply["result"]["content"][0]["text"]
    return dict(json.loads(text)) if text.startswith("{") else {"refusal": text}


def printed(result: dict[str, Any]) -> str:
    assert result.get("status") == "ok", result
    return str(result["stdout"])


class Sleeper:
    """A call that runs until it is woken, and the scope that holds it."""

    def __init__(self, vm: Machine, front_end: FrontEnd, then: str = "true", **arguments: Any) -> None:
        self._vm, self._front_end = vm, front_end
        self._sleep = f"sleep 280.{time.time_ns() % 10**9}"
        command = f"{self._sleep}; {then}"
        self._request = front_end.begin("run_shell_command", command=command, timeout_seconds=290, **arguments)
        self.pid = until(self.find, "the call to start")
        self.cgroup = vm(f"cut -d: -f3 /proc/{self.pid}/cgroup")
        self.scope = Path(self.cgroup).name

    def find(self) -> str:
        return self._vm.run(f"pgrep -xf '{self._sleep}'", check=False).stdout.strip()

    def result(self) -> dict[str, Any]:
        return self._front_end.finish(self._request)

    def wake(self) -> dict[str, Any]:
        self._vm(f"kill {self.pid}")
        return self.result()
