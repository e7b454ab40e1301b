"""`jaild run` with no daemon: from the clone, from a wheel and from a git URL."""

import contextlib
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import JAILD, ROOT, is_running, until

SUM = "import pandas; print(pandas.Series([40, 2]).sum())"


@pytest.fixture
def private_defaults(tmp_path):
    """Runs a shell script in a mount namespace where jaild's default directories are the test's own."""
    defaults = [Path("/run/jaild"), Path("/var/lib/jaild"), Path("/etc/jaild")]
    made = [path for path in defaults if not path.exists()]
    binds = ""
    for number, path in enumerate(defaults):
        path.mkdir(exist_ok=True)
        (tmp_path / str(number)).mkdir()
        binds += f"mount --bind {tmp_path / str(number)} {path}\n"

    def run(script, *arguments):
        command = ["unshare", "--mount", "sh", "-ec", binds + script, "sh", *arguments]
        done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        until(lambda: not (tmp_path / "0/jaild.sock").exists(), "the embedded supervisor to stop")
        until(lambda: not supervisors(tmp_path / "0/embedded.log"), "the embedded supervisor to exit")
        return done.stdout

    yield run
    for path in made:
        with contextlib.suppress(OSError):
            path.rmdir()


def supervisors(log):
    found = []
    for path in Path("/proc").glob("[0-9]*/fd/2"):
        with contextlib.suppress(OSError):
            if path.samefile(log) and is_running(path.parts[2]):
                found.append(path)
    return found


def test_clients_share_one_embedded_supervisor_which_exits_after_them(private_defaults, tmp_path):
    script = """
    "$1" run -c 'for i in $(seq 600); do [ -e go ] && break; sleep 0.1; done' & first=$!
    "$1" run -l python -c "$2"
    "$1" run -c 'touch go'
    wait $first
    """
    assert private_defaults(script, ROOT / "scripts/jaild", SUM) == "42\n"
    assert (tmp_path / "0/embedded.log").read_text().count("is starting") == 1


@pytest.mark.long
def test_a_batch_under_its_own_policy_has_the_usual_workspace_and_shares_its_supervisor_with_nobody(private_defaults):
    script = """
    printf 'extends = "batch"\\n[env]\\nMARK = "own"' > own.toml
    "$@" run -c 'echo kept > file'
    echo '{"command": "echo $MARK $(cat file)"}' | "$@" run --batch - --policy own.toml | grep -o 'own kept'
    [ ! -e /run/jaild/jaild.sock ]
    "$@" run -c 'echo "[$MARK]"'
    """
    assert private_defaults(script, *JAILD) == "own kept\n[]\n"


@pytest.mark.long
@pytest.mark.parametrize(("flags", "words"), [("", "leave --policy out"), ("--policy=batch", "Wait for it to end")])
def test_a_batch_under_its_own_policy_leaves_a_supervisor_that_has_the_workspaces_alone(private_defaults, flags, words):
    script = f"""
    echo "state_dir = '$PWD/state'" > /etc/jaild/jaild.toml
    mkfifo input output
    "$@" run {flags} -c 'echo ready; read -t 100; echo whole' <input >output &
    exec 3>input 4<output
    read -r _ <&4
    echo '{{"command": "echo ran"}}' | "$@" run --batch - --policy batch 2>&1 || echo "exit $?"
    echo >&3
    cat <&4
    """
    output = private_defaults(script, *JAILD)
    assert words in output and output.endswith("exit 125\nwhole\n") and "stdout" not in output


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_needs_no_checkout(private_defaults, tmp_path, source):
    """Its dependencies are borrowed from the tests' environment, which keeps this quick and offline."""
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    alone = ["--no-deps", "--no-build-isolation", "--no-index"]
    wanted = f"git+file://{ROOT}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", *alone, "--wheel-dir", tmp_path, ROOT], check=True)
        (wanted,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run([tmp_path / "env/bin/python", *pip[1:], "install", *alone, wanted], check=True)
    assert (site / "jaild/policies/default.toml").exists() and (site / "jaild/systemd/jaild.service").exists()
    script = 'env/bin/jaild run -l python -c "$1"; env/bin/jaild-mcp --list-tools | grep -c execute_code'
    assert private_defaults(script, SUM) == "42\n1\n"
