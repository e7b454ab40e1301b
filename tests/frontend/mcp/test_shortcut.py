"""A plain call on stdio skips the MCP library. One with a field that jaild does not know is left to it."""

import json
import subprocess

import pytest

from tests.support import JAILD, pids_of, unique_sleep, until

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
EITHER_WAY = pytest.mark.parametrize("more", [{}, {"unknown": 1}], ids=["shortcut", "library"])


def test_the_shortcut_answers_as_the_library_does(mcp):
    mcp.write("text", "é\u2028\n")
    mcp.write("pixel.png", PIXEL, encoding="base64")
    reads = [{"name": "read_file", "arguments": {"user_id": mcp.user, "filepath": p}} for p in ("text", "pixel.png")]
    for parameters in [
        *reads,
        reads[0] | {"_meta": {"progressToken": "\ud800", "client/own": 1}},
        reads[0] | {"_meta": {"progressToken": 1.5}},
        reads[0] | {"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}},
        {"name": "read_file"},
        {"name": "read_file", "arguments": {"\ud800": "\ud800"}},
        {"name": "read_file", "arguments": []},
        {"name": "\ud800"},
        {"name": "no_such_tool", "arguments": None},
        {"name": 5},
    ]:
        short, long = (mcp.reply(mcp.request("tools/call", parameters | more)) for more in ({}, {"unknown": 1}))
        assert short | {"id": 0} == long | {"id": 0}


@EITHER_WAY
def test_a_cancelled_call_is_killed_and_never_answered(mcp, more):
    sleep = unique_sleep()
    call = {"name": "run_shell_command", "arguments": {"user_id": mcp.user, "command": sleep}}
    sent = mcp.request("tools/call", call | more)
    until(lambda: pids_of(sleep))
    mcp.send({"method": "notifications/cancelled", "params": {"requestId": str(sent)}})
    until(lambda: not pids_of(sleep))
    mcp.sh("echo next").prints("next\n")
    assert sent not in mcp._early


def test_calls_sent_with_the_handshake_keep_their_order_and_the_end_of_input_answers_the_last(host, user):
    hello = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "tests", "version": "1"}}
    cells = [*(f"A+={digit}" for digit in range(10)), "echo $A", "sleep 20"]
    calls = [{"name": "run_shell_command", "arguments": {"command": cell, "context": "s"}} for cell in cells]
    messages = [("initialize", hello), *(("tools/call", call) for call in calls)]
    command = [*JAILD, "mcp", "--socket", host.socket, "--allow-execution", "--user", user]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for number, (method, parameters) in enumerate(messages):
            print(
                json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": parameters}), file=process.stdin
            )
        process.stdin.flush()
        *_, echoed = (json.loads(process.stdout.readline()) for _ in cells)
        assert echoed["result"]["structuredContent"]["stdout"] == "0123456789\n"
        process.stdin.close()
        assert json.loads(process.stdout.read())["error"]["message"] == "Connection closed"
