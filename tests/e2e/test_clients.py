"""Real MCP clients, on stdio, write a CSV, analyse it with pandas and read the result back."""

import json
import subprocess

import pytest
from mcp import Client, StdioServerParameters

from tests.frontend.node_tools import inspector_command
from tests.support import JAILD

STEPS = [
    ("write_file", {"filepath": "sales.csv", "content": "region,units\nnorth,40\nsouth,5\nnorth,2\n"}),
    (
        "execute_code",
        {
            "language": "python",
            "code": "import pandas\npandas.read_csv('sales.csv').groupby('region').sum().to_csv('totals.csv')",
        },
    ),
    ("read_file", {"filepath": "totals.csv"}),
]
TOTALS = "region,units\nnorth,42\nsouth,5\n"


def front_end(host, user):
    return [*JAILD, "mcp", "--socket", host.socket, "--allow-execution", "--user", user]


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
async def test_the_official_python_client(host, user, mode, version):
    command, *arguments = front_end(host, user)
    progress = []

    async def on_progress(done, total, message):
        progress.append(done)

    async with Client(StdioServerParameters(command=command, args=arguments), mode=mode) as client:
        assert client.protocol_version == version
        assert len((await client.list_tools()).tools) == 18
        for name, step in STEPS:
            result = await client.call_tool(name, step)
            assert not result.is_error, result
        assert result.structured_content["content"] == TOTALS
        refusal = await client.call_tool("read_file", {"filepath": "../x"})
        assert refusal.is_error and refusal.meta["code"] == "outside_workspace"
        await client.call_tool("run_shell_command", {"command": "sleep 1.3"}, progress_callback=on_progress)
    assert progress


def test_the_inspector(host, user, tmp_path):
    command, *arguments = front_end(host, user)
    (config := tmp_path / "mcp.json").write_text(
        json.dumps({"mcpServers": {"jaild": {"command": command, "args": arguments}}})
    )
    for name, step in STEPS:
        call = ["--method", "tools/call", "--tool-name", name, "--tool-arg", *(f"{k}={v}" for k, v in step.items())]
        done = subprocess.run(
            [*inspector_command(), "--cli", "--config", config, "--server", "jaild", *call],
            env={"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["structuredContent"]["content"] == TOTALS
