import json
import subprocess
from pathlib import Path

import jsonschema
import pytest

from tests.support import JAILD, Mcp, pids_of, unique_sleep, until


def test_schemas_are_flat_and_every_tool_is_annotated(mcp):
    tools = mcp.tools()
    assert not [word for word in ("anyOf", "oneOf", "allOf", "$ref") if word in json.dumps(tools)]
    assert all("user_id" in tool["inputSchema"]["properties"] and tool["description"] for tool in tools.values())
    assert tools["read_file"]["annotations"]["readOnlyHint"] and tools["write_file"]["annotations"]["destructiveHint"]
    assert {name for name, tool in tools.items() if "outputSchema" not in tool} == {"execute_code", "read_file"}


def test_structured_results_equal_their_text_and_match_their_schemas(mcp):
    tools = mcp.tools()
    for name, arguments in [
        ("run_shell_command", {"command": "kill $$"}),
        ("eval_code", {"language": "sh", "code": "kill $$"}),
        ("write_file", {"filepath": "f", "content": "a"}),
        ("edit_file", {"filepath": "f", "old_text": "a", "new_text": "b"}),
        *((name, {}) for name in ("list_files", "get_session_info", "list_languages", "stop_session", "stop_session")),
    ]:
        result, schema = mcp.call(name, **arguments), tools[name]["outputSchema"]
        assert result.body["structuredContent"] == result and result.keys() <= schema["properties"].keys()
        jsonschema.validate(result, schema)


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("execute_code", {"language": "pyhton", "code": "1"}, "'python'"),
        ("execute_code", {"language": "python"}, "needs the argument code"),
        ("execute_code", {"language": "python", "code": 1}, "code must be a string"),
        ("execute_code", {"language": "python", "code": "'\ud800'"}, "surrogate"),
        ("execute_code", {"language": "python", "code": "#" * 5_000_000}, "4 MiB"),
        ("run_shell_command", {"command": "true", "timeout": 1}, "'timeout_seconds'"),
        ("run_shell_command", {"command": "true", "timeout_seconds": 0}, "timeout_seconds"),
        ("run_shell_command", {"command": "true", "timeout_seconds": "nan"}, "timeout_seconds"),
        ("run_shell_command", {"command": "true", "timeout_seconds": True}, "timeout_seconds"),
        ("read_file", {"filepath": "\ud800"}, "Unicode"),
        ("read_file", {"filepath": "f", "offset": -1}, "offset"),
        ("read_file", {"filepath": "f", "offset": 10**400}, "offset"),
        ("read_file", {"filepath": "f", "encoding": "hex"}, "base64"),
        ("read_file", {"filepath": "f" * 5000}, "path"),
        *(("list_files", {"user_id": bad}, "user_id") for bad in ("", "..", "a/b", "a\n", "é" * 65, "\ud800", 5)),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_argument_is_refused_in_plain_words(mcp, tool, arguments, words):
    assert mcp.call(tool, **arguments).refused(words).code != "sandbox_error"


@pytest.mark.parametrize("meta", [{}, {"progressToken": "p"}])
def test_an_unknown_tool_is_an_error_of_the_protocol(mcp, meta):
    error = mcp.reply(mcp.request("tools/call", {"name": "read_fiel", "_meta": meta}))["error"]
    assert error["code"] == -32602 and "'read_file'" in error["message"]


def listed_tools(*flags):
    return json.loads(subprocess.check_output([*JAILD, "mcp", "--list-tools", "--json", *flags]))["tools"]


def test_the_tool_list_is_short_and_no_client_cuts_a_description():
    tools, [folded] = listed_tools(), listed_tools("--single-tool")
    assert len(json.dumps({"tools": tools})) < 22_000
    arguments = folded["inputSchema"]["properties"]
    assert all(len(each["description"]) <= 2048 for each in (*tools, folded, *arguments.values()))
    said = " ".join(each["description"] for each in arguments.values())
    for tool in tools:
        assert f"{tool['name']}(" in folded["description"] and tool["description"] in said
        for name, argument in tool["inputSchema"]["properties"].items():
            assert argument["description"] in arguments[name]["description"]


def test_the_shell_and_execute_code_share_a_context_in_the_order_sent(mcp):
    mcp.sh("mkdir d; cd d; A=1", context="s").has(context="s", contextFresh=True)
    sent = [
        mcp.begin("execute_code", language="bash", code="sleep .2; A+=2", context="s"),
        mcp.begin("run_shell_command", command="A+=3", context="s"),
        mcp.begin("execute_code", language="bash", code="echo ${PWD##*/} $A", context="s"),
    ]
    [*map(mcp.finish, sent)][-1].prints("d 123\n").has(contextFresh=False)


def test_code_runs_in_its_working_directory(mcp):
    mcp.write("a/b/name", "here")
    mcp.python("print(open('name').read())", working_directory="a/b").prints("here\n")
    mcp.sh("cat name", working_directory="a/b", context="s").prints("here")
    mcp.python("1", working_directory="missing").refused("missing")


def test_numbers_as_strings_and_nulls_are_understood(mcp):
    mcp.sh("echo 1", timeout_seconds="10", working_directory=None).prints("1\n")
    mcp.call("eval_code", language="sh", code="sleep 20", timeout_ms=200).has(status="timeout")


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (b"{oops", -32700),
        (b"\xff", -32700),
        (b"[" * 100_000, -32700),
        (b"[]", -32600),
        (b'{"id": [], "method": "a"}', -32600),
    ],
    ids=range(5),
)
def test_a_malformed_message_is_answered_and_the_service_goes_on(mcp, line, code):
    mcp.send_bytes(line + b"\r\n\n")
    assert mcp.reply(None)["error"]["code"] == code
    mcp.sh("echo 1").prints("1\n")


def test_an_oversized_message_is_refused_under_its_own_id(mcp):
    request = mcp.begin("write_file", filepath="f", content="x" * (17 << 20))
    assert "16 MiB" in mcp.reply(request)["error"]["message"]
    mcp.send({"method": "tools/call", "params": {"arguments": {"id": "x" * (17 << 20)}}, "id": "last"})
    assert "16 MiB" in mcp.reply("last")["error"]["message"]
    mcp.call("list_files").has(files=[])


def test_cancelling_ends_the_jail(mcp):
    command = unique_sleep()
    request = mcp.begin("run_shell_command", command=command)
    until(lambda: pids_of(command))
    mcp.send({"method": "notifications/cancelled", "params": {"requestId": request}})
    until(lambda: not pids_of(command), seconds=10)


def test_a_long_call_sends_progress(mcp):
    call = {"name": "eval_code", "arguments": {"language": "sh", "code": "sleep 1.5"}, "_meta": {"progressToken": "p"}}
    mcp.finish(mcp.request("tools/call", call)).has(status="ok")
    assert mcp.notifications.pop()["params"]["progressToken"] == "p"


def test_the_front_end_gives_up_root_and_its_calls_end_with_it(host):
    mcp, command = host.mcp(), unique_sleep()
    status = dict(line.split(":", 1) for line in Path(f"/proc/{mcp.process.pid}/status").read_text().splitlines())
    assert "0" not in (status["Uid"] + status["Gid"] + status["Groups"]).split() and not int(status["CapPrm"], 16)
    mcp.begin("run_shell_command", command=command)
    until(lambda: pids_of(command))
    mcp.process.stdin.close()
    assert mcp.process.wait(20) == 0
    until(lambda: not pids_of(command), seconds=10)


def test_running_code_needs_consent_but_files_do_not(host):
    mcp = host.mcp(execution=False)
    for result in (mcp.python("1"), mcp.sh("true"), mcp.call("eval_code", language="sh", code="true")):
        result.refused("--allow-execution", "not_allowed")
    mcp.write("f", "x").has(bytes=1)


def test_flags_and_their_variables_narrow_what_is_offered(host, user):
    env = {"EVAL_MCP_ALLOW_EXECUTION": "1", "EVAL_MCP_LANGUAGES": "py, SH", "JAILD_USER": user, "MCP_TIMEOUT": "30000"}
    flags = ["--tools", "execute_code,run_shell_command,list_languages", "--max-timeout", "5", "--max-output", "100"]
    mcp = host.mcp(*flags, execution=False, env=env)
    tools = mcp.tools()
    assert len(tools) == 3 and "user_id" not in json.dumps(tools)
    mcp.python("1").refused("pinned")
    mcp.user = None
    mcp.code("sh", "pwd", timeout_seconds=9).prints(f"/workspaces/{user}\n").notes("maximum of 5 s")
    mcp.python("print('x' * 200)").has(stdoutTruncated=True)
    mcp.sh("true").refused("bash")
    assert "no tool" in mcp.reply(mcp.begin("read_file", filepath="f"))["error"]["message"]
    assert {each["name"] for each in mcp.call("list_languages")["languages"]} == {"python", "sh"}


def test_single_tool_folds_them_all_into_one(host):
    mcp = host.mcp("--single-tool", "--timeout", "0.5")
    ((name, tool),) = mcp.tools().items()
    assert "eval_code" in tool["inputSchema"]["properties"]["tool"]["enum"]
    mcp.call(name, tool="run_shell_command", command="sleep 20").has(status="timeout")
    mcp.call(name, command="true").refused("tool")
    mcp.call(name, tool="read_fiel").refused("'read_file'", "not_found")


def test_no_wait_for_a_job_outlasts_the_longest_time_out(host):
    mcp = host.mcp("--max-timeout", "0.2")
    job = mcp.call("start_job", command="sleep 60", wait_for="never").notes("in 0.2 s")
    mcp.call("read_job", job_id=job["jobId"], wait_seconds=40).notes("maximum of 0.2")
    mcp.call("stop_session")


def test_with_no_daemon_it_lists_its_tools_and_names_the_cure():
    mcp = Mcp("/nonexistent/jaild.sock", "--allow-execution")
    try:
        assert "execute_code" in mcp.tools()
        mcp.sh("true").refused("jaild serve", "unavailable")
    finally:
        mcp.close()
    listed = json.loads(subprocess.check_output([*JAILD, "mcp", "--list-tools", "--json"]))
    assert len(listed["languages"]) >= 34 and len(listed["tools"]) >= 14


def test_a_figure_is_returned_or_its_loss_is_named(host, mcp):
    code = "import matplotlib.pyplot as p; p.plot([1, 2]); p.show()"
    for result in (mcp.sh(f"python3 -c '{code}'"), mcp.call("eval_code", language="python", code=code)):
        assert len(result.images) == len(result["images"]) == 1 and result.body["structuredContent"] == result
    assert "A figure was not shown" in host.cli("run", "--user", mcp.user, "-l", "python", "-c", code).stderr
