"""filesChanged."""

import os
import signal

import pytest
import trio

from jaild.guest.changes import MAX_PATHS
from tests.support import pids_of, unique_sleep, until


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("cat old d/e/deep; ls -R; : <>old; rm d/top", []),
        ("echo >>old; echo >d/e/deep", ["d/e/deep", "old"]),
        ("chmod +x old; ln -s old link; ln d/top hard; mkfifo pipe; mkdir empty", ["hard", "link", "old"]),
        ("mkdir -p a/b/c; cp -p old a/b/c/copy; touch -d 2001-01-01 a/dated", ["a/b/c/copy", "a/dated"]),
        ("echo >tmp; mv tmp d/new; mv old renamed", ["d/new", "renamed"]),
        ("mv d moved", ["moved/e/deep", "moved/top"]),
        ("mkdir -p a/b; echo >a/b/f; sleep .1; mv a z; echo >z/b/g", ["z/b/f", "z/b/g"]),
        ("mkdir t; echo >t/f; rm -r t", []),
        ("mkdir -p __pycache__ d/node_modules/p .git; touch __pycache__/a d/node_modules/p/b .git/c .env", [".env"]),
        ("mkdir -p .cache/x; echo >.cache/x/f; sleep .1; mv .cache/x out", ["out/f"]),
        ("touch $'a\\nb' $'\\xff' é", ["a\nb", "é", "\ufffd"]),
        (
            "python3 -c \"import mmap,time; f=open('old','r+b'); time.sleep(.02); mmap.mmap(f.fileno(),0)[0]=1\"",
            ["old"],
        ),
    ],
)
def test_files_changed_lists_what_the_call_created_or_changed(mcp, command, changed):
    mcp.sh("mkdir -p d/e; echo 1 | tee old d/top d/e/deep")
    mcp.sh(command).has(status="ok", filesChanged=changed, notes=[])
    mcp.sh("true").has(filesChanged=[])


def test_directories_are_known_however_they_came_to_be(mcp):
    mcp.sh("mkdir -p before/inner locked/inner; chmod 0 locked")
    mcp.call("stop_session")
    mcp.sh("touch before/inner/a").has(filesChanged=["before/inner/a"])
    mcp.write("uploaded/inner/file", "")
    mcp.sh("mv before after; chmod 700 locked")
    changed = ["after/inner/b", "locked/inner/c", "uploaded/inner/d"]
    mcp.sh(f"touch {' '.join(changed)}").has(filesChanged=changed)


def test_the_file_tools_and_earlier_jobs_are_not_counted(mcp):
    mcp.call("start_job", command="echo >by-job; echo done", wait_for="done")
    call = mcp.begin("run_shell_command", command="echo >began; until [ -e uploaded ]; do sleep .01; done")
    until(lambda: not mcp.read("began").is_error)
    mcp.write("uploaded", "")
    mcp.finish(call).has(filesChanged=["began"])


def test_a_call_that_times_out_still_reports_its_changes(mcp):
    mcp.sh("echo >partial; sleep 60", timeout_seconds=0.5).has(status="timeout", filesChanged=["partial"])


def test_a_long_list_is_cut_says_so_and_prefers_shallow_files(mcp):
    result = mcp.sh("mkdir many; touch many/{1..1000} zebra").notes("only some")
    assert len(result["filesChanged"]) == MAX_PATHS and "zebra" in result["filesChanged"]


def test_a_change_is_found_after_the_kernel_s_queue_overflows(host, mcp):
    async def worker():
        async with host.client() as client:
            return next(jail.pid for jail in await client.jails() if (jail.user, jail.kind) == (mcp.user, "worker"))

    mcp.sh("echo >old; mkdir d; echo >d/old; sleep .02")
    pid, sleep = trio.run(worker), unique_sleep()
    os.kill(pid, signal.SIGSTOP)
    try:
        flood = "mkdir .cache; for i in {1..17000}; do : >.cache/$i; done"
        call = mcp.begin("run_shell_command", command=f"{flood}; mkdir d/e; echo >d/e/new; timeout 1 {sleep}")
        until(lambda: pids_of(sleep))
    finally:
        os.kill(pid, signal.SIGCONT)
    mcp.finish(call).has(filesChanged=["d/e/new"]).notes("only some")
    mcp.sh("echo >d/e/next").has(filesChanged=["d/e/next"], notes=[])


def test_virtual_environments_and_tools_caches_are_left_out(mcp):
    making = (
        "mkdir -p a/any/bin target/debug .m2/x go/pkg/mod/m .cargo/registry; touch a/any/bin/pip target/debug/x; "
        "sleep .1; touch a/any/pyvenv.cfg target/CACHEDIR.TAG .m2/x/y go/pkg/mod/m/f .cargo/{registry/c,config.toml}"
    )
    mcp.sh(making).has(filesChanged=[".cargo/config.toml"], notes=[])
    mcp.sh("echo >a/any/bin/tool; mv a b").has(filesChanged=[])
    mcp.sh("rm b/any/pyvenv.cfg; echo >b/any/bin/mine").has(filesChanged=["b/any/bin/mine"])


def test_a_change_that_a_closed_folder_hides_is_not_passed_over_in_silence(mcp):
    mcp.sh("mkdir d; echo >d/f; chmod 0 d").has(filesChanged=[]).notes("only some")
