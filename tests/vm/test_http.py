import json
import shlex
from collections.abc import Iterator
from typing import Any

import pytest

from tests.vm.machine import CHECKOUT, Machine, printed, tool_result, until

pytestmark = pytest.mark.vm

UNIT = "jaild-http.service"
ADDRESS = "127.0.0.1:880"  # a port that needs a capability


@pytest.fixture(scope="module")
def http(vm: Machine) -> Iterator[Machine]:
    vm(f"{CHECKOUT}/scripts/jaild install --for alice --http {ADDRESS}")
    yield vm
    vm(f"systemctl disable --now {UNIT}")


@pytest.fixture(scope="module")
def token(http: Machine) -> str:
    return http("jaild token create --user carol")


def post(vm: Machine, token: str | None, command: str) -> tuple[int, str]:
    params = {"name": "run_shell_command", "arguments": {"command": command}}
    headers = ["Content-Type: application/json", "Accept: application/json, text/event-stream"]
    headers += ["MCP-Protocol-Version: 2025-11-25", *[f"Authorization: Bearer {token}"] * bool(token)]
    curl = ["curl", "-sS", "-w", "\n%{http_code}", *(f"-H{header}" for header in headers), f"http://{ADDRESS}/mcp"]
    curl += ["-d", json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})]
    body, _, status = vm(shlex.join(curl), "bob").rpartition("\n")
    return int(status), body


def sh(vm: Machine, token: str, command: str) -> dict[str, Any]:
    status, body = post(vm, token, command)
    assert status == 200, body
    messages = [json.loads(line.removeprefix("data:")) for line in body.splitlines() if line.startswith(("data:", "{"))]
    return tool_result(messages[-1])


def test_a_token_runs_code_as_its_user(http: Machine, token: str) -> None:
    assert printed(sh(http, token, "pwd")) == "/workspaces/carol\n"


@pytest.mark.parametrize("wrong", [None, "not-a-token"])
def test_nothing_runs_without_a_valid_token(http: Machine, wrong: str | None) -> None:
    assert post(http, wrong, "true")[0] == 401


def test_the_unit_has_an_account_of_its_own_that_can_do_nothing_alone(http: Machine) -> None:
    pid = http.show(UNIT, "MainPID")["MainPID"]
    assert http(f"ps -o user:32= -p {pid}") == "jaild-http"
    status = dict(line.split(":\t", 1) for line in http(f"cat /proc/{pid}/status").splitlines())
    assert (status["CapEff"], status["NoNewPrivs"], status["Seccomp"]) == ("0000000000000400", "1", "2")
    done = http.run("jaild run -l sh -c true", "jaild-http", check=False)
    assert done.returncode == 125 and "token" in done.stderr


def test_the_unit_carries_on_across_a_restart_of_the_supervisor(http: Machine, token: str) -> None:
    before = http.show(UNIT, "MainPID")
    printed(sh(http, token, "echo kept >note"))
    http("systemctl restart jaild.service")
    assert printed(sh(http, token, "cat note")) == "kept\n"
    assert http.show(UNIT, "MainPID") == before


def test_the_unit_is_enabled_and_comes_back_after_a_crash(http: Machine) -> None:
    assert http(f"systemctl is-enabled {UNIT}") == "enabled"
    http(f"systemctl kill --signal=KILL {UNIT}")
    until(lambda: http.succeeds(f"curl -fsS http://{ADDRESS}/healthz"), "/healthz")


PROVIDER = """
import time
from tests.frontend.http.oauth.issuer import Issuer
with Issuer() as issuer:
    print(issuer.url, issuer.token(sub="dave", aud="http://{address}/mcp"), flush=True)
    time.sleep(900)
"""


def test_the_unit_acts_for_oauth_users_only_while_it_has_an_issuer(http: Machine, token: str) -> None:
    def group() -> str:
        return http(f"ps -o group:32= -p {http.show(UNIT, 'MainPID')['MainPID']}")

    python = shlex.join(["/opt/jaild/current/bin/python", "-c", PROVIDER.format(address=ADDRESS)])
    http(
        f"systemd-run --unit=provider -p StandardOutput=truncate:/run/provider --working-directory={CHECKOUT} {python}"
    )
    try:
        until(lambda: http.succeeds("test -s /run/provider"), "the provider")
        issuer, access_token = http("cat /run/provider").split()
        http(f"{CHECKOUT}/scripts/jaild install --oauth-issuer {issuer}")
        assert group() == "jaild-oauth"
        assert printed(sh(http, access_token, "pwd")) == "/workspaces/dave\n"
        assert printed(sh(http, token, "pwd")) == "/workspaces/carol\n"
    finally:
        http("systemctl stop provider; rm /run/provider")
        http(f"{CHECKOUT}/scripts/jaild install --oauth-issuer ''")
    assert (group(), post(http, access_token, "true")[0]) == ("jaild-http", 401)
