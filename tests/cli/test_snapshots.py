import json
import tarfile

import pytest

from jaild.client import SyncClient


@pytest.fixture
def jaild(host, user):
    def run(*arguments, **options):
        done = host.cli(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def forked(host, user):
    with SyncClient(host.socket) as client:
        client.write_file("name", "main", user=user)
        client.restore_snapshot(client.create_snapshot("base", user=user).name, "fork", user=user)
        client.write_file("name", "fork", user=user, workspace="fork")
        yield client
        client.stop_session(user=user, workspace="fork")


def test_snapshots_are_made_listed_restored_and_deleted(jaild, forked, user):
    mine = "--user", user
    assert jaild("snapshot", "create", "tried", *mine, "--workspace", "fork") == "tried\n"
    listed = json.loads(jaild("snapshot", "list", *mine, "--json"))
    assert [(each["name"], each["workspace"]) for each in listed] == [("base", "main"), ("tried", "fork")]
    assert "before-restore" in jaild("snapshot", "restore", "tried", *mine)
    assert forked.read_file("name", user=user).data == b"fork"
    jaild("snapshot", "delete", "tried", *mine)
    assert [each.name for each in forked.session(user=user).snapshots] == ["base", "before-restore"]


@pytest.mark.long
def test_each_command_acts_on_the_workspace_that_it_names(host, jaild, forked, user, tmp_path):
    fork = "--user", user, "--workspace", "fork"
    assert jaild("run", *fork, "-c", "cat name") == "fork"
    lines = '{"code": "cat name"}\n{"code": "cat name", "workspace": "main"}\n{"code": "ls", "scratch": true}'
    results = map(json.loads, jaild("run", *fork, "--batch", "-", input=lines).splitlines())
    assert [each["stdout"] for each in results] == ["fork", "main", ""]
    jaild("cp", *fork, ":name", tmp_path)
    assert (tmp_path / "name").read_text() == "fork"
    forked.start_job("sleep 60", user=user, workspace="fork")
    assert [user, "fork", "job"] in [line.split()[2:5] for line in jaild("ps").splitlines()]
    jaild("workspace", "export", user, archive := tmp_path / "fork.tar", "--workspace", "fork")
    with tarfile.open(archive) as tar:
        assert [tar.extractfile(each).read() for each in tar if each.name.endswith("name")] == [b"fork"]
    jaild("snapshot", "restore", "base", "--user", user, "--into", "other")
    jaild("workspace", "import", user, archive, "--workspace", "other", "--replace")
    jaild("workspace", "resize", user, "64MiB", "--workspace", "other")
    assert [forked.read_file("name", user=user, workspace=w).data for w in ("other", "main")] == [b"fork", b"main"]
    listed = json.loads(jaild("workspace", "list", "--user", user, "--json"))
    assert {each["name"]: each["quota"] >> 20 for each in listed} == {"main": 2048, "fork": 2048, "other": 64}
    jaild("workspace", "delete", "other", "--user", user)
    gone = host.cli("snapshot", "list", "--user", user, "--workspace", "other")
    assert gone.returncode == 1 and "fork" in gone.stderr


@pytest.mark.parametrize("table", ["audit", "ps", "workspace list", "snapshot list --user {user}"])
def test_each_table_shows_a_sandbox_that_was_reached_without_a_command(jaild, host, user, table):
    with SyncClient(host.socket) as client:
        sandbox = client.create_sandbox(60, user=user)
        client.create_snapshot("base", user=user, workspace=sandbox.name)
        with client.connect_sandbox(sandbox.name, sandbox.key):
            assert sandbox.name in jaild(*table.format(user=user).split())
        client.delete_workspace(sandbox.name, user=user)
