"""Real programs on a job's terminal."""

import pytest

MENU = """
import curses
def main(window):
    chosen = 0
    while True:
        window.erase()
        window.box()
        window.addstr(1, 2, f"chosen: item {chosen}")
        window.addstr(3, 2, "=" * 30)
        key = window.getch()
        if key == ord("q"):
            return chosen
        chosen += key == curses.KEY_DOWN
print("picked", curses.wrapper(main))
"""


def terminal(mcp, command, prompt):
    first = mcp.call("start_job", command=command, pty=True, wait_for=prompt).has(matched=True)

    def type_in(keys, wait_for, **more):
        return mcp.call("write_job", job_id=first["jobId"], input=keys, wait_for=wait_for, **more)

    return first, type_in


def test_python_s_prompt_answers_and_survives_ctrl_c(mcp):
    _, type_in = terminal(mcp, "PYTHON_BASIC_REPL=1 python3 -i", ">>> ")
    assert type_in("6 * 7\n", ">>> ")["screen"].endswith(">>> 6 * 7\n42\n>>>")
    type_in("import time; print('nap' * 2); time.sleep(60)\n", "napnap")
    assert "KeyboardInterrupt" in type_in("\x03", ">>> ")["output"]
    assert type_in("7 * 8\n", ">>> ")["screen"].endswith("56\n>>>")
    # With or without a jail, Python 3.15 remembers the interrupt, and ends by SIGINT.
    assert type_in("", "\0never", eof=True)["exitCode"] in (0, 130)


def test_a_password_is_read_from_the_terminal_and_not_shown(mcp):
    _, type_in = terminal(mcp, "python3 -c 'import getpass; print(len(getpass.getpass()), \"long\")'", "Password:")
    assert "hunter2" not in type_in("hunter2\n", "long").has(screen="Password:\n7 long").text


def test_a_full_screen_program_is_rendered_and_leaves_nothing_behind(mcp):
    mcp.write("menu.py", MENU)
    _, type_in = terminal(mcp, "echo before; python3 menu.py", "item 0")
    moved = type_in("\x1bOB", "chosen: item 1").has(matched=True)
    assert "chosen" not in moved["output"], "curses sends only the digit"
    rows = moved["screen"].splitlines()
    assert len(rows) == 40 and rows[0] == "┌" + "─" * 118 + "┐" and rows[3] == "│ " + ("=" * 30).ljust(117) + "│"
    type_in("q", "\0never").has(status="ok", screen="before\npicked 1")


def test_the_screen_shows_the_end_of_a_long_output(mcp):
    first, _ = terminal(mcp, "seq 100000; printf '50%%\\rdone'", "done")
    assert first["screen"].splitlines() == [*map(str, range(99962, 100001)), "done"]


def test_ctrl_c_ends_a_plain_program(mcp):
    _, type_in = terminal(mcp, "stty size; sleep 60", "40 120")
    type_in("\x03", "\0never").has(exitCode=130)


def test_eof_ends_an_unfinished_line_and_backspace_erases_a_whole_character(mcp):
    _, type_in = terminal(mcp, "echo go; wc -c >n", "go")
    type_in("ab€\x7f", "\0never", eof=True).has(status="ok")
    mcp.read("n").has(content="2\n")


@pytest.mark.parametrize("length", [999, 2000, 4096, 150_000])
def test_a_long_line_arrives_whole(mcp, length):
    _, type_in = terminal(mcp, "stty -echo; echo go; sleep .3; wc -lc >n", "go")
    type_in("x" * length + "\n" + "y" * length, "\0never", eof=True).has(status="ok")
    assert mcp.read("n")["content"].split() == ["1", str(2 * length + 1)]


def test_a_long_line_arrives_whole_across_a_change_of_the_terminals_mode(mcp):
    _, type_in = terminal(mcp, "PS1='ready ' bash --norc", "ready")
    line = "é" * 10_000
    type_in(f"sleep .2; head -n 1 >a\n{line}\necho {line} >b; exit\n", "\0never").has(status="ok")
    assert mcp.read("a")["content"] == mcp.read("b")["content"] == line + "\n"
