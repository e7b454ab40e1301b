import jsonschema
import pytest

from tests.support import pids_of, unique_sleep, until

NO_WORKSPACE = {"eval_code", "list_languages", "delete_snapshot", "delete_workspace"}


@pytest.fixture
def forked(mcp):
    """The file `name` says which workspace it is in."""
    mcp.write("name", "main")
    mcp.call("create_snapshot", name="base").has(name="base")
    mcp.call("restore_snapshot", name="base", into="fork").has(workspace="fork")
    mcp.call("edit_file", filepath="name", old_text="main", new_text="fork", workspace="fork")
    return mcp


def names(mcp, key):
    return [each["name"] for each in mcp.call("get_session_info")[key]]


def test_every_tool_that_acts_on_a_workspace_refuses_an_unknown_one_with_the_list(forked):
    for name, tool in forked.tools().items():
        schema = tool["inputSchema"]
        assert ("workspace" in schema["properties"]) == (name not in NO_WORKSPACE)
        if name not in NO_WORKSPACE:
            arguments = {key: "base" if key == "name" else "sh" for key in schema.get("required", ())}
            refusal = forked.call(name, workspace="frok", **arguments).refused("fork", "not_found")
            assert "main" in refusal.text


def test_calls_contexts_jobs_and_saved_output_are_the_named_workspaces_own(forked):
    mcp = forked
    for workspace, name in [(None, "main"), ("", "main"), ("fork", "fork")]:
        mcp.sh("cat name", workspace=workspace).prints(name)
        mcp.read("name", workspace=workspace).has(content=name)
    mcp.sh("A=1", context="s")
    mcp.sh("echo $A", context="s", workspace="fork").prints("\n").has(contextFresh=True)
    saved = mcp.sh("seq 30000", workspace="fork")["stdoutFile"]
    mcp.read(saved, lines=1, workspace="fork").has(content="1\n")
    job = mcp.call("start_job", command="cat name; cat", workspace="fork", wait_for="fork").has(matched=True)["jobId"]
    mcp.call("write_job", job_id=job, input="more\n", wait_for="more").has(matched=True)
    assert [each["jobId"] for each in mcp.call("get_session_info", workspace="fork")["jobs"]] == [job]
    mcp.call("stop_session", workspace="fork").has(stopped=True)
    mcp.sh("echo $A", context="s").prints("1\n")


def test_cells_keep_their_order_within_a_workspace_and_wait_for_no_other(forked):
    mcp, sleep = forked, unique_sleep()
    blocked = mcp.begin("run_shell_command", command=sleep, context="s", workspace="main")
    behind = mcp.begin("run_shell_command", command="true", context="s")
    cells = ["sleep .1; A=1", "A+=2", "A+=3", "echo $A"]
    sent = [mcp.begin("run_shell_command", command=cell, context="s", workspace="fork") for cell in cells]
    [*map(mcp.finish, sent)][-1].prints("123\n")
    until(lambda: pids_of(sleep))
    mcp.call("restore_snapshot", name="base").has(workspace="main")
    mcp.finish(blocked).has(status="cancelled")
    mcp.finish(behind).refused("stopped")


def test_a_rollback_can_be_undone_and_results_match_their_schemas(forked):
    mcp, tools = forked, forked.tools()

    def checked(tool, **arguments):
        result = mcp.call(tool, **arguments)
        assert result.keys() == tools[tool]["outputSchema"]["properties"].keys(), result.text
        jsonschema.validate(result, tools[tool]["outputSchema"])
        return result

    mcp.call("restore_snapshot", name="base", into="").refused("name", "invalid_argument")
    checked("restore_snapshot", name="base", workspace="fork").has(workspace="fork")
    mcp.read("name", workspace="fork").has(content="main")
    checked("restore_snapshot", name="before-restore", workspace="fork")
    mcp.read("name", workspace="fork").has(content="fork")
    unnamed = checked("create_snapshot", workspace="fork")["name"]
    assert (names(mcp, "snapshots"), names(mcp, "workspaces")) == (
        ["base", "before-restore", unnamed],
        ["main", "fork"],
    )
    checked("delete_snapshot", name="base").has(deleted=True)
    checked("delete_workspace", name="fork").has(deleted=True)
    mcp.call("delete_workspace", name="main").refused("main")
    assert (names(mcp, "snapshots"), names(mcp, "workspaces")) == (["before-restore", unnamed], ["main"])


@pytest.mark.long
def test_the_single_tool_takes_a_workspace(host, forked):
    single = host.mcp("--single-tool", "--user", forked.user)
    single.user = None
    single.call("jaild", tool="run_shell_command", command="cat name", workspace="fork").prints("fork")
