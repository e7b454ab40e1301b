"""Notebook habits work in a Python context."""

import base64
import io
import zipfile

import pytest

from tests.support import Host


@pytest.fixture
def run(mcp):
    return lambda code, **more: mcp.python(code, context="c", **more)


def wheel(mcp, version):
    info, buffer = f"late-{version}.dist-info", io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("late.py", f"VERSION = {version}")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: late\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    mcp.write(
        name := f"late-{version}-py3-none-any.whl", base64.b64encode(buffer.getvalue()).decode(), encoding="base64"
    )
    return name


def test_magics_and_shell_lines_print_in_order_and_leave_no_file(mcp, run):
    run("n = 2; print(1)\n!echo {n}\n%matplotlib inline\ndisplay(3)\nlines = !echo 4\nlines").prints("1\n2\n3\n['4']\n")
    run("%%bash\ncat", stdin="in").prints("in")
    run("%%capture out\nprint(1)\n!echo 2").prints("")
    run("out.stdout").prints("'1\\n2\\n'\n")
    assert "Wall time" in run("%time timed = 5")["stdout"]
    assert "number of items" in (page := run("len?")["stdout"]) and "\x1b" not in page
    run("%cd -q /tmp\n!pwd\ntimed").prints("/tmp\n5\n")
    run("s = '''\n>>> a\n!b\n'''; s").prints("'\\n>>> a\\n!b\\n'\n")
    mcp.sh("ls -A").prints("")


def test_a_failure_in_a_magic_or_a_shell_line_is_not_hidden(run):
    run("!exit 3").has(status="error", exitCode=3)
    run("%%bash\nexit 4").has(status="error", exitCode=4)
    run("!exit 5\nprint('on')").prints("on\n").notes("exit code 5")
    run("lines = !exit 6").notes("exit code 6")
    assert "not found" in run("%nothing").has(status="error")["stderr"]
    assert "ZeroDivisionError" in run("%time 1 / 0").has(status="error")["stderr"]
    error = run("\n\n!true\n1 / 0").has(stdout="", exitCode=1)["stderr"]
    assert "line 4" in error and "IPython" not in error and "\x1b" not in error
    run("exit(7)").has(exitCode=7, stderr="", contextFresh=False)


def test_display_gives_text_or_a_picture(run):
    run("from IPython.display import HTML, SVG, Image, Markdown; import PIL.Image")
    run("display(HTML('<b>a</b>'), Markdown('# b'), 'c')").prints("<b>a</b>\n# b\n'c'\n")
    shown = run(
        "PIL.Image.new('RGB', (1, 1)).save('/tmp/a.jpg'); display(Image('/tmp/a.jpg'), PIL.Image.new('CMYK', (2, 1)))\n"
        "PIL.Image.new('L', (3136, 2)).show(); PIL.Image.new('P', (4, 1))"
    )
    assert [image["width"] for image in shown["images"]] == [1, 2, 1568, 4]
    run("SVG('<svg/>')").notes("not shown")
    table = run("import pandas; display(pandas.DataFrame([range(60)]))")["stdout"]
    assert [line.split()[-60:] for line in table.splitlines()] == [list(map(str, range(60)))] * 2


def test_a_cell_s_figures_are_shown_once_each(run):
    assert len(run("import matplotlib.pyplot as plt; plt.plot([1]);").prints("").images) == 1
    assert not run("1").images
    for ending in (
        "fig",
        "plt.show()",
        "display(fig); plt.show()",
        "fig.show()",
        "plt.savefig('a.png', dpi=20)",
        "1 / 0",
    ):
        assert len(run(f"fig = plt.figure(figsize=(1, 1)); fig.text(0, 0, 'a')\n{ending}").images) == 1, ending
    assert len(run("fig").images) == 1
    assert run("plt.savefig('b.png')").notes("last one shown")["images"][0]["width"] == 100


def test_one_event_loop_lasts_across_cells_and_runs_between_them(mcp, run):
    run(
        "import asyncio, decimal, os\nasync def wait(name):\n"
        "    while not os.path.exists(name): await asyncio.sleep(0.01)\n"
        "    open('seen', 'w').close(); return 6\n"
        "task = asyncio.create_task(wait('go'))"
    ).prints("")
    mcp.sh("touch go; until [ -e seen ]; do sleep .02; done").prints("")
    run("await task").prints("6\n")
    run("decimal.getcontext().prec = 5; await wait('go') + asyncio.run(wait('go'))").prints("12\n")
    run("asyncio.run(wait('go')), decimal.getcontext().prec").prints("(6, 5)\n")
    assert run("%%time\nawait wait('go')")["stdout"].startswith("6\nWall time")
    assert run("%time n = await wait('go')\nn + await wait('go')")["stdout"].endswith(" s\n12\n")
    run("try: await wait('never')\nfinally: print('undone')", timeout_seconds=0.5).has(stdout="undone\n")


def test_the_streams_come_back_after_a_cell_that_spoils_them(run):
    run("import io, os, sys")
    for code in (
        "sys.stdout.close(); sys.stderr.close(); sys.stdin.close()",
        "sys.stdout = sys.stderr = sys.stdin = io.StringIO()",
        "sys.stdout = None; del sys.stderr",
        "os.close(0); os.close(1); os.close(2)",
        "os.dup2(os.open(os.devnull, os.O_WRONLY), 1);",
        "with open(1, 'w'): pass",
        "sys.stdout.detach();",
    ):
        run(code).has(status="ok").notes("restored")
        run("print(input()); print(2, file=sys.stderr)\n!echo 3", stdin="1").prints("1\n3\n").has(stderr="2\n")
    run("sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print(1)\n!echo 2\n3").prints("1\n2\n3\n").has(notes=[])
    run("sys.stdout = io.StringIO(); 4").prints("4\n")
    assert "ZeroDivisionError" in run("sys.stderr.close(); 1 / 0")["stderr"]


def test_an_edited_module_is_reloaded(mcp, run):
    mcp.write("rates.py", "RATE = 1\ndef f(): return 1")
    run("import rates; from rates import f; f()").prints("1\n")
    mcp.sh("sed -i s/1/2/ rates.py")
    run("rates.RATE, f()").prints("(2, 2)\n").notes("rates.py changed, and was reloaded")
    run("open('rates.py', 'w').write('def (');").notes("old code")
    run("f()").prints("2\n").notes("SyntaxError")
    mcp.write("rates.py", "RATE = 3")
    run("import rates; rates.RATE").prints("3\n").has(notes=[])


def test_workspace_files_may_be_named_like_modules_that_ipython_needs(mcp, run):
    mcp.sh("for n in asyncio code inspect json pdb profile pygments timeit token traitlets; do echo V=1 >$n.py; done")
    mcp.write("lexer.py", "from token import V")
    run("%timeit -q -n1 -r1 1\nlen?\n!true").has(status="ok", stderr="")
    run("import code, profile, lexer; code.V + profile.V + lexer.V").prints("3\n")


@pytest.mark.long
def test_a_package_installed_by_pip_can_be_imported_and_an_upgrade_is_named(mcp, run):
    run(f"%pip install -q --no-index {wheel(mcp, 1)}\nimport late; late.VERSION").prints("1\n")
    run(f"%pip install -q --no-index {wheel(mcp, 2)}").notes("late was imported before")


@pytest.mark.long
@pytest.mark.parametrize("policy", ['extends = "strict"', '[system]\nhost_packages = ["python"]'])
def test_contexts_work_under_other_policies(policy):
    with Host(policy) as host:
        host.mcp().python("!echo a\nimport asyncio; await asyncio.sleep(0, 1)", context="c").prints("a\n1\n")
