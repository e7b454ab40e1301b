import json
import os
import subprocess
import tomllib

import click
import pytest
from click.testing import CliRunner

from jaild import __version__, cli
from tests.support import JAILD, Host, pids_of, unique_sleep, until


def test_run_passes_streams_and_the_exit_code_through(host, user, tmp_path):
    (script := tmp_path / "echo.py").write_text("import sys; sys.stdout.buffer.write(sys.stdin.buffer.read()); exit(3)")
    data = os.urandom(3 << 20)
    done = host.cli("run", "--user", user, script, input=data, text=False)
    assert (done.returncode, done.stdout, done.stderr) == (3, data, b"")


def test_run_streams_before_the_program_ends(host, user):
    command = [*JAILD, "run", "--socket", host.socket, "--user", user, "-c", "echo ask; read a; echo $a$a"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ask\n"
        assert process.communicate(b"x\n")[0] == b"xx\n"


def test_run_tells_a_timeout_and_its_own_failure_from_the_programs(host, user):
    late = host.cli("run", "--user", user, "--timeout", "0.3", "-c", "sleep 20")
    assert late.returncode == 124 and "time limit" in late.stderr
    for arguments in (["-l", "cobol", "-c", ""], ["missing.py"], ["--socket", "/nonexistent", "-c", ""]):
        failed = host.cli("run", *arguments)
        assert failed.returncode == 125 and failed.stderr.startswith("jaild: ") and "Traceback" not in failed.stderr


def test_run_takes_code_on_stdin_and_prints_json(host, user):
    result = json.loads(host.cli("run", "--user", user, "--json", "-l", "js", "-", input="console.log(42)").stdout)
    assert (result["stdout"], result["status"], result["language"]) == ("42\n", "ok", "node")


def test_cp_round_trips_a_folder(host, mcp, tmp_path):
    tree = tmp_path / "tree"
    (tree / "empty").mkdir(parents=True)
    (tree / "big é").write_bytes(os.urandom(9 << 20))
    (tree / "go.sh").write_text("echo ran")
    (tree / "go.sh").chmod(0o755)
    (tree / "link").symlink_to(tmp_path)
    assert "skipped" in host.cli("cp", "--user", mcp.user, tree, ":", check=True).stderr
    mcp.sh("tree/go.sh; ln -s /etc tree/etc").prints("ran\n")
    host.cli("cp", "--user", mcp.user, ":tree", tmp_path / "back", check=True)
    assert sorted(path.name for path in (tmp_path / "back").iterdir()) == ["big é", "empty", "go.sh"]
    assert (tmp_path / "back/big é").read_bytes() == (tree / "big é").read_bytes()
    assert os.access(tmp_path / "back/go.sh", os.X_OK)


def test_cp_out_writes_through_no_link_and_a_failure_leaves_nothing(host, mcp, tmp_path):
    mcp.write("d/sub/f", "guest")
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "d").mkdir()
    (tmp_path / "d/sub").symlink_to(tmp_path / "elsewhere")
    assert host.cli("cp", "--user", mcp.user, ":d", tmp_path).returncode == 1
    assert "does not exist" in host.cli("cp", "--user", mcp.user, ":nope", tmp_path / "elsewhere").stderr
    assert not list((tmp_path / "elsewhere").iterdir())


def test_ps_shows_a_call_and_kill_ends_it(host, mcp):
    command = unique_sleep()
    request = mcp.begin("run_shell_command", command=command)
    until(lambda: pids_of(command))
    (jail,) = (each for each in json.loads(host.cli("ps", "--json").stdout) if each["user"] == mcp.user)
    assert jail["tasks"] == 3 and jail["memory_bytes"] > 0 and jail["id"] in host.cli("ps").stdout
    host.cli("kill", jail["id"], check=True)
    mcp.finish(request).has(status="cancelled")
    assert "jaild ps" in host.cli("kill", jail["id"]).stderr


def test_policy_show_prints_a_policy_that_checks(host, tmp_path):
    shown = host.cli("policy", "show", "strict", check=True).stdout
    assert tomllib.loads(shown)["limits"]["memory"] == "512MiB"
    (path := tmp_path / "p.toml").write_text(shown)
    host.cli("policy", "check", path, check=True)
    path.write_text("[limits]\nmemroy = 1")
    failed = host.cli("policy", "check", path)
    assert failed.returncode == 1 and str(path) in failed.stderr and "'memory'" in failed.stderr


def test_client_config_quotes_what_ssh_hands_to_a_shell(host):
    entry = json.loads(host.cli("client-config", "vscode", "--ssh", "me@box", "--user", "a b;c").stdout)["servers"][
        "jaild"
    ]
    assert entry["command"] == "ssh" and entry["args"][-1].endswith("'--user=a b;c'")
    entry = json.loads(host.cli("client-config", "cursor").stdout)["mcpServers"]["jaild"]
    assert os.path.isabs(entry["command"]) and "--allow-execution" in entry["args"] and entry["type"] == "stdio"


def test_client_config_suits_each_client_s_format_and_patience():
    def printed(client):
        return CliRunner().invoke(cli.jaild, ["client-config", client, "--user", 'a"b']).stdout

    gemini = json.loads(printed("gemini"))["mcpServers"]["jaild"]
    assert gemini.keys() == {"command", "args"} and gemini["args"][-1] == '--user=a"b'
    codex = tomllib.loads(printed("codex"))["mcp_servers"]["jaild"]
    assert codex.items() >= gemini.items() and codex["tool_timeout_sec"] > 300
    assert json.loads(printed("claude-desktop"))["mcpServers"]["jaild"]["args"][-2:] == ["--max-timeout", "50"]


def test_client_config_gives_e2b_s_three_variables():
    def config(*arguments):
        return CliRunner().invoke(cli.jaild, ["client-config", *arguments])

    done = config("e2b", "--url", "https://jaild.example/", "--user", "a b")
    urls = "export E2B_API_URL=https://jaild.example\nexport E2B_SANDBOX_URL=https://jaild.example\n"
    assert done.stdout == urls + "export E2B_API_KEY=TOKEN\n" and "token create --e2b '--user=a b'" in done.stderr
    assert "=http://127.0.0.1:8080\n" in config("e2b").stdout
    for wrong in (["e2b", "--url", "http://a/$(b)"], ["e2b", "--ssh", "box"], ["cursor", "--url", "http://a"]):
        assert config(*wrong).exit_code == 1 and config(*wrong).stdout == ""


@pytest.mark.parametrize("name", cli.jaild.list_commands(click.Context(cli.jaild)))
def test_every_command_has_help_and_a_version(name):
    assert CliRunner().invoke(cli.jaild, [name, "--version"]).output == f"jaild {__version__}\n"
    assert len(CliRunner().invoke(cli.jaild, [name, "--help"]).output.split("Options:")[0].splitlines()) >= 4


def test_cp_out_stops_at_a_file_that_only_seems_huge(tmp_path):
    with Host('[limits]\nworkspace = "16MiB"') as small:
        small.cli("run", "-c", "truncate -s 100M holes", check=True)
        assert "sparse" in small.cli("cp", ":holes", tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_root_writes_no_export_or_backup_through_another_accounts_entry(host, mcp, tmp_path):
    mcp.write("f", "x")
    (target := tmp_path / "target").write_text("root's own")
    (link := tmp_path / "planted.tar").symlink_to(target)
    (folder := tmp_path / "planted").mkdir()
    for path in (link, folder):
        os.lchown(path, 65534, 65534)
    assert "another account" in host.cli("workspace", "export", mcp.user, link).stderr
    assert "another account" in host.cli("backup", folder).stderr
    assert target.read_text() == "root's own" and not list(folder.iterdir())
