"""Ordinary programs work in a jail as they do outside."""

import pytest

from tests.support import Host

SHELL = {
    "locale and time zones": ("TZ=Asia/Tokyo date -d @0 +%H; s='žluť'; echo ${#s}", "09\n4\n"),
    "account": ("whoami; id -gn; [ ~sandbox = $PWD ] && echo home", "sandbox\nsandbox\nhome\n"),
    "alternatives": ("echo 6 7 | awk '{print $1*$2}'", "42\n"),
    "standard streams reopen": ("echo a >/dev/stdout; cat <(echo b) /dev/stdin", "a\nb\n"),
    "sigpipe": ('yes | head -n1; echo "${PIPESTATUS[0]}"', "y\n141\n"),
    "script in tmp": ("printf '#!/bin/sh\\necho ran' >/tmp/s; chmod +x /tmp/s; /tmp/s", "ran\n"),
    "no requoting": ("cat <<'X'\nit's $HOME `id` {source} !!\nX", "it's $HOME `id` {source} !!\n"),
    "saved on windows": ("\ufeffif true; then\r\n  echo hi\r\nfi\r\n", "hi\n"),
    "invalid utf-8": (r"printf 'a\377\0'", "a\ufffd\0"),
    "localhost": ("getent hosts $(hostname) | wc -l", "1\n"),
    "git": (
        "git init -q r && git -C r -c user.name=a -c user.email=a@b commit -q --allow-empty -m m && echo ok",
        "ok\n",
    ),
    "a helper that ends just after": ("echo a | tee >(cat >/dev/null)", "a\n"),
    "orphans are reaped": ("for i in $(seq 300); do (true &); sleep 0.002; done; echo done", "done\n"),
}

PYTHON = {
    "process pool": (
        "from multiprocessing import Pool\nif __name__ == '__main__':\n with Pool(2) as p: print(p.map(abs, [-4]))",
        "[4]\n",
    ),
    "asyncio": ("import asyncio; print(asyncio.run(asyncio.to_thread(abs, -1)))", "1\n"),
    "pty": ("import os; print(os.isatty(os.openpty()[1]))", "True\n"),
    "loopback": (
        "import socket\ns = socket.create_server(('localhost', 0))\n"
        "socket.create_connection(s.getsockname()).send(b'a'); print(s.accept()[0].recv(1))",
        "b'a'\n",
    ),
    "libraries": (
        "import numpy, pandas, requests, openpyxl, sqlite3, ssl; print(numpy.ones(9) @ numpy.ones(9))",
        "9.0\n",
    ),
}


@pytest.mark.parametrize(("command", "output"), SHELL.values(), ids=SHELL)
def test_shell(mcp, command, output):
    mcp.sh(command).prints(output).has(stderr="")


@pytest.mark.parametrize(("code", "output"), PYTHON.values(), ids=PYTHON)
def test_python(mcp, code, output):
    mcp.python(code).prints(output).has(stderr="")


def test_the_strict_policy_still_runs_the_same_programs():
    with Host('extends = "strict"') as host:
        mcp = host.mcp()
        for code, output in PYTHON.values():
            mcp.python(code).prints(output)
        mcp.code("node", "console.log(await 42)").prints("42\n")
        mcp.python("import ctypes; print(ctypes.CDLL(None).inotify_init())").prints("-1\n")
        assert mcp.call("get_session_info")["limits"]["memory"] == 512 << 20


def test_a_signal_is_reported_by_name(mcp):
    mcp.sh("kill -TERM $$; echo survived").has(stdout="", status="signal", signal="SIGTERM", exitCode=143)
    mcp.call("eval_code", language="sh", code="kill -SEGV $$").has(exit_code=None, signal="SIGSEGV")


def test_background_processes_do_not_hold_the_call(mcp):
    mcp.sh("setsid sleep 100 & echo started").prints("started\n").notes("start_job")


def test_stdin_may_be_large_or_unread(mcp):
    mcp.sh("wc -c", stdin="x" * 2_000_000).prints("2000000\n")
    mcp.sh("true", stdin="x" * 2_000_000).prints("")


def test_unnamed_code_imports_from_the_workspace_and_leaves_no_file(mcp):
    mcp.write("lib.mjs", "export let n = 1; export const bump = () => n++")
    mcp.write("main.js", "module.exports = 5")
    mcp.write("node_modules/pkg/index.js", "module.exports = 3")
    mcp.code("js", "import {n, bump} from './lib.mjs'; import p from 'pkg'; bump(); console.log(n, p)").prints("2 3\n")
    mcp.code("js", "import m from './main.js'; console.log(m, require('pkg'))").prints("5 3\n")
    mcp.code("js", "import('./lib.mjs').then(m => console.log(m.n, require('pkg')))").prints("1 3\n")
    assert [entry["path"] for entry in mcp.call("list_files")["files"]] == ["lib.mjs", "main.js", "node_modules"]
    mcp.write("helper.py", "N = 5")
    mcp.python("import helper; print(helper.N)").prints("5\n")


@pytest.mark.parametrize(
    "code",
    [
        "const t = require('worker_threads');\n"
        "t.isMainThread ? new t.Worker(__filename, {workerData: 2}) : console.log(require('./n.js') + t.workerData)",
        "import {Worker, isMainThread} from 'node:worker_threads'; import n from './n.js';\n"
        "isMainThread ? new Worker(new URL(import.meta.url)) : console.log(n + 2)",
        "process.send ? console.log(40 + +process.argv[2]) : require('child_process').fork(__filename, ['2'])",
        "const c = require('cluster'); c.isPrimary ? c.fork() : (console.log(42), c.worker.disconnect())",
    ],
    ids=["worker", "module worker", "fork", "cluster"],
)
def test_unnamed_node_code_can_start_itself_again(mcp, code):
    mcp.write("n.js", "module.exports = 40")
    mcp.code("node", code).prints("42\n")
    mcp.code("typescript", code).prints("42\n")


def test_node_reports_errors_in_both_module_styles(mcp):
    assert "SyntaxError" in mcp.code("js", "let x = = 1").has(exitCode=1)["stderr"]
    assert "Error: boom" in mcp.code("js", "await 1; throw new Error('boom')").has(exitCode=1)["stderr"]
    mcp.code("js", "await 1; process.exit()").has(exitCode=0)
    mcp.code("js", "await new Promise(() => {})").has(exitCode=13)


def test_named_code_is_saved_and_runs_from_there(mcp):
    mcp.write("a/helper.py", "N = 1")
    path = f"/workspaces/{mcp.user}/a/main.py"
    mcp.python("import helper; print(__file__)", filename="a/main.py").prints(f"{path}\n").has(filepath=path)
    mcp.code("bash", "echo $0", filename="-a b.sh").prints(f"/workspaces/{mcp.user}/-a b.sh\n")
    mcp.python("print(1)", filename="../x.py").refused(code="outside_workspace")


def test_working_directory_must_be_in_the_workspace(mcp):
    mcp.sh("mkdir d")
    mcp.sh("pwd", working_directory="d").prints(f"/workspaces/{mcp.user}/d\n")
    mcp.sh("true", working_directory="missing").refused("missing", "not_found")
    mcp.sh("true", working_directory="/etc").refused(code="outside_workspace")


def test_eval_code_sees_no_workspace_and_keeps_nothing(mcp):
    mcp.write("mine", "x")
    for _ in range(2):
        result = mcp.call("eval_code", language=" Shell ", code="ls -A . /workspaces /output; touch mark")
        result.has(language="bash", exit_code=0, stdout=".:\n\n/output:\n\n/workspaces:\n")


def test_unnamed_code_imports_from_its_working_directory(mcp):
    mcp.write("app/lib.py", "N = 1")
    mcp.write("app/lib.mjs", "export default 1")
    mcp.write("app/node_modules/pkg/index.js", "module.exports = 2")
    mcp.python("import lib; print(lib.N)", working_directory="app").prints("1\n")
    for language in ("node", "typescript"):
        code = "import n from './lib.mjs'; import p from 'pkg'; console.log(n, p, __dirname === process.cwd())"
        mcp.code(language, code, working_directory="app").prints("1 2 true\n")


def test_node_finds_global_packages_after_the_project_s_own(mcp):
    mcp.write("node_modules/both/index.js", "module.exports = 'own'")
    mcp.write(".local/lib/node_modules/both/index.js", "module.exports = 'global'")
    mcp.write(".local/lib/node_modules/tool/index.js", "module.exports = 1")
    code = "import tool from 'tool'; import both from 'both'; console.log(tool, require('tool'), both, require('both'))"
    for language, more in (("node", {}), ("typescript", {}), ("node", {"context": "c"})):
        mcp.code(language, code, **more).prints("1 1 own own\n")
