"""Results fit what clients take, and what is cut can still be had."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaild.frontend.mcp import overdrawn, room
from tests.support import Host

BAR = "for i in range({}): print(f'\\r{{i:6}} ' + '=' * 40, end='')\n"
BARS = "print('before')\n" + BAR.format(30000) + "print('\\nbetween')\n" + BAR.format(30001) + "print('\\nafter')\n"
WITHOUT_BARS = f"before\n 29999 {'=' * 40}\nbetween\n 30000 {'=' * 40}\nafter\n"


def units(result):
    return len(result.text.encode("utf-16-le")) // 2


def write(stdout, stderr="b''"):
    return f"import sys\nsys.stdout.buffer.write({stdout})\nsys.stderr.buffer.write({stderr})\n"


def job(mcp, code, **arguments):
    mcp.write("job.py", code)
    return mcp.call("start_job", command="python3 job.py", wait_for="\0never", wait_seconds=50, **arguments)


@pytest.mark.parametrize("size", [9000, 32768, 100_000])
@pytest.mark.parametrize("unit", [b"x", b"\x01", b'"', b"\xff", "😀\n".encode(), b"\r\x01\n"], ids=ascii)
def test_a_result_fits_and_what_is_cut_is_saved(mcp, unit, size):
    data = f"({unit!r} * {size})[:{size}]"
    result = mcp.python(write(data, data))
    assert units(result) < 50_000
    for name in ("stdout", "stderr"):
        if result[f"{name}Truncated"]:
            result.notes(result[f"{name}File"])
            same = f"print(open({result[f'{name}File']!r}, 'rb').read() == {data})"
            mcp.python(same).prints("True\n")
        else:
            result.has(**{name: (unit * size)[:size].decode(errors="replace"), f"{name}File": None})


def test_long_file_names_and_notes_leave_room_for_the_streams(mcp):
    code = "import os\nd = '/'.join(['\\x01' * 200] * 4)\nos.makedirs(d)\n"
    code += "for i in range(200): open(f'{d}/{i}', 'w').close()\n"
    code += "open('/code/.notes', 'w').write(('\\x02' * 999 + '\\n') * 9)\n"
    result = mcp.python(code + write("b'\\1' * 2800", "b'\\1' * 99999")).notes("filesChanged has room")
    assert units(result) < 50_000 and result["filesChanged"]
    result.has(stdout="\1" * 2800, stdoutTruncated=False).notes(result["stderrFile"])


def test_one_full_stream_is_whole(mcp):
    mcp.python("print('x' * 32767)").prints("x" * 32767 + "\n").has(stdoutFile=None, notes=[])


@pytest.mark.parametrize("noise", [0, 3000, 100_000])
def test_the_ends_of_an_error_hold_the_verdict_and_the_end_of_each_stream(mcp, noise):
    code = "for i in range(200): open(f'part-{i:05}-of-the-report.csv', 'w').close()\n"
    result = mcp.python(code + write("b'.' * 99999 + b'1 FAILED'", f"b'w' * {noise} + b'the cause'") + "sys.exit(1)")
    kept = result.text[:5000] + result.text[-5000:]
    assert all(each in kept for each in ('"status":"error"', "1 FAILED", "the cause", *result["notes"]))


def test_eval_code_keeps_its_larger_size_and_declares_it(mcp):
    declared = mcp.tools()["eval_code"]["_meta"]["anthropic/maxResultSizeChars"]
    mcp.call("eval_code", language="python", code=write("b'x' * 262144")).has(stdout="x" * 262144)
    result = mcp.call("eval_code", language="python", code=write("b'\\1' * 262144")).has(stdout_truncated=True)
    assert units(result) < declared and mcp.read(result["stdout_file"], length=1)["size"] == 262144


def test_an_operator_s_larger_inline_output_is_honoured():
    with Host('[limits]\ninline_output = "128KiB"\n') as host:
        mcp = host.mcp()
        for size in (30_000, 131_072):
            mcp.python(write(f"b'a' * {size}", f"b'b' * {size}")).has(stdout="a" * size, stderr="b" * size)
        job(mcp, write("b'a' * 131072")).has(output="a" * 131072)


def test_real_lines_outlast_progress_bars_and_the_file_is_exact(mcp):
    result = mcp.python(BARS).prints(WITHOUT_BARS).has(stdoutTruncated=True).notes("drawn over")
    mcp.sh(f"tr -cd '\\r' <{result['stdoutFile']} | wc -c").prints("60001\n")


def test_a_short_progress_bar_is_exact(mcp):
    mcp.sh(r"printf '1\r2\r3\n'").prints("1\r2\r3\n").has(notes=[])
    job(mcp, r"print('1\r2\r3')").has(output="1\r2\r3\n")


def test_what_is_still_too_long_without_its_bars_keeps_both_ends(mcp):
    result = mcp.python(
        BAR.format(9000) + "for i in range(20000): print('\\nline', i, end='')\nprint()\n" + BAR.format(9000)
    )
    assert result["stdout"].count("=" * 40) == 2 and "bytes omitted" in result["stdout"]
    assert "line 0\n" in result["stdout"] and "line 19999\n" in result["stdout"]


@pytest.mark.parametrize("pty", [False, True])
def test_a_job_s_real_lines_outlast_its_progress_bars(mcp, pty):
    ended = job(mcp, BARS, pty=pty).has(output=WITHOUT_BARS, moreOutput=False).notes("drawn over")
    for tool in ("read_job", "stop_job"):
        mcp.call(tool, job_id=ended["jobId"]).has(output=WITHOUT_BARS, nextCursor=ended["nextCursor"])
    assert "\r     1 =" in mcp.call("read_job", job_id=ended["jobId"], exact=True).has(moreOutput=True)["output"]


@pytest.mark.parametrize("line", ["'\\1\\2\\3\\4' * 9", "'\\r1%\\r2%\\r' + 'é' * 30"])
def test_a_job_s_pages_fit_and_lose_no_line(mcp, line):
    last = job(mcp, f"for i in range(2500): print({line}, i)")
    assert units(last) < 50_000 and last["output"].endswith(" 2499\n")
    pages = [mcp.call("read_job", job_id=last["jobId"])]
    while pages[-1]["moreOutput"]:
        pages.append(mcp.call("read_job", job_id=last["jobId"], cursor=pages[-1]["nextCursor"]))
    assert max(map(units, pages)) < 50_000
    lines = "".join(page["output"] for page in pages).split("\n")[:-1]
    assert [int(each.split()[-1]) for each in lines] == list(range(2500))


def test_a_crowded_screen_and_its_page_fit_together(mcp):
    result = job(mcp, "print('\\1' * 50000 + ('x' + '\\U000e0100' * 5) * 4700)", pty=True).notes("top of `screen`")
    assert units(result) < 50_000


def redrawn(*pieces):
    canvas, left = overdrawn.Canvas(), b""
    for piece in pieces:
        left += piece
        left = left[canvas.feed(left, False) :]
    canvas.feed(left, True)
    return canvas.text


DRAWINGS = [
    ("a long frame\rshort\r\nnext\r", "short\nnext"),
    ("Working ⠋\b⠙\bdone 10%\b\b\b99%\n", "Working done 99%\n"),
    ("log\na 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[2Kb 2\n", "log\na 2\nb 2\n"),
    ("a 1\nb 1\r\x1b[2K\x1b[1A\x1b[2K\x1b[Gwarning\na 2\nb 2", "warning\na 2\nb 2"),
    ("\rout 1\n\rin 1\x1b[A\rout 2\n\rin 2\x1b[A\n\n", "out 2\nin 2\n"),
    ("x\ny\n\x1b[2F\x1b[Jz\n", "z\n"),
    ("n: \x1b71\x1b82\x1b[1D3", "n: 3"),
    ("\x1b[?25l\x1b[31m\x1b[Kred\x1b[m\x1b[K\x1b]0;title\x07 text\n", "red text\n"),
    ("error\n\x1b[H\x1b[2Jready", "error\nready"),
]


@pytest.mark.parametrize(("output", "left"), DRAWINGS)
def test_only_overdrawn_text_goes_wherever_the_output_is_cut(output, left):
    data = output.encode()
    assert {redrawn(data[:cut], data[cut:]) for cut in range(len(data))} == {left}


@given(st.lists(st.sampled_from([*"\r\n\bx", *(f"\x1b[{n}{c}" for n in ("", 999999) for c in "ABCDGJKHsu")])))
def test_no_output_grows_by_being_redrawn(pieces):
    data = "".join(pieces).encode()
    assert len(redrawn(data)) <= len(data)


async def test_output_that_takes_too_long_to_redraw_keeps_its_ends(monkeypatch):
    clock = iter(range(1000))
    monkeypatch.setattr(time, "thread_time", lambda: next(clock))
    data, asked = b"first\n" + b"\rframe" * 2_000_000 + b"\nlast", []

    async def read(offset, length):
        asked.append(length)
        return data[offset : offset + length]

    text = (await overdrawn.both_ends(read, 0, len(data), 1000)).text
    assert text.startswith("first\n") and text.endswith("frame\nlast") and "omitted" in text and sum(asked) < 2 << 20


@given(st.lists(st.text(max_size=9).map(lambda text: text * 200), max_size=50))
def test_any_notes_fit(notes):
    assert room.cost(room.fit_notes(notes)) <= room.NOTES
