"""E2B's API on the installed unit. The VM has no SDK, so these speak the protocol with curl."""

import base64
import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

import pytest

from tests.vm.machine import CHECKOUT, Machine, until

pytestmark = pytest.mark.vm

UNIT, ADDRESS, DOMAIN = "jaild-http.service", "127.0.0.1:8081", "previews.localhost"
INSTALL = f"{CHECKOUT}/scripts/jaild install"


def curl(vm: Machine, path: str, *flags: str, feed: str = "true") -> tuple[int, str]:
    command = shlex.join(["curl", "-sS", "-w", "\n%{http_code}", *flags, f"http://{ADDRESS}{path}"])
    # A frame's length is binary.
    body, _, status = vm(f"{feed} | {command} | tr -cd '\\n -~'", "bob").rpartition("\n")
    return int(status), body


class Sandbox:
    def __init__(self, vm: Machine, key: str) -> None:
        self.vm, self._key = vm, f"-HX-API-Key: {key}"
        status, body = curl(vm, "/v2/sandboxes", self._key, "-d", '{"timeout": 1800}')
        assert status == 201, body
        made: dict[str, Any] = json.loads(body)
        self.name, self._token = made["sandboxID"], made["envdAccessToken"]

    def control(self, method: str, action: str = "") -> int:
        return curl(self.vm, f"/sandboxes/{self.name}{action}", self._key, "-X", method)[0]

    def run(self, command: str) -> str:
        message = json.dumps({"process": {"cmd": "/bin/bash", "args": ["-c", command]}}).encode()
        frame = base64.b64encode(len(message).to_bytes(5) + message).decode()
        headers = [f"E2b-Sandbox-Id: {self.name}", "E2b-Sandbox-Port: 49983", f"X-Access-Token: {self._token}"]
        flags = [f"-H{header}" for header in (*headers, "Content-Type: application/connect+json")]
        feed = f"echo {frame} | base64 -d"
        status, body = curl(self.vm, "/process.Process/Start", *flags, "--data-binary", "@-", feed=feed)
        assert status == 200 and '"end"' in body, body
        return b"".join(map(base64.b64decode, re.findall(r'"stdout": ?"([^"]*)"', body))).decode()

    def preview(self, path: str) -> tuple[int, str]:
        return curl(self.vm, path, f"-HHost: 8000-{self.name}.{DOMAIN}")


@pytest.fixture(scope="module")
def key(vm: Machine) -> Iterator[str]:
    vm(f"{INSTALL} --for alice --http {ADDRESS} --e2b --preview-domain {DOMAIN}")
    yield vm("jaild token create --e2b --user erin")
    try:
        vm(f"{INSTALL} --no-e2b")
        assert curl(vm, "/v2/sandboxes")[0] == 404
    finally:
        vm(f"systemctl disable --now {UNIT}")


@pytest.fixture
def sandbox(vm: Machine, key: str) -> Iterator[Sandbox]:
    """It serves its home on port 8000."""
    made = Sandbox(vm, key)
    made.run("echo kept >file; python3 -m http.server 8000 >/dev/null 2>&1 &")
    until(lambda: made.preview("/file") == (200, "kept\n"), "the sandbox's server")
    yield made
    made.control("DELETE")


def restart(vm: Machine, unit: str) -> None:
    vm(f"systemctl restart {unit}")
    until(lambda: vm.succeeds(f"curl -fsS http://{ADDRESS}/healthz"), "/healthz")


def test_a_sandbox_lives_in_a_scope_that_goes_when_it_is_killed(vm: Machine, sandbox: Sandbox) -> None:
    assert sandbox.run("pwd") == "/home/user\n"
    scope = vm("ps -o unit:200= -p $(pgrep -f 'http[.]server 8000' | head -1)").strip()
    assert scope in vm.scopes()
    assert sandbox.control("DELETE") == 204
    until(lambda: scope not in vm.scopes(), "its scope to go")
    assert (sandbox.control("GET"), sandbox.preview("/")[0]) == (404, 502)


def test_a_wrong_key_is_refused(vm: Machine, key: str) -> None:
    assert curl(vm, "/v2/sandboxes", f"-HX-API-Key: e2b_{'0' * 76}")[0] == 401


def test_a_pause_freezes_its_processes_and_keeps_them(vm: Machine, sandbox: Sandbox) -> None:
    events = vm("echo /sys/fs/cgroup$(cut -d: -f3 /proc/$(pgrep -f 'http[.]server 8000' | head -1)/cgroup)")
    assert sandbox.control("POST", "/pause") == 204
    until(lambda: "frozen 1" in vm(f"cat {events}/cgroup.events"), "it to freeze")
    assert sandbox.preview("/file")[0] == 502
    assert sandbox.control("POST", "/connect") == 200
    assert sandbox.preview("/file") == (200, "kept\n")


def test_processes_outlive_the_front_end_and_files_the_supervisor(vm: Machine, sandbox: Sandbox) -> None:
    restart(vm, UNIT)
    assert sandbox.preview("/file") == (200, "kept\n")
    restart(vm, "jaild.service")
    assert sandbox.run("cat file") == "kept\n" and sandbox.preview("/file")[0] == 502


def test_an_upgrade_keeps_the_choices(vm: Machine, sandbox: Sandbox) -> None:
    vm(INSTALL)
    assert sandbox.run("cat file") == "kept\n" and "Nothing listens" in sandbox.preview("/")[1]
