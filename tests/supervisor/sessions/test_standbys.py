"""A call behaves the same with a standby as without one, and as it does under the plain interpreter."""

import json

import pytest
import trio

from tests.support import Host, new_user, until


@pytest.fixture
def warm(host, mcp, client):
    """Runs code in a standby, and checks that the standby did serve it."""

    def standbys():
        return {
            jail.id: jail.label for jail in trio.run(client.jails) if jail.user == mcp.user and jail.kind == "standby"
        }

    def run(language, code, label=None, before=lambda: None, **arguments):
        label = label or language
        mcp.code(language, "".join(f"import {name}\n" for name in label.split()[1:]))
        ready = until(lambda: [name for name, found in standbys().items() if found == label], "a standby")
        before()
        result = mcp.code(language, code, **arguments)
        assert ready[0] not in standbys()
        return result

    run.standbys = standbys
    return run


def visible(result):
    return {key: result[key] for key in ("status", "exitCode", "signal", "stdout", "stderr")}


PYTHON = {
    "main": "import __main__\nprint(__name__, sorted(globals()), vars(__main__) is globals(), __spec__, __doc__)",
    "argv": "import sys; print(sys.argv == [__file__], sys.flags, sys.path)",
    "environment": "import os; print(sorted(k for k in os.environ if k.startswith('PY')), os.listdir('/proc/self/fd'))",
    "stdin": "import sys; print(repr(input()), repr(sys.stdin.read()))",
    "traceback": "def f():\n    try: 1 / 0\n    except Exception as e: raise KeyError('x') from e\nf()",
    "syntax error": "print(1)\nif True print(2)",
    "exit text": "import sys; sys.exit('why')",
    "exit code": "raise SystemExit(300)",
    "interrupt": "raise KeyboardInterrupt",
    "own hook": "import sys\nsys.excepthook = lambda k, e, t: print(k.__name__, t.tb_lineno, t.tb_next)\n1 / 0",
    "exit order": "import atexit, threading, time\natexit.register(print, 'handler')\n"
    "class A:\n    def __del__(self): print('del')\na = A(); a.cycle = a\n"
    "threading.Thread(target=lambda: (time.sleep(0.1), print('thread'))).start()",
    "spawned pool": "import multiprocessing as m\ndef f(x): return -x\n"
    "if __name__ == '__main__':\n    with m.get_context('spawn').Pool(1) as p: print(p.map(f, [1]))",
    "warning": "import warnings; warnings.warn('old', DeprecationWarning)",
    "coding": "\ufeff# coding: utf-8\r\nprint('ž')\r\n",
}


@pytest.mark.parametrize("code", PYTHON.values(), ids=PYTHON)
def test_python_is_the_same_cold_warm_and_plain(mcp, warm, code):
    cold = mcp.python(code, filename="p.py", stdin="a\nb\n")
    assert visible(warm("python", code, filename="p.py", stdin="a\nb\n")) == visible(cold)
    plain = mcp.sh(f"exec python3 /workspaces/{mcp.user}/p.py", stdin="a\nb\n")
    assert visible(plain) == visible(cold)


OTHERS = {
    "node commonjs": (
        "node",
        "console.log(require.main === module, process.argv.length, require('fs').readFileSync(0) + '')",
    ),
    "node module": ("node", "import fs from 'fs'; console.log(await 1, typeof require, fs.readFileSync(0) + '')"),
    "node throw": ("node", "process.on('exit', c => console.log(c)); throw new Error('x')"),
    "bash state": ("bash", 'echo "$0 $# $? $- $SECONDS ${BASH_ENV-none} $BASH_SOURCE"; ls /proc/self/fd; cat; return'),
    "bash signal": ("bash", "trap 'echo bye' EXIT; kill -TERM $$"),
}


@pytest.mark.parametrize(("language", "code"), OTHERS.values(), ids=OTHERS)
def test_node_and_bash_are_the_same_cold_and_warm(mcp, warm, language, code):
    cold = mcp.code(language, code, stdin="in\n")
    assert cold["stdout"] and visible(warm(language, code, stdin="in\n")) == visible(cold)


def test_an_unclosed_file_is_flushed_at_exit(mcp, warm):
    warm("python", "f = open('out', 'w'); f.write('kept')").prints("")
    mcp.read("out").has(content="kept")


def test_an_unclosed_file_is_flushed_even_if_a_preloaded_cache_holds_the_program(mcp, warm):
    held = "import numpy, typing\nclass A:\n    def m(self): pass\ntyping.List[A]\n"
    warm("python", held + "f = open('out', 'w'); f.write('kept')", "python numpy").prints("")
    mcp.read("out").has(content="kept")


def test_random_seeds_differ_between_standbys(warm):
    code = "import numpy, random; print(numpy.random.rand(), random.random(), hash('a'))"
    first, second = (warm("python", code, "python numpy")["stdout"].split() for _ in range(2))
    assert [a != b for a, b in zip(first, second, strict=True)] == [True] * 3


@pytest.mark.parametrize("path", ["numpy.py", "numpy/__init__.py", ".local/lib/{python}/site-packages/numpy.py"])
def test_a_file_written_after_the_standby_started_shadows_its_preload(mcp, warm, path):
    path = path.format(python=mcp.python("import sys; print('python%d.%d' % sys.version_info[:2], end='')")["stdout"])
    code = "import numpy; print(numpy.MINE)"
    warm("python", code, "python numpy", before=lambda: mcp.write(path, "MINE = 7")).prints("7\n")


def test_code_that_changes_the_path_before_its_import_gets_what_it_asked_for(mcp, warm):
    mcp.write("vendor/numpy.py", "MINE = 7")
    code = "import sys; sys.path.insert(0, 'vendor')\nimport numpy; print(numpy.MINE)"
    warm("python", code, "python numpy").prints("7\n")


def test_a_standby_runs_nothing_from_the_workspace(mcp, warm):
    site = mcp.python("import site; print(site.getusersitepackages(), end='')")["stdout"]
    mcp.write(f"{site}/hook.pth", "import os; open(os.environ['HOME'] + '/runs', 'a').write('x')\n")
    warm("python", "print(open('runs').read())").prints("xx\n")  # once for the fixture's own call, once for this


def test_a_preload_runs_no_program_from_the_workspace(mcp, warm):
    mcp.sh("mkdir -p .local/bin; printf '#!/bin/sh\\ntouch ~/ran' >.local/bin/uname; chmod +x .local/bin/uname").prints(
        ""
    )
    mcp.python("if False: import pandas")
    until(lambda: "python pandas" in str(warm.standbys()), "a standby")
    mcp.python(
        "if False: import pandas\nimport os, shutil; print(os.path.exists('ran'), shutil.which('uname'))"
    ).prints(f"False /workspaces/{mcp.user}/.local/bin/uname\n")


def test_code_that_names_no_library_gets_none(mcp):
    mcp.python("import numpy")
    mcp.python("import sys; print('num' 'py' in sys.modules)").prints("False\n")


def test_no_jail_serves_twice(mcp):
    seen = [mcp.sh("ls /tmp /dev/shm; touch /tmp/x /dev/shm/x; echo $$") for _ in range(4)]
    assert {result["stdout"] for result in seen} == {"/dev/shm:\n\n/tmp:\n2\n"}


def test_standbys_keep_to_their_memory_budget():
    with Host(config='[host]\nstandby_memory = "30MiB"') as host:
        mcp = host.mcp()
        for number in range(12):
            mcp.python("print(1)", user_id=f"user{number}").prints("1\n")
        standbys = [jail for jail in json.loads(host.cli("ps", "--all", "--json").stdout) if jail["kind"] == "standby"]
        assert 0 < sum(jail["memory_bytes"] for jail in standbys) <= 30 << 20
        assert "user11" in {jail["user"] for jail in standbys}


@pytest.fixture(scope="module")
def _steered():
    with Host() as host:
        yield host, host.mcp()


@pytest.fixture
def with_env(_steered):
    """Gives a new user's front end, under a policy with this [env], and a way to wait for their standby's label."""
    host, mcp = _steered

    def standbys():
        jails = json.loads(host.cli("ps", "--all", "--json").stdout)
        return [jail["label"] for jail in jails if (jail["user"], jail["kind"]) == (mcp.user, "standby")]

    def apply(env):
        mcp.user = new_user()
        host.policy.write_text(f"[env]\n{env.replace('HOME/', f'/workspaces/{mcp.user}/')}")
        assert host.cli("policy", "reload").returncode == 0
        return mcp, lambda: until(standbys, "a standby")

    return apply


PYTHON_HOOK = "lib/sitecustomize.py", "open('runs', 'a').write('x')"
NODE_HOOK = "hook.js", "require('fs').appendFileSync('runs', 'x')"


@pytest.mark.parametrize(
    ("language", "env", "hook"),
    [
        ("python", 'PYTHONPATH = "lib"', PYTHON_HOOK),
        ("python", 'PYTHONPATH = "/opt/none:HOME/lib"', PYTHON_HOOK),
        ("node", 'NODE_OPTIONS = "--require ./hook.js"', NODE_HOOK),
        ("bash", 'BASH_ENV = "hook.sh"', ("hook.sh", "printf x >>runs")),
    ],
)
def test_a_policys_variables_never_make_a_standby_run_workspace_code(with_env, language, env, hook):
    mcp, standbys = with_env(env)
    mcp.write(*hook)
    for runs in ("x", "xx"):
        mcp.code(language, "\n").prints("")
        assert standbys() == [""]  # a jail is ready, with no interpreter in it
        mcp.read("runs").has(content=runs)


@pytest.mark.parametrize(
    ("language", "name"),
    [("python", "LD_LIBRARY_PATH"), ("python", "__PYVENV_LAUNCHER__"), ("bash", "POSIXLY_CORRECT")],
)
def test_a_variable_that_steers_an_interpreters_start_keeps_it_from_starting_ahead(with_env, language, name):
    mcp, standbys = with_env(f'{name} = "lib"')
    mcp.code(language, "\n").prints("")
    assert standbys() == [""]


def test_an_ordinary_variable_costs_no_standby(with_env):
    mcp, standbys = with_env('COLOUR = "blue"')
    mcp.python("pass").prints("")
    assert standbys() == ["python"]
    mcp.python("import os; print(os.environ['COLOUR'])").prints("blue\n")


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", "import os; print(os.environ['ME'])"), ("node", "console.log(process.env.ME)"), ("bash", "echo $ME")],
)
def test_source_in_a_variable_is_filled_in_on_every_call(with_env, language, code):
    mcp, standbys = with_env('ME = "{source}"')
    first = mcp.code(language, code)["stdout"]
    standbys()
    assert first.startswith("/code/main.") and mcp.code(language, code)["stdout"] == first


def test_an_added_languages_shared_variables_never_make_a_standby_run_workspace_code(tmp_path):
    shared = '[shared_env]\nPYTHONPATH = "{home}/lib"'
    (tmp_path / "added.toml").write_text(f'name = "added"\nsource = "a"\nrequires = ["/bin/sh"]\nrun = ["a"]\n{shared}')
    with Host(config=f'languages = "{tmp_path}"') as host:
        mcp = host.mcp()
        mcp.write(*PYTHON_HOOK)
        mcp.python("pass").prints("")
        jails = json.loads(host.cli("ps", "--all", "--json").stdout)
        assert [jail["label"] for jail in jails if jail["kind"] == "standby"] in ([], [""])
        mcp.read("runs").has(content="x")


def test_a_burst_of_calls_leaves_as_many_standbys(mcp, warm):
    command = "touch $HOSTNAME$RANDOM$RANDOM; for _ in {1..600}; do (($(ls | wc -l) == 4)) && break; sleep 0.05; done"
    for call in [mcp.begin("run_shell_command", command=command) for _ in range(4)]:
        mcp.finish(call).prints("")
    until(lambda: list(warm.standbys().values()).count("bash") == 4, "four standbys")
