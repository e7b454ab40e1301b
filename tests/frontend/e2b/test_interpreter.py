"""The code interpreter, through the real SDKs."""

import pytest


def test_python_keeps_its_state_and_tells_output_values_and_errors_apart(sdk):
    sdk(
        r"""
        box, heard = await Interpreter.create(envs={"A": "sandbox's", "PYTHONPATH": "/workspace"}), []
        run = await box.run_code("import os, sys\nx = 41\nprint('a', 1)\nprint('é\\u2028', file=sys.stderr)\nx + 1")
        assert (run.text, run.logs.stdout, run.logs.stderr, run.error) == ("42", ["a 1\n"], ["é\u2028\n"], None)
        assert (run.execution_count, (await box.run_code("x")).execution_count) == (1, 2)

        run = await box.run_code("def f():\n    return 1 / 0\nprint('before')\nf()", on_error=heard.append)
        assert (run.error.name, run.error.value, heard) == ("ZeroDivisionError", "division by zero", [run.error])
        assert "return 1 / 0" in run.error.traceback and "/jaild/" not in run.error.traceback
        assert (run.logs.stdout, run.logs.stderr) == (["before\n"], [])
        names = {"1 +": "SyntaxError", "sys.exit(2)": "SystemExit", "input()": "EOFError", "%no": "UsageError"}
        for code, name in names.items():
            assert (await box.run_code(code)).error.name == name

        both = "os.getenv('A') + ', ' + os.getenv('B', 'none')"
        assert (await box.run_code(both, envs={"A": "cell's", "B": "b=\n"})).text == "cell's, b=\n"
        assert (await box.run_code(both)).text == "sandbox's, none"
        assert (await box.run_code("!echo {x} >shared; pwd")).logs.stdout == ["/home/user\n"]
        assert (await box.run_code("!false")).error is None
        assert await box.files.read("shared") == "41\n"
        assert (await box.run_code("import asyncio\nawait asyncio.sleep(0, x)")).text == "41"
        """
    )


def test_results_come_in_every_format(newest):
    newest(
        r"""
        import base64
        box = await Interpreter.create()
        async def results(code):
            run = await box.run_code(code)
            assert not run.error and not run.logs.stderr, run
            return run.results

        shown = await results(
            "from IPython.display import HTML, JSON, SVG, Latex, Markdown\n"
            "display(HTML('<b>é</b>'), SVG('<svg/>'), Markdown('# a'), Latex('$x$'), JSON({'a': 1}))\n"
            "display({'text/csv': 'a,b'}, raw=True)\n"
            "{'n': [1, float('nan')], 2: '\\ud800'}"
        )
        assert [each.is_main_result for each in shown] == [False] * 6 + [True]
        forms = [shown[0].html, shown[1].svg, shown[2].markdown, shown[3].latex, shown[4].json, shown[5].extra]
        assert forms == ["<b>é</b>", "<svg/>", "# a", "$x$", {"a": 1}, {"text/csv": "a,b"}]
        assert shown[6].json == {"n": [1, None], "2": "?"}
        assert (await results("loop = []; loop.append(loop); loop"))[0].text == "[[...]]"

        (table,) = await results(
            "import pandas as pd\n"
            "pd.DataFrame({'a': [1, 2], 'b': [0.5, None], 'c': pd.to_datetime(['2020-01-02', None])})"
        )
        assert table.data == {"a": [1, 2], "b": [0.5, None], "c": ["2020-01-02 00:00:00", None]}
        assert "<table" in table.html and "NaN" in table.text

        (picture,) = await results("from PIL import Image\nImage.new('RGB', (3000, 2))")
        assert base64.b64decode(picture.png)[16:20] == (3000).to_bytes(4)
        line, scatter, bar, pie, boxes, both = await results(
            "import matplotlib.pyplot as plt\n"
            "plt.plot([1, 2], [3, 4], label='up'); plt.title('T'); plt.xlabel('Time (s)'); plt.show()\n"
            "plt.scatter(pd.to_datetime(['2020-01-02']), [5]); plt.show()\n"
            "plt.bar(['a', 'b'], [1, 2]); plt.show()\n"
            "plt.pie([1, 3], labels=['a', 'b']); plt.show()\n"
            "plt.boxplot([[1, 2, 3, 4, 50]], tick_labels=['a']); plt.show()\n"
            "plt.subplots(1, 2)[1][0].plot([1]); plt.savefig('saved.png')"
        )
        assert all(base64.b64decode(each.png).startswith(b"\x89PNG") for each in (line, scatter, bar, pie, boxes, both))
        chart = line.chart
        assert (chart.type, chart.title, chart.x_unit, chart.x_scale) == ("line", "T", "s", "linear")
        assert [(each.label, each.points) for each in chart.elements] == [("up", [(1, 3), (2, 4)])]
        assert (scatter.chart.x_scale, scatter.chart.elements[0].points) == ("datetime", [("2020-01-02T00:00:00", 5)])
        assert [(each.label, each.value) for each in bar.chart.elements] == [("a", 1), ("b", 2)]
        assert [(each.label, each.angle) for each in pie.chart.elements] == [("a", 90), ("b", 270)]
        assert list(vars(boxes.chart.elements[0]).values()) == ["a", 1, 2, 3, 4, 4, [50]]
        assert [each.type for each in both.chart.elements] == ["line", "unknown"]
        (figure,) = await results("figure, axes = plt.subplots(); axes.plot([1]); figure")
        assert figure.is_main_result and figure.png

        run = await box.run_code("display('x' * (25 << 20)); 'after'")
        assert (run.text, len(run.results), "over 24 MiB was dropped" in run.logs.stderr[0]) == ("after", 1, True)
        assert (await box.run_code("raise ValueError('x' * (13 << 20))")).error.name == "ExitStatus"
        run = await box.run_code("pd.DataFrame({'a': range(1_000_001)})")
        assert run.results[0].html and run.results[0].data is None and "too large" in run.logs.stderr[0]
        """
    )


def test_output_streams_and_a_caller_who_leaves_interrupts_the_code_but_keeps_the_state(sdk):
    sdk(
        r"""
        import os
        box = await Interpreter.create()
        other = e2b.Sandbox.connect(box.sandbox_id)
        waiting = "import os, time\nx = 1\nprint('now')\nwhile not os.path.exists('heard'): time.sleep(0.01)"
        run = await box.run_code(waiting, on_stdout=lambda message: other.files.write("heard", message.line) and None)
        assert run.error is None
        with raises(e2b.TimeoutException):
            await box.run_code("time.sleep(600)", timeout=0.5)
        run = await box.run_code("x")
        assert (run.text, run.error, run.logs.stderr) == ("1", None, [])
        """
    )


@pytest.mark.long
def test_an_interpreter_that_ends_or_will_not_stop_is_replaced_and_the_loss_is_told(newest):
    newest(
        r"""
        box = await Interpreter.create()
        run = await box.run_code("x=1; echo last; exit 3", language="bash")
        assert (run.error.name, run.logs.stdout) == ("ContextEnded", ["last\n"]) and "exit status 3" in run.error.value
        run = await box.run_code("echo [$x]; x=2", language="bash")
        assert (run.logs.stdout, run.logs.stderr, run.execution_count) == (["[]\n"], [], 1)
        with raises(e2b.TimeoutException):
            await box.run_code("trap '' INT; sleep 600", language="bash", timeout=0.5)
        run = await box.run_code("echo [$x]", language="bash")
        assert run.logs.stdout == ["[]\n"] and "without its variables" in run.logs.stderr[0]
        """
    )


def test_the_first_cell_after_a_sandbox_lost_its_processes_is_told_so(newest):
    newest(
        r"""
        box = await Interpreter.create()
        assert (await box.run_code("x=1", language="bash")).logs.stderr == []
        await box.pause(keep_memory=False)
        box = await Interpreter.connect(box.sandbox_id)
        run = await box.run_code("echo [$x]", language="bash")
        assert run.logs.stdout == ["[]\n"] and "without its variables" in run.logs.stderr[0]
        assert (await box.run_code("true", language="bash")).logs.stderr == []
        copy = await Interpreter.create((await box.create_snapshot()).snapshot_id)
        assert (await copy.run_code("true", language="bash")).logs.stderr == []
        """
    )


def test_contexts_are_apart_and_can_be_listed_restarted_and_removed(sdk):
    sdk(
        r"""
        box = await Interpreter.create()
        assert [each.language for each in await box.list_code_contexts()] == ["python", "javascript"]
        one = await box.create_code_context(cwd="/tmp", language="js")
        two = await box.create_code_context(language="bash")
        assert (one.language, one.cwd, two.cwd) == ("javascript", "/tmp", "/home/user")
        assert (await box.run_code("let x = 1; process.cwd()", context=one)).text == "/tmp"
        await box.run_code("x=1", context=two)
        assert (await box.run_code("echo [$x]", language="bash")).logs.stdout == ["[]\n"]
        await box.restart_code_context(one)
        assert (await box.run_code("x", context=one)).error.name == "ReferenceError"
        assert (await box.run_code("echo [$x]", context=two)).logs.stdout == ["[1]\n"]
        await box.remove_code_context(one)
        assert one.id not in [each.id for each in await box.list_code_contexts()]
        for gone in (box.remove_code_context, box.restart_code_context, lambda each: box.run_code("1", context=each)):
            with raises(e2b.NotFoundException, "no context"):
                await gone(one)
        with raises(e2b.SandboxException, "no interpreter for 'r'"):
            await box.run_code("1", language="r")
        with raises(e2b.SandboxException, "cannot be entered"):
            await box.create_code_context(cwd="/nowhere")
        await box.remove_code_context(await box.create_code_context(cwd="not/yet", language="bash"))
        assert await box.files.exists("/home/user/not/yet")
        """
    )


def test_javascript_typescript_and_bash_run_as_cells(newest):
    newest(
        r"""
        box = await Interpreter.create(envs={"A": "sandbox's"})
        js = lambda code, **options: box.run_code(code, language="javascript", **options)
        run = await js("import os from 'node:os'\nconst x = await Promise.resolve(2); console.log('a'); ({ x })")
        assert (run.text, run.results[0].json, run.logs.stdout) == ("{ x: 2 }", {"x": 2}, ["a\n"])
        run = await js("throw new RangeError(`bad ${x}`)")
        assert (run.error.name, run.error.value, run.logs.stderr) == ("RangeError", "bad 2", [])
        assert "main2.js:1" in run.error.traceback and (await js("1 +")).error.name == "SyntaxError"
        assert [(await js("process.env.A", envs=envs)).text for envs in ({"A": "a=b"}, None)] == ["a=b", "sandbox's"]
        run = await js("display({ [Symbol.for('Jupyter.display')]: () => ({ 'image/png': Buffer.from('x') }) })")
        assert (run.results[0].png, run.text) == ("eA==", None)
        with raises(e2b.TimeoutException):
            await js("while (true);", timeout=0.5)
        assert (await js("x")).text == "2"

        ts = lambda code: box.run_code(code, language="ts")
        await ts("import { join, ParsedPath } from 'node:path'\nenum E { A = 7 }\nconst n: number = await 1")
        assert (await ts("interface I { a: string }\nconst i: I = { a: join('a', `${E.A + n}`) }\ni.a")).text == "a/8"
        assert (await ts("const a: = 1")).error.name == "SyntaxError"

        bash = lambda code, **options: box.run_code(code, language="bash", **options)
        run = await bash("cd /tmp; x=1; printenv A B; false", envs={"A": "it's", "B": "b", "UID": "5"})
        assert (run.logs.stdout, run.error.name, run.error.value) == (["it's\nb\n"], "ExitStatus", "1")
        assert (await bash("set -u; echo $unset")).error.value != "0"
        run = await bash("echo $x $PWD ${B-none}; printenv A")
        assert (run.logs.stdout, run.error) == (["1 /tmp none\nsandbox's\n"], None)
        """
    )


def test_a_package_that_a_cell_installs_can_be_imported_and_later_output_never_blocks(newest):
    newest(
        r"""
        import io, zipfile
        with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
            archive.writestr("tiny.py", "ANSWER = 42")
            archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
            archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            archive.writestr("tiny-1.dist-info/RECORD", "")
        box = await Interpreter.create()
        await box.files.write("tiny-1-py3-none-any.whl", wheel.getvalue())
        run = await box.run_code("!pip install --no-index tiny-1-py3-none-any.whl\nimport tiny\ntiny.ANSWER")
        assert run.text == "42" and "Successfully installed" in "".join(run.logs.stdout)

        await box.run_code("import os; os.system('(until [ -e go ]; do :; done; seq 200000; >done) &')")
        await box.files.write("go", "")
        await until(lambda: box.files.exists("done"))
        run = await box.run_code("1")
        assert "".join(run.logs.stdout).endswith("200000\n") and "were dropped" in run.logs.stderr[0]
        """
    )


def test_the_interpreter_in_javascript(javascript):
    javascript(
        r"""
        const box = await Interpreter.create(), heard = []
        const listening = { onStdout: ({ line }) => heard.push(line) }
        const run = await box.runCode('x = 1; print("é"); display([x]); x + 1', listening)
        assert.deepEqual([run.text, run.results[0].json, heard, run.executionCount], ['2', [1], ['é\n'], 1])
        assert.equal((await box.runCode('1 / 0')).error.name, 'ZeroDivisionError')
        await assert.rejects(box.runCode('import time; time.sleep(600)', { timeoutMs: 500 }), e2b.TimeoutError)
        const order = await Promise.all([1, 2, 3].map(() => box.runCode('x += 1; x')))
        assert.deepEqual(order.map(({ text }) => text).sort(), ['2', '3', '4'])

        const context = await box.createCodeContext({ language: 'typescript', cwd: '/tmp' })
        assert.equal((await box.runCode('process.env.A as string', { context, envs: { A: 'a' } })).text, 'a')
        assert.ok((await box.listCodeContexts()).some(({ id }) => id === context.id))
        let restarting
        const onStdout = () => { restarting = box.restartCodeContext(context) }
        const cut = await box.runCode('console.log(1); await new Promise(() => {})', { context, onStdout })
        await restarting
        assert.equal(cut.error.name, 'ContextRestarting')
        await box.removeCodeContext(context)
        await assert.rejects(box.runCode('1', { context }), e2b.NotFoundError)
        let killing
        const last = box.runCode('print(1); time.sleep(600)', { onStdout: () => { killing = box.kill() } })
        await assert.rejects(last, e2b.TimeoutError)
        await killing
        """
    )
