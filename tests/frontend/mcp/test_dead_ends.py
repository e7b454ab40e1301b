"""A habit that leads nowhere gets a note, and innocent text gets none."""

import pytest

from jaild.frontend.mcp import dead_ends
from jaild.frontend.mcp.dead_ends import Evidence
from tests.support import Host

README = """Run sudo apt-get install tree, then docker run it.
bash: sudo: command not found
ModuleNotFoundError: No module named 'torch'
Cannot connect to the Docker daemon
curl: (7) Failed to connect to localhost port 80: Connection refused
"""
SERVER = "python3 -u -m http.server 8000"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("sudo apt-get install -y tree", "no root"),
        ("sudo true 2>&1 | tail -1", "no root"),
        ("sudo true 2>/dev/null || true", "no root"),
        ("echo 'sudo id' >s; sh s || true", "no root"),
        ("su -c id", "no root"),
        ("apt-get update | cat", "System packages"),
        ("cd . && DEBIAN_FRONTEND=noninteractive apt-get -y install tree &>/dev/null; true", "System packages"),
        ("yum install tree", "System packages"),
        ("docker ps", "no containers"),
        ("systemctl start nginx", "no containers"),
        ("strace true", "debuggers = true"),
        ("gdb -batch -ex run /bin/true", "debuggers = true"),
        ("py-spy dump --pid 1", "debuggers = true"),
        ("echo 'int main(){}' >a.c; gcc -c -fsanitize=address a.c", "Leak checks are off"),
        ("python3 -c 'import absent'", "allow-registry pip"),
        ("node -e 'require(\"absent\")'", "allow-registry npm"),
        ("python3 -m http.server 80", "below 1024"),
        ("mkdir /data", "Only the workspace"),
        ("stty size", "`pty`"),
        ("python3 -c 'input()'", "`stdin`"),
        ("absent --version", "jaild toolchain install"),
        ("curl -s localhost:8000", "ports [8000]"),
    ],
)
def test_a_dead_end_gets_one_note(mcp, command, words):
    assert len(mcp.sh(command).notes(words)["notes"]) == 1


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import subprocess; subprocess.run(['sudo', 'id'])"),
        ("python", "import subprocess; subprocess.run('sudo id', shell=True, capture_output=True)"),
        ("python", "import os; os.system('sudo id')"),
        ("node", "require('child_process').execFileSync('sudo')"),
    ],
)
def test_the_note_comes_in_any_language_and_any_kind_of_call(mcp, language, code):
    mcp.code(language, code).notes("no root")
    mcp.code(language, code, context="c").notes("no root")
    mcp.call("eval_code", language=language, code=code).notes("no root")


def test_a_missing_package_in_eval_code_is_sent_to_the_workspace(mcp):
    mcp.call("eval_code", language="python", code="import absent").notes("execute_code").notes("allow-registry")


def test_a_notebook_s_shell_line_gets_the_note(mcp):
    mcp.python("!apt-get update", context="c").notes("System packages")


def test_a_job_gets_the_note(mcp):
    mcp.call("start_job", command="cat /etc/passwd; sudo id", wait_for="\0never").notes("no root")


@pytest.mark.parametrize(
    "command",
    [
        "echo sudo",
        "echo 'bash: sudo: command not found' >&2",
        "cat README",
        "grep -n . README 2>&1 | head; false",
        "cat README; git --version",
        "python3 -c \"print(open('README').read())\"",
        "cat >s <<'EOF' 2>/dev/null\nsudo apt-get install tree\nEOF",
        "command -v sudo docker 2>/dev/null # sudo apt-get install it",
        "echo 'a; sudo b' \"c; apt-get install d\" 2>/dev/null",
        "cat su docker",
        "node -e 'require(\"./absent\")'",
        "echo Listening on port 8000",
    ],
)
def test_innocent_text_gets_no_note(mcp, command):
    mcp.write("README", README)
    mcp.sh(command).has(notes=[])


def test_a_server_without_ports_is_named_from_both_sides(mcp):
    job = mcp.call("start_job", command=SERVER, wait_for="...").notes("ports [8000]")["jobId"]
    for command in ("curl -sS localhost:8000", "curl -s http://127.0.0.1:8000/ | head", "wget -q localhost:8000"):
        mcp.sh(command).notes("ports [8000]").notes(job)
    mcp.python("import urllib.request as r; r.urlopen('http://localhost:8000')").notes("ports [8000]")


def test_a_server_s_own_words_show_that_it_listens(mcp):
    command = "node -e \"require('http').createServer().listen(3000, () => console.log('listening on port 3000'))\""
    mcp.call("start_job", command=command, wait_for="3000").notes("ports [3000]")


def test_a_server_with_ports_is_no_dead_end(mcp):
    [note] = mcp.call("start_job", command=SERVER, ports=[8000], wait_for="...")["notes"]
    assert "jaild forward" in note
    mcp.sh("curl -so /dev/null localhost:8000").has(status="ok", notes=[])


def test_a_server_in_a_call_is_sent_to_start_job(mcp):
    mcp.sh("echo Local: http://localhost:$((5173))/ >&2; sleep 60", timeout_seconds=1).notes("ports [5173]")


def test_notes_follow_the_policy():
    with Host() as host:
        mcp = host.mcp()
        mcp.sh("true", context="old").has(notes=[])
        host.policy.write_text('[system]\ndebuggers = true\n[network]\nallow = ["index.test:443"]\n')
        host.cli("policy", "reload", check=True)
        [context] = mcp.call("get_session_info")["contexts"]
        mcp.sh("true", context="old").notes(f"stop_job {context['jobId']}")
        mcp.sh("strace true 2>/dev/null; cc -fsanitize=address --version", context="new").has(notes=[])
        mcp.python("import absent").notes("`pip install`")


@pytest.mark.parametrize("text", ["<<a ", "'", "a=b ", "not found ", ": 1", "!", "run(", "-fsanitize=", " ", "|"])
def test_only_a_bounded_part_of_hostile_text_is_judged(text):
    seen = Evidence(text * (1 << 20), True, "timeout", 1, text * (1 << 20), f"x{text}\n" * (1 << 18))
    assert all(len(line) <= 600 for _, lines in dead_ends._met(seen) for line in lines)
    assert len(list(seen.complaints(text))) <= 20


@pytest.mark.parametrize("code", ["display(1)", "await f()", "!ls", "x = 1\n%matplotlib inline"])
def test_a_notebook_habit_in_a_script_is_sent_to_a_context(mcp, code):
    mcp.python(code).has(status="error").notes("`context`")


def test_a_breakpoint_and_uv_without_an_environment_get_their_notes(mcp):
    mcp.python("breakpoint()\nx = 1").notes("write_job")
    mcp.sh("uv pip install --offline six").notes("uv venv")
    mcp.python("x = (1 % ]").has(status="error", notes=[])


def test_a_file_sought_outside_the_workspace_gets_a_note(mcp):
    mcp.sh("cat /tmp/earlier.csv").notes("starts empty")
    mcp.python("open('/mnt/data/a.csv', 'w')").notes("workspace")
    mcp.sh("cat my/tmp/a").has(notes=[])
