"""Each limit, hit for real by a program that would end by itself if the limit failed."""

import pytest

from tests.support import Host, new_user, pids_of, unique_sleep, until

POLICY = """
[limits]
memory = "128MiB"
tasks = 40
cpus = 0.5
tmp = "16MiB"
workspace = "32MiB"
output = "8MiB"
max_timeout = 60
"""


@pytest.fixture(scope="module")
def _small():
    with Host(POLICY) as host:
        yield host.mcp()


@pytest.fixture
def small(_small):
    _small.user = new_user()
    return _small


def test_out_of_memory_keeps_the_output_so_far_and_names_the_limit(small):
    result = small.python("print('a'); x = b'x' * (400 << 20)").has(status="out_of_memory", stdout="a\n", exitCode=137)
    assert result.notes("128 MiB memory limit").is_error
    assert result["usage"]["peakMemoryBytes"] > 100 << 20


def test_a_child_killed_for_memory_is_noted_even_when_the_call_succeeds(small):
    small.sh("python3 -c \"b'x' * (400 << 20)\" 2>/dev/null; true").has(status="ok").notes("A process was killed")


def test_timeout_keeps_the_output_so_far(small):
    result = small.sh("trap '' TERM; echo a; sleep 20", timeout_seconds=1.5)
    result.has(status="timeout", stdout="a\n", signal="SIGKILL").notes("1.5 s time limit")


def test_exit_codes_that_look_like_limits_are_plain_errors(small):
    for code in (124, 137):
        small.sh(f"exit {code}").has(status="error", exitCode=code, signal=None, notes=[])


def test_a_timeout_over_the_maximum_is_clamped_with_a_note(small):
    small.sh("true", timeout_seconds=1e9).prints("").notes("clamped to the maximum of 60 s")


def test_forks_stop_at_the_task_limit(small):
    code = "import subprocess\nn = 0\ntry:\n    while n < 100: subprocess.Popen(['sleep', '20']); n += 1\n"
    result = small.python(code + "except BlockingIOError: print(n)").notes("limit of 40 tasks")
    assert 30 < int(result["stdout"]) < 40


def test_cpu_time_is_held_to_its_share(small):
    usage = small.python("import time\nend = time.time() + 1.5\nwhile time.time() < end: pass")["usage"]
    assert 0 < usage["cpuMs"] < 0.7 * usage["wallMs"]


def test_a_full_tmp_is_named(small):
    small.sh("head -c 20M /dev/zero >/tmp/big").has(status="error").notes("/tmp is full at its 16 MiB")


def test_a_full_workspace_keeps_its_files_and_can_be_emptied(small):
    small.write("keep", "old")
    small.sh("head -c 64M /dev/zero >big").has(status="error").notes("workspace is full at its 32 MiB")
    small.write("keep", "n" * 5_000_000).refused("full", "workspace_full")
    small.write("keep", "n" * 5_000_000, append=True).refused("full", "workspace_full")
    small.write("new/dir/file", "n" * 5_000_000).refused("full")
    small.read("keep").has(content="old")
    assert [entry["path"] for entry in small.call("list_files")["files"]] == ["big", "keep"]
    padding = "#" * 4_000_000
    small.python(f"import os; os.remove('big') {padding}", filename="tidy.py").prints("").notes("was not saved")
    small.write("after", "x").has(bytes=1)


def test_long_output_is_saved_whole_for_its_user_alone(small):
    result = small.sh("seq 200000; seq 100000 >&2").has(status="ok", stdoutTruncated=True, stdoutBytes=1288895)
    assert result["stdout"].startswith("1\n2\n") and result["stdout"].endswith("\n200000\n")
    assert len(result["stdout"]) < 33_000
    saved = result.notes("read_file")["stdoutFile"]
    small.sh(f"seq 200000 | cmp - {saved} && seq 100000 | cmp - {result['stderrFile']}").prints("")
    small.read(saved, offset=1288888).has(content="200000\n")
    small.sh(f"echo x >>{saved}").has(status="error")
    small.write(saved, "x").refused(code="outside_workspace")
    small.read(saved, user_id=new_user()).refused(code="not_found")


def test_shortened_output_splits_no_character(small):
    assert "\ufffd" not in small.python("print('a' + '語' * 50000 + 'b')")["stdout"]


def test_a_flood_ends_at_the_output_limit(small):
    small.sh("yes | head -c 100M").has(status="output_limit", stdoutBytes=8 << 20).notes("8 MiB output limit")


def test_stopping_the_session_cancels_running_and_waiting_calls(small):
    command = unique_sleep()
    requests = [small.begin("run_shell_command", command=f"echo begun; {command}") for _ in range(10)]
    until(lambda: len(pids_of(command)) == 8, "eight calls, with two waiting")
    small.call("stop_session").has(stopped=True)
    assert not pids_of(command)
    outputs = [small.finish(request).has(status="cancelled")["stdout"] for request in requests]
    assert sorted(outputs) == [""] * 2 + ["begun\n"] * 8


def test_the_hosts_memory_bound_is_not_blamed_on_the_jails_limit():
    with Host(config='[host]\nmemory = "192MiB"') as host:
        host.mcp().python("x = b'x' * (400 << 20)").has(status="out_of_memory").notes("the host ran out of memory")
