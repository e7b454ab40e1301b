"""A bash context survives what scripts do to a shell."""

import pytest

from tests.support import pids_of, unique_sleep


@pytest.fixture
def run(mcp):
    return lambda code, **more: mcp.sh(code, context="c", **more)


@pytest.mark.parametrize(
    ("script", "code", "printed"),
    [
        ("trap 'echo $? $LINENO $BASH_COMMAND' ERR\nfalse", 1, "1 2 false\n"),
        ("trap 'echo err' ERR; trap 'echo bye $?' EXIT; (exit 3)", 3, "err\nbye 3\n"),
        ("trap 'echo err; exit 7; echo not' ERR; false", 7, "err\n"),
        ("end() { s=$?; echo bye; exit $((s + 1)); }; trap end EXIT; false", 2, "bye\n"),
        ("trap 'echo err' ERR; f() { local x=0; false; echo not; }; f", 1, ""),
        ("set -E; trap 'echo err' ERR; f() { local x=0; false; echo not; }; f", 1, "err\n"),
        ("trap - ERR EXIT INT; false | true", 1, ""),
        ("trap '' ERR; false", 1, ""),
        ("trap 'echo bye' 0; f() { local x=0; echo $unset; }; f >/dev/null", 1, "bye\n"),
        ("echo ${unset:?}", 1, ""),
        ("echo a\nif then", 2, "a\n"),
    ],
)
def test_strict_mode_ends_the_call_as_it_would_a_script_and_keeps_the_shell(run, script, code, printed):
    run(f"x=1; set -euo pipefail; {script}\necho not").has(exitCode=code, stdout=printed)
    run("echo $x; false; echo not").has(contextFresh=False, stderr="", stdout="1\n" + run("false")["stdout"])


def test_all_kinds_of_state_outlast_an_unset_variable(run):
    sleep = unique_sleep()
    run(f"declare -A m=([k]='a b'); export E=1; f() {{ echo f; }}; alias g=f; cd /tmp; exec 7>log; {sleep} &")
    assert "unbound" in run("trap 'echo usr' USR1; set -u; echo $unset").has(exitCode=1)["stderr"]
    run('echo "${m[k]}" $PWD; printenv E; g; echo 7 >&7; cat log -; kill -USR1 $$', stdin="in\n").prints(
        "a b /tmp\n1\nf\n7\nin\nusr\n"
    )
    run("ls /proc/self/fd; [[ $- = *u* ]]").prints("0\n1\n2\n3\n7\n")
    run("trap -p").prints("trap -- 'echo usr' SIGUSR1\n")
    run("sleep 60", timeout_seconds=0.3).notes("keeps its state")
    assert pids_of(sleep)


def test_an_exit_trap_waits_for_the_shell_s_end(run):
    run("trap 'echo bye $?' EXIT").prints("").notes("EXIT trap")
    run('saved=$(trap -p EXIT); trap - EXIT; trap -p; eval "$saved"; trap').prints("trap -- 'echo bye $?' EXIT\n")
    run("(trap 'echo inner' EXIT; true)").prints("inner\n")
    run("exit 4").has(exitCode=4, stdout="bye 4\n").notes("state is lost")


def test_a_time_out_runs_the_script_s_int_trap_and_keeps_the_shell(run):
    run("x=1; trap 'echo int' INT; kill -INT $$; echo on").prints("int\non\n")
    run("sleep 60; x=0", timeout_seconds=0.5).has(stdout="int\n").notes("keeps its state")
    run("trap 'exit 1' INT; trap 'echo bye' EXIT; sleep 60; x=0", timeout_seconds=0.5).has(stdout="bye\n")
    run("echo $x").prints("1\n")


def test_debug_and_return_traps_see_only_the_script(run):
    run("trap 'echo \"> $BASH_COMMAND\"' DEBUG; echo a").prints("> echo a\na\n")
    assert "not" not in run("set -e; false; echo not").has(exitCode=1)["stdout"]
    run("echo b; trap - DEBUG").prints("> echo b\nb\n> trap - DEBUG\n")
    run("f() { trap 'echo done; trap - RETURN' RETURN; echo body; }; f; echo end").prints("body\ndone\nend\n")


def test_redirections_and_background_output_are_not_lost_without_a_word(run):
    run("IFS=,; exec >log 2>&-; echo a").prints("").notes("ended with this call")
    run("cat log; echo b >&2").prints("a\n").has(stderr="b\n", notes=[])
    run("(until [ -e go ]; do sleep .02; done; echo late) &").prints("").notes("later calls")
    run("touch go; wait").prints("late\n").has(notes=[])
