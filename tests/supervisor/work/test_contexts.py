"""Live interpreters."""

import pytest

from tests.support import Host, pids_of, unique_sleep, until

SET = {"python": "x = 42", "node": "let x = 42", "bash": "declare x=42"}
GET = {"python": "x", "node": "x", "bash": "echo $x"}
SHELL_OUT = {
    "python": "import os; os.system({!r});",
    "node": "void require('child_process').execSync({!r}, {{stdio: 'inherit'}})",
    "bash": "sh -c {!r}",
}
every_language = pytest.mark.parametrize("language", SET)


def context(mcp, language):
    return lambda code, **more: mcp.code(language, code, context="c", **more)


@pytest.mark.parametrize(
    ("language", "failures", "endless"),
    [
        (
            "python",
            ["1 / 0", "def (", "import sys; sys.exit(3)", "input()"],
            [
                "while True: pass",
                "import asyncio; await asyncio.sleep(60)",
                "import time\ntry: time.sleep(60)\nexcept: time.sleep(60)",
            ],
        ),
        (
            "node",
            ["null.a", "let (", "throw 1", "await Promise.reject(1)", "Promise.reject(1); 0", "import {no} from 'fs'"],
            ["while (true);", "await new Promise(() => {})", "require('child_process').execSync('sleep 60')"],
        ),
        (
            "bash",
            ["false", "if then", "no-such-command", "return 4", "set -e; f() { false; x=0; }; f; x=0"],
            [
                "set +e; sleep 60; x=0",
                "f() { while :; do :; done; }; g() { f; x=0; }; g; x=0",
                "y=$(sleep 60 | cat); x=0",
            ],
        ),
    ],
)
def test_state_survives_errors_and_time_outs(mcp, language, failures, endless):
    run = context(mcp, language)
    run(SET[language]).prints("").has(contextFresh=True, stderr="")
    for code in failures:
        assert "jaild" not in run(code).has(status="error")["stderr"], code
    for code in endless:
        run(code, timeout_seconds=0.3).has(status="timeout").notes("keeps its state")
    run(GET[language]).prints("42\n").has(contextFresh=False, stderr="")


@every_language
def test_children_get_the_call_s_input_and_no_other_descriptor(mcp, language):
    run = context(mcp, language)
    for text in ("one\n", "two\n", ""):
        run(SHELL_OUT[language].format("cat; ls /proc/self/fd"), stdin=text).prints(text + "0\n1\n2\n3\n")


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", "print('x' * 300000)"), ("node", "console.log('x'.repeat(300000))"), ("bash", "printf %300001s")],
)
def test_all_of_a_cell_s_output_belongs_to_its_own_call(mcp, language, code):
    run = context(mcp, language)
    run(code).has(stdoutBytes=300001, stdoutTruncated=True)
    run("").prints("")


@pytest.mark.parametrize(
    ("language", "code"), [("python", "import os; os._exit(3)"), ("node", "process.exit(3)"), ("bash", "exit 3")]
)
def test_the_result_says_when_the_state_is_lost(mcp, language, code):
    run = context(mcp, language)
    run(code).has(status="error", exitCode=3).notes("state is lost")
    run(SET[language]).prints("").has(contextFresh=True)


def test_a_cell_that_ignores_the_interrupt_is_killed(mcp):
    run = context(mcp, "bash")
    run("trap '' INT; echo hi; sleep 60", timeout_seconds=0.5).has(status="timeout", stdout="hi\n").notes("is lost")
    run("true").has(contextFresh=True)


def test_an_interpreter_that_died_between_calls_is_replaced_before_the_next(mcp):
    run = context(mcp, "bash")
    run("(until [ -e go ]; do sleep .02; done; kill -9 $$) &")
    mcp.write("go", "")
    until(lambda: not mcp.call("get_session_info")["contexts"])
    run("echo hi").prints("hi\n").has(contextFresh=True)


def test_running_out_of_memory_loses_only_the_context():
    with Host('[limits]\nmemory = "96MiB"') as host:
        run = context(host.mcp(), "python")
        run("x = b'x' * (300 << 20)").has(status="out_of_memory").notes("state is lost")
        run("1").prints("1\n").has(contextFresh=True)


def test_calls_run_in_the_order_that_they_were_sent(mcp):
    cells = ["seen = []", *(f"seen.append({n})" for n in range(40)), "seen"]
    calls = [mcp.begin("execute_code", language="python", code=code, context="c") for code in cells]
    [mcp.finish(call) for call in calls][-1].prints(f"{list(range(40))}\n")


def test_a_cancelled_call_interrupts_its_cell_and_keeps_the_state(mcp):
    sleep = unique_sleep()
    call = mcp.begin("execute_code", language="bash", code=f"x=1; {sleep}; x=2", context="c")
    until(lambda: pids_of(sleep))
    mcp.send({"method": "notifications/cancelled", "params": {"requestId": call}})
    context(mcp, "bash")("echo $x").prints("1\n")


def test_stop_job_ends_a_context_in_the_middle_of_a_cell(mcp):
    sleep = unique_sleep()
    call = mcp.begin("execute_code", language="bash", code=sleep, context="c")
    until(lambda: pids_of(sleep))
    [listed] = mcp.call("get_session_info")["contexts"]
    queued = mcp.begin("execute_code", language="bash", code="true", context="c")
    mcp.call("write_job", job_id=listed["jobId"], input="x").refused("execute_code")
    mcp.call("stop_job", job_id=listed["jobId"]).has(status="cancelled")
    mcp.finish(call).has(status="cancelled")
    mcp.finish(queued).refused("before this ran")
    until(lambda: not pids_of(sleep))


def test_a_context_keeps_to_one_language_that_has_them(mcp):
    context(mcp, "bash")("true")
    context(mcp, "python")("1").refused("runs bash", "conflict")
    mcp.code("sh", "true", context="other").refused("has no contexts")


def test_a_refused_cell_leaves_the_context_new_and_a_filename_is_saved(mcp):
    run = context(mcp, "python")
    run("1", filename="../out.py").refused("outside")
    run("1", filename="cell.py").prints("1\n").has(contextFresh=True, filesChanged=["cell.py"])


def test_python_behaves_as_a_notebook(mcp):
    run = context(mcp, "python")
    run("print('a'); 'b'").prints("a\n'b'\n")
    run("_ * 2;").prints("")
    run("import asyncio\nawait asyncio.sleep(0, 7)").prints("7\n")
    run("asyncio.run(asyncio.sleep(0, 8))").prints("8\n")
    run("def half(n):\n    return 1 / n").prints("")
    run("import multiprocessing\nwith multiprocessing.Pool(2) as pool: print(pool.map(half, [2]))").prints("[0.5]\n")
    run("import os\nif pid := os.fork(): os.waitpid(pid, 0)").prints("")
    run("input()", stdin="é\n").prints("'é'\n")
    lines = run("half(0)")["stderr"].splitlines()
    assert lines[1].startswith('  File "/code/') and "    return 1 / n" in lines


def test_python_imports_what_was_written_or_installed_after_it_started(mcp):
    run = context(mcp, "python")
    run("import mine").has(status="error")
    mcp.write("mine.py", "value = 1")
    run("import mine; mine.value").prints("1\n")
    install = "import os, site; os.makedirs(d := site.getusersitepackages()); open(d + '/late.py', 'w').write('v = 2')"
    run(f"{install}\nimport late; late.v").prints("2\n")


def test_node_takes_declarations_again_imports_and_await(mcp):
    run = context(mcp, "node")
    for code, printed in [
        ("const a = 1, {b, c: [d = 3]} = {b: 2, c: []}; let e; class K { m() { return f() } }", ""),
        ("let a = 10\nconst e = await Promise.resolve(5)\nfunction f() { return a + b + d + e }\nf()", "20\n"),
        ("g(); function g() { console.log(new K().m()) } function f() { return 'new' }", "new\n"),
        ("let e; e", ""),
        ("import fs, {existsSync as has} from 'node:fs'\nimport * as os from 'os'\nhas('.') && os.EOL", "'\\n'\n"),
        ("const crypto = require('crypto'), process = 1; typeof crypto.createHash", "'function'\n"),
        ("export const n = 2; export function h() { return import('os') }; (await h()).EOL.length + n // 3", "3\n"),
        ("for (var i = 0; i < 2; i++) { var kept = await i }", ""),
        ("i + kept", "3\n"),
        ("{a: 1, b}", "{ a: 1, b: 2 }\n"),
        ("for await (const v of [1]) console.log(v)", "1\n"),
        ("async function main() { await null; console.log('late') }\nmain()", "late\n"),
        ("fs.readFile('/etc/hostname', 'utf8', (_, text) => console.log(text.trim()))", "jail\n"),
    ]:
        run(code).has(stderr="").prints(printed)
    assert ".js:3" in run("const z = 1\nawait z\nz.a.b")["stderr"]
    run("let text = ''; for await (const piece of require('process').stdin) text += piece; text", stdin="in").prints(
        "'in'\n"
    )


def test_a_node_cell_waits_for_the_callbacks_of_slow_file_work(mcp):
    run = context(mcp, "node")
    for code, printed in [
        ("fs.writeFile('big', Buffer.alloc(20e6), (error) => console.log(error))", "null\n"),
        ("fs.readFile('big', (_, data) => console.log(data.length))", "20000000\n"),
        ("void fs.promises.readFile('big').then((data) => console.log(data.length))", "20000000\n"),
        ("fs.readFile('absent', (error) => console.log(error.code))", "ENOENT\n"),
    ]:
        run(f"const fs = require('fs')\n{code}").prints(printed).has(notes=[])


def test_node_loads_what_was_written_or_installed_after_a_failed_attempt(mcp):
    run = context(mcp, "node")
    mcp.write("node_modules/other/index.js", "")
    for code in ("require('late')", "import 'late'", "import './mine.mjs'"):
        run(code).has(status="error")
    mcp.write("node_modules/late/package.json", '{"main": "lib.js"}')
    mcp.write("node_modules/late/lib.js", "exports.v = 1")
    mcp.write("mine.mjs", "export default 2")
    run("import late from 'late'; import two from './mine.mjs'; require('late').v + late.v + two").prints("4\n")


def test_bash_keeps_functions_options_and_background_processes(mcp):
    run, sleep = context(mcp, "bash"), unique_sleep()
    run(f"f() {{ echo $1; }}; cd /tmp; set -euo pipefail; exec 3>log; {sleep} &").prints("")
    run("(exit 5); echo not").has(exitCode=5, stdout="")
    run("if false; then :; fi; false || f $PWD; echo hi >&3; cat log").prints("/tmp\nhi\n")
    run("false; echo not").has(exitCode=1, stdout="")
    run("sleep 60", timeout_seconds=0.2).notes("keeps its state")
    run("continue").prints("")
    run("break").prints("")
    run("set -x; f traced").prints("traced\n")
    assert "__jaild" not in run("f again").prints("again\n")["stderr"] and pids_of(sleep)


def test_node_says_when_work_is_left_over_and_keeps_its_streams(mcp):
    run = context(mcp, "node")
    run("void (timer = setInterval(() => {}, 1000))").notes("still pending")
    run("setTimeout(() => { throw 1 }); await new Promise(() => {})").has(exitCode=1).notes("left at an await")
    run("process.stdout.cork(); console.log(1)").prints("1\n").has(notes=[])
    run("void process.stdout.end('2')").prints("2")
    run("require('fs').closeSync(1)")
    run("console.log(3); process.stdout.write = () => true; 4").prints("3\n4\n")


def test_node_loads_an_edited_module_afresh(mcp):
    run, code = context(mcp, "node"), "import a from './a.mjs'; a + require('./c.js')"
    mcp.sh("echo \"export {default} from './b.mjs'\" >a.mjs; echo export default 1 >b.mjs; echo module.exports=1 >c.js")
    run(code).prints("2\n")
    mcp.sh("sed -i s/1/20/ b.mjs c.js")
    run(code).prints("40\n").notes("b.mjs")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import lib; print(lib.NAME, open('name').read(), end='')"),
        ("node", "console.log(require('./lib.js'), require('fs').readFileSync('name', 'utf8').trim())"),
        ("bash", "echo ${PWD##*/} $(<name)"),
    ],
)
def test_a_cell_runs_and_imports_in_its_working_directory_and_the_context_stays_there(mcp, language, code):
    run = context(mcp, language)
    for name in "ab":
        mcp.sh(f"mkdir {name}; cd {name}; echo {name} >name")
        mcp.write(f"{name}/lib.py", f"NAME = '{name}'")
        mcp.write(f"{name}/lib.js", f"module.exports = '{name}'")
        run(code, working_directory=name).prints(f"{name} {name}\n")
    run(code).prints("b b\n")
