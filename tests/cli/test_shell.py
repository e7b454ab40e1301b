"""`jaild shell`, on a person's terminal."""

import contextlib
import os
import select
import subprocess
import termios

import pytest

from jaild.client import SyncClient
from tests.support import JAILD, pids_of, unique_sleep, until


class Person:
    def __init__(self, host, user, *flags):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.master, (30, 100))
        self.modes = termios.tcgetattr(self.slave)
        command = ["setsid", "--ctty", *JAILD, "shell", "--socket", host.socket, "--user", user, *flags]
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


@pytest.mark.long
def test_jaild_shell_opens_the_named_workspace_and_refuses_an_unknown_one(host, user):
    with SyncClient(host.socket) as client, contextlib.ExitStack() as stack:
        client.write_file("note", "as it was", user=user)
        client.create_snapshot("one", user=user)
        client.restore_snapshot("one", "other", user=user)
        client.write_file("note", "in main", user=user)
        stack.callback(client.stop_session, user=user, workspace="other")
        stack.callback((person := Person(host, user, "--workspace", "other")).leave)
        person.types("", "$ ")
        person.types("cat note\r", "as it was")
        stack.callback((lost := Person(host, user, "--workspace", "absent")).leave)
        lost.types("", "'absent'")
        assert lost.process.wait(30) == 125 and termios.tcgetattr(lost.slave) == lost.modes


def test_jaild_shell_without_a_terminal_names_the_alternative(host):
    done = host.cli("shell")
    assert done.returncode == 125 and "jaild run" in done.stderr
