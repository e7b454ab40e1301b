"""What a Python or Node program shows reaches the result, or a note says that it did not."""

import base64
import shlex

import pytest

PLOT = "import matplotlib.pyplot as plt\ndef draw(width): plt.figure(figsize=(width, 1)).text(0, 0, 'a')\n"
FLOOD = "console.log('o'.repeat(1e6)); console.error('e'.repeat(1e6)); "


def widths(result):
    return [int.from_bytes(base64.b64decode(image["data"])[16:20]) for image in result.images]


@pytest.mark.parametrize("backend", ["Agg", *(pytest.param(name, marks=pytest.mark.long) for name in ("svg", "TkAgg"))])
def test_show_works_whichever_backend_is_chosen(mcp, backend):
    code = f"import matplotlib; matplotlib.use({backend!r})\n{PLOT}draw(1); plt.show(); draw(2); plt.show()"
    assert widths(mcp.python(code).has(stderr="", notes=[])) == [100, 200]


def test_a_figure_that_was_neither_shown_nor_saved_is_shown_at_the_end(mcp):
    code = "draw(1); plt.savefig('a.pdf'); draw(2); draw(3); plt.close(); plt.figure(); draw(4); 1 / 0"
    assert widths(mcp.python(PLOT + code)) == [200, 400]


def test_saving_after_show_does_not_make_a_blank_file(mcp):
    result = mcp.python(PLOT + "draw(1); plt.show(); plt.savefig('a.png', dpi=50)")
    assert widths(result) == [100, 50]


def test_python_started_from_the_shell_shows_pictures_up_to_the_limit(mcp):
    code = f"from PIL import Image; Image.new('L', (7, 7)).show()\n{PLOT}for n in range(1, 5): draw(n)"
    result = mcp.sh(f"PYTHONPATH=src python3 -c {shlex.quote(code)}").has(stderr="").notes("at most 4")
    assert widths(result) == [7, 100, 200, 300]


def test_what_needs_a_browser_gets_a_note(mcp):
    mcp.python("import webbrowser; webbrowser.open('chart.html')").notes("chart.html was not opened")


def test_a_printed_table_keeps_its_columns(mcp):
    table = mcp.python("import pandas; print(pandas.DataFrame([range(60)]))")["stdout"]
    assert table.splitlines()[0].split() == list(map(str, range(60)))


@pytest.mark.parametrize("ending", ["process.exit(0)", "throw 1", "Promise.reject(1)"])
def test_node_s_output_survives_a_sudden_end(mcp, ending):
    for language, more in (("node", {}), ("typescript", {}), ("node", {"context": "c"})):
        assert mcp.code(language, FLOOD + ending, **more).has(stdoutBytes=1_000_001)["stderrBytes"] > 1_000_000
    mcp.write("a.js", FLOOD + ending)
    assert int(mcp.sh("node a.js 2>&1 | (sleep .3; wc -c)")["stdout"]) > 2_000_000


@pytest.mark.long
def test_an_npm_script_s_output_survives_exit(mcp):
    mcp.write("a.mjs", FLOOD + "process.exit(0)")
    mcp.write("package.json", '{"scripts": {"a": "node a.mjs"}}')
    mcp.sh("npm run -s a 2>&1 | (sleep 1; wc -c)").prints("2000002\n")


def test_a_figure_lost_to_a_time_out_gets_a_note(mcp):
    code = "from PIL import Image; Image.new('L', (7, 7)).show(); import time; time.sleep(60)"
    mcp.python(code, timeout_seconds=1).has(status="timeout").notes("figure")


def test_replacing_node_s_options_gets_a_note_when_output_is_at_risk(mcp):
    mcp.write("a.js", FLOOD + "process.exit(0)")
    mcp.sh("NODE_OPTIONS=--no-warnings node a.js").notes("$NODE_OPTIONS")
    mcp.sh("NODE_OPTIONS=--no-warnings node -p 1").has(notes=[])
