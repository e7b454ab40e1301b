import json
import os
import pty
import signal
import subprocess

import pytest

from jaild.cli._batch_lines import MAX_LINE
from tests.support import JAILD, pids_of, unique_sleep, until


def results_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def start(host, user, path, **streams):
    return subprocess.Popen([*JAILD, "run", "--socket", host.socket, "--user", user, "--batch", path], **streams)


def test_each_line_gets_the_result_of_a_single_run_with_the_flags_as_defaults(host, user, tmp_path):
    programs = [
        {"id": {"task": 7}, "code": "print(input() + '\u2028')", "stdin": "é"},
        {"code": "exit 3", "language": "bash", "stdin": None, "expected": 3},
        {"command": "echo $BASH_SUBSHELL"},
        *({"command": "sleep 20", key: value} for key, value in [("timeout_seconds", 0.1), ("timeout_ms", 100)]),
    ]
    text = "\r\n\r\n".join(json.dumps(each, ensure_ascii=False) for each in programs)
    (path := tmp_path / "programs.jsonl").write_bytes(text.encode("utf-8-sig"))
    done = host.cli("run", "--user", user, "-l", "python", "--batch", path, text=False)
    results = results_of(done)
    assert [(each["line"], each["id"], each["status"], each["stdout"]) for each in results] == [
        (1, {"task": 7}, "ok", "é\u2028\n"),
        (3, None, "error", ""),
        (5, None, "ok", "0\n"),
        (7, None, "timeout", ""),
        (9, None, "timeout", ""),
    ]
    assert "ignored: 'expected'" in results[1]["notes"][-1] and not results[0]["notes"]
    single = json.loads(host.cli("run", "--user", user, "--json", "-c", "true").stdout)
    assert results[0].keys() == single.keys() | {"line", "id"}
    assert done.returncode == 0 and b"5 programs" in done.stderr and b"2 ok, 2 timeout, 1 error" in done.stderr


def test_a_bad_line_is_named_in_its_result_and_the_rest_run(host, user):
    bad = {
        b"{": "not a JSON object",
        b"[]": "not a JSON object",
        b'{"code": "\xff"}': "UTF-8",
        b'{"id": ' + b"[" * 100_000: "not a JSON object",
        b'{"id": "five"}': "no code",
        b'{"code": 1}': "code must be a string",
        b'{"code": "", "langauge": "go"}': "did you mean 'language'",
        b'{"code": "", "language": "klingon"}': "klingon",
        b'{"code": "", "timeout": 0}': "at least",
        b'{"code": "", "timeout": 1, "timeout_ms": 1}': "twice",
        b'{"code": "%s"}' % (b" " * (MAX_LINE + 200_000)): "32 MiB",
    }
    done = host.cli("run", "--user", user, "--batch", "-", input=b"\n".join([*bad, b'{"code": "true"}']), text=False)
    *refused, last = results_of(done)
    for number, (result, words) in enumerate(zip(refused, bad.values(), strict=True), 1):
        message = result["error"]["message"]
        assert result["status"] == "refused" and message.startswith(f"line {number}: ") and words in message
    assert (refused[4]["id"], last["status"], last["line"], done.returncode) == ("five", "ok", 12, 1)


def test_a_result_comes_while_the_input_is_open_and_ctrl_c_kills_the_rest(host, user):
    sleep, pipe = unique_sleep(), subprocess.PIPE
    with start(host, user, "-", stdin=pipe, stdout=pipe, stderr=pipe, text=True, bufsize=1) as process:
        process.stdin.write(f'{{"code": "echo first"}}\n{{"code": "{sleep}"}}\n')
        assert json.loads(process.stdout.readline())["stdout"] == "first\n"
        until(lambda: pids_of(sleep))
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130 and process.stderr.read().startswith("jaild: 1 program in")
    until(lambda: not pids_of(sleep))


@pytest.mark.long
def test_a_terminal_gets_a_progress_bar_and_stdout_only_results(host, user, tmp_path):
    (path := tmp_path / "programs.jsonl").write_text('{"code": "true"}\n' * 3)
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as screen, open(theirs, "wb") as terminal:
        process = start(host, user, path, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"})
        shown = b""
        while b"3 programs" not in shown:
            shown += screen.read(4096)
        assert [json.loads(line)["line"] for line in process.communicate()[0].splitlines()] == [1, 2, 3]
    assert b"3/3" in shown


@pytest.mark.long
def test_a_batch_that_cannot_begin_says_why_once(host, tmp_path):
    for flags, words in [
        (["--batch", tmp_path / "missing"], "Cannot read"),
        (["--batch", "-", "--socket", tmp_path / "none"], "No jaild supervisor"),
        (["--batch", "-", "--policy", "batch"], "leave --policy out"),
    ]:
        done = host.cli("run", *flags, input='{"code": "true"}\n')
        assert (done.returncode, done.stdout) == (125, "") and words in done.stderr
