"""`jaild mcp --project`."""

import json
import os
from contextlib import closing
from pathlib import Path

import pytest

from tests.frontend.http.service import Service, new_token
from tests.project.folders import commit, contents, fill, git
from tests.support import children_of, is_running, until


def serve(pair, *flags):
    front_end = pair.host.mcp("--project", str(pair.folder), "--user", pair.user, *flags)
    front_end.user = pair.user
    return closing(front_end)


def test_every_edit_on_the_host_is_there_for_the_next_call(pair, tmp_path):
    fill(pair.folder, {"a": "0", ".gitignore": ".env\n*.log", ".env": "SECRET", "logs/old.log": "", "linked": "old"})
    os.link(pair.folder / "linked", tmp_path / "other name")
    commit(pair.folder)
    with serve(pair) as mcp:
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "tests", "version": "1"}}
        assert f"/workspaces/{pair.user}/shop" in mcp.reply(mcp.request("initialize", hello))["result"]["instructions"]
        assert pair.copied() == {"a", ".gitignore", "linked"}
        for number, name in enumerate(["a", "a", "new/deep/b", "new/deep/b", "logs/c"]):
            fill(pair.folder, {name: str(number)})
            mcp.read(f"shop/{name}").has(content=str(number))
        (tmp_path / "other name").write_text("new")
        mcp.read("shop/linked").has(content="new")
        git(pair.folder, "commit", "--allow-empty", "--message", "later")
        mcp.sh("git -C shop log -1 --format=%s; echo guest > shop/a").prints("later\n")
        assert contents(pair.folder)["a"] == "1"
        fill(pair.folder, {"a": "host"})
        mcp.sh("cat shop/a").prints("guest\n").notes("conflict: 'a'")
        pushes = len(pair.client.audit(user=pair.user))
        fill(pair.folder, {".env": "ignored, so worth no push"})
        mcp.read("shop/a").has(notes=[])
        assert len(pair.client.audit(user=pair.user)) == pushes
        assert "Uid:\t0\t" not in Path(f"/proc/{mcp.process.pid}/status").read_text()
        (keeper,) = children_of(mcp.process.pid)
    until(lambda: not is_running(keeper), "the keeper to end")


@pytest.mark.long
def test_write_back_follows_the_main_workspace_through_a_rollback(pair):
    fill(pair.folder, {"app": "good", "notes": "old", "shared": "old"})
    with serve(pair, "--write-back") as mcp:
        mcp.call("create_snapshot", name="good")
        fill(pair.folder, {"notes": "host", "shared": "host"})
        mcp.write("shop/app", "bad")
        mcp.sh("cd shop; printf worse > app; touch junk; printf +guest >> shared")
        assert contents(pair.folder) == {"app": "worse", "junk": "", "notes": "host", "shared": "host+guest"}
        mcp.call("restore_snapshot", name="good")
        assert contents(pair.folder) == {"app": "good", "notes": "host", "shared": "host+guest"}
        mcp.sh("cat shop/app shop/notes").prints("goodhost")
        mcp.call("restore_snapshot", name="good", into="fork")
        mcp.sh("cat shop/notes; echo trial > shop/app", workspace="fork").prints("host")
        assert contents(pair.folder)["app"] == "good"


@pytest.mark.long
def test_over_http_only_the_servers_own_user_gets_the_project(pair, host):
    fill(pair.folder, {"a": "first"})
    with Service(host.socket, "--project", pair.folder, "--write-back", "--user", pair.user) as service:
        fill(pair.folder, {"a": "second"})
        stranger, script = new_token(host, pair.user, tenant="others"), "ls -A; mkdir shop; echo stranger > shop/a"
        service.call(stranger, "run_shell_command", command=script).prints("")
        service.call(new_token(host, pair.user), "run_shell_command", command="cat shop/a; touch shop/b").prints(
            "second"
        )
    assert contents(pair.folder) == {"a": "second", "b": ""}


@pytest.mark.long
def test_a_push_that_fails_is_told_and_the_call_goes_on(pair):
    with serve(pair) as mcp:
        fill(pair.folder, {"large": "", "a": "host"})
        os.truncate(pair.folder / "large", 1 << 40)
        mcp.sh("ls shop").prints("").notes("latest edits are not in the project's copy")
        (pair.folder / "large").unlink()
        mcp.sh("ls shop").prints("a\n").has(notes=[])


@pytest.mark.long
def test_client_config_passes_the_flags_on_with_a_full_path(pair):
    done = pair.host.cli("client-config", "cursor", "--project", "shop", "--write-back", cwd=pair.folder.parent)
    assert json.loads(done.stdout)["mcpServers"]["jaild"]["args"][-3:] == [
        "--project",
        str(pair.folder),
        "--write-back",
    ]


@pytest.mark.long
@pytest.mark.parametrize("command", [["mcp"], ["client-config", "cursor"]])
def test_a_missing_project_is_refused_at_the_start(host, command, tmp_path):
    assert "needs a project" in host.cli(*command, "--write-back").stderr
    assert "is not a folder" in host.cli(*command, "--project", tmp_path / "missing").stderr
