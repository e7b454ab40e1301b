"""Clients that others wrote."""

import asyncio
import json
import os
import re
import subprocess

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.frontend.http.service import LEGACY, MODERN, bearer
from tests.frontend.node_tools import conformance_command, inspector_command


@pytest.mark.parametrize(
    ("scenario", "era"),
    [
        ("tools-list", LEGACY),
        pytest.param("tools-list", MODERN, marks=pytest.mark.long),
        ("server-sse-multiple-streams", LEGACY),
        pytest.param("server-sse-multiple-streams", MODERN, marks=pytest.mark.long),
        ("dns-rebinding-protection", LEGACY),
        pytest.param("dns-rebinding-protection", MODERN, marks=pytest.mark.long),
        ("http-header-validation", MODERN),
        ("server-session-lifecycle", LEGACY),
    ],
)
def test_the_conformance_scenario_passes(open_service, tmp_path, scenario, era):
    arguments = ["server", "--url", open_service.url, "--scenario", scenario, "--spec-version", era]
    done = subprocess.run([*conformance_command(), *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"Passed: ([1-9]\d*)/\1, 0 failed, 0 warnings", done.stdout), done.stdout


@pytest.mark.parametrize(("mode", "era"), [("legacy", LEGACY), ("auto", MODERN)])
def test_the_official_python_client_runs_code_over_tls_and_hears_progress(proxied, token, mode, era):
    ticks = []

    async def on_progress(progress, total, message):
        ticks.append(progress)

    async def main():
        async with (
            httpx2.AsyncClient(headers=bearer(token), verify=proxied.tls, trust_env=False, timeout=60) as http,
            Client(streamable_http_client(proxied.url, http_client=http), mode=mode) as client,
        ):
            assert client.protocol_version == era
            assert {"execute_code", "file_link"} <= {tool.name for tool in (await client.list_tools()).tools}
            code = {"language": "python", "code": "import time; time.sleep(1.2); print(6 * 7)"}
            result = await client.call_tool("execute_code", code, progress_callback=on_progress)
            return result, await client.call_tool("read_file", {"filepath": "missing"})

    result, refusal = asyncio.run(main())
    assert result.structured_content["stdout"] == "42\n" and ticks
    assert refusal.is_error and refusal.meta["code"] == "not_found"


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_the_inspector_runs_code(service, token, tmp_path, era):
    arguments = ["--cli", service.url, "--header", f"Authorization: Bearer {token}", "--protocol-era", era]
    arguments += ["--method", "tools/call", "--tool-name", "run_shell_command", "--tool-arg", "command=echo $((6*7))"]
    done = subprocess.run(
        [*inspector_command(), *arguments],
        env=os.environ | {"HOME": str(tmp_path)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["structuredContent"]["stdout"] == "42\n"
