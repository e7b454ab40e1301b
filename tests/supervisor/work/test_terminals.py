"""Real programs on a job's terminal, and `jaild shell` on a person's."""

import contextlib
import os
import select
import subprocess
import termios

import pytest

from tests.support import JAILD, pids_of, unique_sleep, until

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
    _, type_in = terminal(mcp, "python3 -i", ">>> ")
    assert type_in("6 * 7\n", ">>> ")["screen"].endswith(">>> 6 * 7\n42\n>>>")
    type_in("import time; print('nap' * 2); time.sleep(60)\n", "napnap")
    assert "KeyboardInterrupt" in type_in("\x03", ">>> ")["output"]
    type_in("pass\n", ">>> ")
    type_in("", "\0never", eof=True).has(status="ok")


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


class Person:
    def __init__(self, host, user):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.master, (30, 100))
        self.modes = termios.tcgetattr(self.slave)
        command = ["setsid", "--ctty", *JAILD, "shell", "--socket", host.socket, "--user", user]
        self.process = subprocess.Popen(command, stdin=self.slave, stdout=self.slave, stderr=self.slave)

    def types(self, keys, and_sees):
        os.write(self.master, keys.encode())
        seen = b""
        while and_sees.encode() not in seen:
            assert select.select([self.master], [], [], 30)[0], seen
            seen = seen[-1000:] + os.read(self.master, 65536)

    def leave(self):
        self.process.kill()
        self.process.wait()
        for fd in (self.master, self.slave):
            with contextlib.suppress(OSError):
                os.close(fd)


@pytest.fixture
def person(host, user):
    someone = Person(host, user)
    try:
        someone.types("", "$ ")
        yield someone
    finally:
        someone.leave()


def test_jaild_shell_resizes_interrupts_and_passes_the_exit_code(person, mcp):
    person.types("stty size; echo kept >file\r", "30 100")
    termios.tcsetwinsize(person.master, (50, 132))
    person.types("for i in {1..200}; do stty size | grep ^5 && break; sleep .1; done\r", "50 132")
    person.types("timeout --foreground 60 yes fl''ood\r", "flood")
    person.types("\x03", "$ ")
    person.types("exit 7\r", "exit")
    assert person.process.wait(30) == 7
    assert termios.tcgetattr(person.slave) == person.modes
    assert [file["path"] for file in mcp.call("list_files")["files"]] == ["file"]


def test_closing_the_terminal_ends_the_shell_s_jail(person):
    sleep = unique_sleep()
    person.types(f"nohup {sleep} &\r", "[1]")
    until(lambda: pids_of(sleep))
    os.close(person.master)
    person.master = -1
    assert person.process.wait(30) == 129
    until(lambda: not pids_of(sleep))


def test_jaild_shell_without_a_terminal_names_the_alternative(host):
    done = host.cli("shell")
    assert done.returncode == 125 and "jaild run" in done.stderr
