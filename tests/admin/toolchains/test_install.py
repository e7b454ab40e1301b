"""The real `jaild toolchain`, with its folder moved into the test's own."""

import json
import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from jaild import locations

ENTER = """import signal, sys; sys.path.insert(0, sys.argv.pop(1))
signal.signal(signal.SIGINT, signal.default_int_handler)  # a test run in the background inherits it ignored
from jaild import cli, locations; locations.TOOLCHAINS = sys.argv.pop(1); cli.main()"""


class Host:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.toolchains = folder / "toolchains"
        (folder / "languages").mkdir()
        (folder / "jaild.toml").write_text('languages = "languages"')

    def define(self, prepare: str, install: str = "", name: str = "demo") -> None:
        (self.folder / f"languages/{name}.toml").write_text(
            f'name = "{name}"\nsource = "main"\nrequires = ["{{prefix}}/tool"]\nrun = ["{{prefix}}/tool"]\n'
            f"[install]\n{install}\nprepare = '''{prepare}'''"
        )

    def start(self, *arguments: str, prelude: str = "") -> subprocess.Popen[str]:
        command = [sys.executable, "-c", prelude + ENTER, os.path.dirname(locations.PACKAGE), str(self.toolchains)]
        command += ["toolchain", *arguments, "--config", str(self.folder / "jaild.toml")]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, umask=0o077)

    def run(self, *arguments: str, status: int = 0) -> tuple[str, str]:
        process = self.start(*arguments)
        out, err = process.communicate(timeout=280)
        assert process.returncode == status, err
        return out, err

    def listed(self, name: str = "demo") -> dict[str, object]:
        return next(row for row in json.loads(self.run("list", "--json")[0]) if row["name"] == name)

    def builds(self) -> list[str]:
        return [name for name in os.listdir(self.toolchains / ".builds") if name not in ("lock", "install.log")]

    def start_stuck(self) -> tuple[subprocess.Popen[str], int]:
        """An install that is in the middle of its prepare script, and the pid of that script's child."""
        pid = self.folder / "pid"
        self.define(f'touch "$PREFIX/tool"; sleep 30 >/dev/null 2>&1 & echo $! >{pid}.new; mv {pid}.new {pid}; wait')
        process = self.start("install", "demo")
        wait_until(pid.exists)
        return process, int(pid.read_text())


def wait_until(condition) -> None:
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_an_install_is_roots_and_readable_whatever_the_umask(host):
    host.define('cd "$PREFIX"; mkdir -m 700 lib; touch tool lib/data; chown 7:7 tool; chmod 4777 tool; chmod 600 lib/*')
    assert not host.listed()["available"]
    out, err = host.run("install", "demo")
    assert (out, "demo is installed" in err) == ("", True)
    assert host.listed()["available"]
    expected = {".": 0o755, ".builds": 0o755, "demo": 0o755, "demo/lib": 0o755, "demo/tool": 0o755}
    for path, mode in (expected | {"demo/lib/data": 0o644}).items():
        status = (host.toolchains / path).stat()
        assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, 0, 0), path


def test_only_a_changed_recipe_or_force_rebuilds(host):
    host.define('touch "$PREFIX/tool"')
    host.run("install", "demo")
    first, changed = (host.toolchains / "demo").resolve(), host.toolchains.stat().st_mtime_ns
    assert "preparing" not in host.run("install", "demo")[1]
    assert "preparing" in host.run("install", "--force", "demo")[1]
    assert first.exists(), "a jail may still be running from it"
    assert host.toolchains.stat().st_mtime_ns != changed
    host.define('echo new >"$PREFIX/tool"')
    host.run("install", "demo")
    assert (host.toolchains / "demo/tool").read_text() == "new\n"
    assert not first.exists()


def test_a_failed_upgrade_keeps_the_toolchain_that_worked(host):
    host.define('echo old >"$PREFIX/tool"')
    host.run("install", "demo")
    host.define('echo new >"$PREFIX/tool"; echo no luck >&2; false')
    err = host.run("install", "demo", status=1)[1]
    assert "no luck" in err and "`jaild toolchain install demo`" in err
    assert (host.toolchains / "demo/tool").read_text() == "old\n"
    assert len(host.builds()) == 1


def test_an_install_is_quiet_and_a_failure_shows_the_end_of_a_log_that_only_root_reads(host):
    host.define('seq 500; seq 500 >&2; touch "$PREFIX/tool"')
    assert host.run("install", "demo") == ("", "jaild: preparing demo\njaild: demo is installed\n")
    host.define("seq 500; echo no luck >&2; false")
    err, log = host.run("install", "demo", status=1)[1], host.toolchains / ".builds/install.log"
    assert "    500\n    no luck\n" in err and str(log) in err and err.count("\n") < 20
    assert log.read_text().count("\n250\n") == 1
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_an_upgrade_rebuilds_what_was_built_and_adds_only_python_and_the_shell(host):
    for name in ("demo", "unwanted"):
        host.define('echo old >"$PREFIX/tool"', name=name)
    host.run("install", "demo")
    for name in ("demo", "python", "bash"):
        host.define('echo new >"$PREFIX/tool"', name=name)
    shell = host.folder / "languages/bash.toml"
    shell.write_text("shell = true\n" + shell.read_text())
    upgrade = "from jaild.admin.toolchains import batch; batch.upgrade_languages(sys.argv[1])"
    arguments = [os.path.dirname(locations.PACKAGE), host.toolchains, host.folder / "languages"]
    subprocess.run([sys.executable, "-c", ENTER.replace("cli.main()", upgrade), *arguments], check=True)
    built = {tool.parent.name: tool.read_text() for tool in host.toolchains.glob("*/tool")}
    assert built == dict.fromkeys(("demo", "python", "bash"), "new\n")


def test_the_first_runs_own_steps_are_as_quiet():
    script = "mount -t tmpfs tmpfs /var/log; . $root/scripts/setup.sh; quietly seq 500; quietly sh -c 'seq 99; false'"
    env = os.environ | {"root": os.path.dirname(locations.PACKAGE)}
    done = subprocess.run(["unshare", "--mount", "sh", "-euc", script], env=env, capture_output=True, text=True)
    assert done.stdout.split() == ["jaild:", "sh", "failed:", *map(str, range(88, 100))]
    assert (done.returncode, "/var/log/jaild-setup.log" in done.stderr) == (125, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_install_leaves_no_file_and_no_process(host, number):
    process, child = host.start_stuck()
    process.send_signal(number)
    process.communicate(timeout=20)
    assert process.returncode != 0
    assert (os.listdir(host.toolchains), host.builds()) == ([".builds"], [])
    wait_until(lambda: has_ended(child))


def test_a_signal_while_a_command_starts_ends_that_command(host):
    host.define("sleep 30")
    signalled = """import os, subprocess
def start(self, argv, *arguments, begin=subprocess.Popen.__init__, **options):
    begin(self, argv, *arguments, **options)
    if "sleep 30" in argv:
        print(self.pid, flush=True)
        os.kill(os.getpid(), 15)
subprocess.Popen.__init__ = start
"""
    child = int(host.start("install", "demo", prelude=signalled).communicate(timeout=20)[0].split()[0])
    assert has_ended(child) and host.builds() == []


def test_a_proxys_password_is_on_no_command_line(host, monkeypatch):
    stand_ins = {
        "apt-config": "echo 'Acquire::http::Proxy \"http://me:hunter2@127.0.0.1:9\";'",
        "apt-get": "echo Debian http://127.0.0.1:9/debian",
        "apt-cache": "true",
        "dpkg-query": "echo mmdebstrap installed; echo debian-archive-keyring installed",
        "mmdebstrap": 'echo "$*"; for a; do case $a in --aptopt=/*) grep -c hunter2 "${a#*=}";; esac; done; false',
    }
    for name, script in stand_ins.items():
        (host.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (host.folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{host.folder}:{os.environ['PATH']}")
    host.define("true", 'root = { suite = "trixie", packages = ["absent"] }')
    err = host.run("install", "demo", status=1)[1]
    assert "--variant=extract" in err and "hunter2" not in err and "\n    1\n" in err


def test_a_killed_install_is_invisible_and_the_next_one_sweeps_it(host):
    process, child = host.start_stuck()
    process.kill()
    os.kill(child, signal.SIGKILL)
    process.communicate(timeout=20)
    assert not host.listed()["available"]
    host.define('touch "$PREFIX/tool"')
    host.run("install", "demo")
    assert len(host.builds()) == 1


def test_installs_at_the_same_time_build_once(host):
    host.define('sleep 0.5; touch "$PREFIX/tool"')
    processes = [host.start("install", "demo") for _ in range(2)]
    errors = "".join(process.communicate(timeout=60)[1] for process in processes)
    assert (errors.count("preparing demo"), errors.count("demo is installed")) == (1, 2)


def test_needs_come_first_and_a_failure_stops_only_what_needs_it(host):
    host.define('touch "$PREFIX/tool"', name="base")
    host.define('cp "$TOOLCHAINS/base/tool" "$PREFIX"', 'needs = ["base"]')
    host.define("false", name="broken")
    host.define('touch "$PREFIX/tool"', 'needs = ["broken"]', name="top")
    assert "Not installed: broken, top." in host.run("install", "top", "demo", status=1)[1]
    assert sorted(os.listdir(host.toolchains)) == [".builds", "base", "demo"]


def test_a_wrong_name_or_a_circle_is_refused_before_anything_is_installed(host):
    host.define('touch "$PREFIX/tool"')
    host.define("true", 'needs = ["loop"]', name="loop")
    assert "did you mean 'python'" in host.run("install", "demo", "pyton", status=1)[1]
    assert "loop -> loop" in host.run("install", "demo", "loop", status=1)[1]
    assert not host.toolchains.exists()


def test_a_recipe_that_does_not_provide_the_language_is_a_failure(host):
    host.define("true")
    assert "/tool is still missing" in host.run("install", "demo", status=1)[1]


@pytest.mark.long
@pytest.mark.parametrize(("name", "version"), [("typescript", "0.28.2"), ("deno", "2.8.0")])
def test_npm_and_conda_forge_give_the_pinned_version(host, name, version):
    host.run("install", name)
    assert host.listed(name)["version"] == version
    (command,) = (host.toolchains / name / "commands").iterdir()
    assert version in subprocess.check_output([command, "--version"], text=True)
    assert len(host.builds()) == 1
