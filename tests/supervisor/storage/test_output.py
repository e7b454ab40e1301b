"""The store of saved output and jobs' logs."""

import os
import shutil

import pytest

from tests.supervisor.owner import Owner
from tests.support import JAILD, Host, new_user, until


@pytest.fixture(scope="module")
def small_store():
    with Host(config='[host]\noutput_store = "8MiB"') as host:
        yield host, host.mcp()


def test_a_flooding_user_evicts_only_their_own_output(small_store):
    _, mcp = small_store
    saved = mcp.sh("seq 100000", user_id="quiet")["stdoutFile"]
    mcp.call("start_job", command="head -c 20M /dev/zero; echo done", wait_for="done", user_id="loud")
    for _ in range(4):
        mcp.sh("head -c 3M /dev/zero", user_id="loud")
    mcp.read(saved, length=2, user_id="quiet").has(content="1\n")
    assert mcp.sh("seq 100000", user_id="quiet")["stdoutFile"]
    mcp.call("stop_session", user_id="loud")


@pytest.mark.long
def test_a_flood_that_is_spread_over_forks_is_still_its_users():
    with Host(config='[host]\noutput_store = "4MiB"') as host:
        quiet, loud = Owner(host), Owner(host)
        saved = quiet.run("head -c 1500K /dev/zero").stdout.file
        for name in ("main", loud.fork("a"), loud.fork("b")):
            loud.sh("head -c 1M /dev/zero", name)
        assert quiet.sh(f"wc -c <{saved}") == f"{1500 << 10}\n"


def flood(mcp, user, megabytes, then="sleep 60"):
    command = f"head -c {megabytes}M /dev/zero | tr '\\0' x; echo done; {then}"
    job = mcp.call("start_job", command=command, user_id=user, **({"wait_for": "done"} if then else {}))["jobId"]
    until(lambda: then or mcp.call("get_session_info", user_id=user)["jobs"][-1]["status"] == "ok", seconds=90)
    return job


@pytest.mark.parametrize("then", ["sleep 60", ""], ids=["running", "finished"])
def test_logs_cost_a_lighter_user_nothing(small_store, then):
    host, mcp = small_store
    quiet, loud = new_user(), new_user()
    saved = mcp.sh("seq 100000", user_id=quiet)["stdoutFile"]
    floods = [flood(mcp, loud, 5, then) for _ in range(3)]
    whole = flood(mcp, quiet, 1, then)
    assert mcp.sh("seq 100000", user_id=quiet)["stdoutFile"]
    mcp.read(saved, length=2, user_id=quiet).has(content="1\n")
    assert "dropped" not in mcp.call("read_job", job_id=whole, user_id=quiet).text
    files = [path for folder in ("output", "jobs") for path in (host.state / folder).rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) <= (8 << 20) + 4 * (256 << 10)
    mcp.call("read_job", job_id=floods[0], user_id=loud).notes("output_store of 8 MiB was full, and this user held")
    mcp.call("stop_session", user_id=loud)
    assert mcp.call("stop_job", job_id=floods[0], user_id=loud)["output"].endswith("xdone\n")
    for user in (quiet, loud):
        assert host.cli("user", "purge", user).returncode == 0


def test_a_call_that_outgrows_the_store_is_told_so_and_leaves_no_file(small_store):
    host, mcp = small_store
    before = set(host.state.glob("output/*/*"))
    result = mcp.sh("head -c 9M /dev/zero", user_id=new_user()).notes("this user held most")
    assert not result.get("stdoutFile") and set(host.state.glob("output/*/*")) <= before


def test_a_failed_write_is_named_and_never_read_back_as_other_bytes(small_store):
    host, mcp = small_store
    user = new_user()
    job = mcp.call("start_job", command="echo one; cat", wait_for="one", user_id=user)["jobId"]
    (folder,) = host.state.glob(f"jobs/*/{job}")
    (folder / "0").unlink()
    (folder / "0").symlink_to(folder / "missing" / "0")
    mcp.call("write_job", job_id=job, input="two\n", wait_seconds=0, user_id=user)
    until(lambda: not (folder / "0").is_symlink())
    mcp.call("write_job", job_id=job, input="three\n", wait_for="three", user_id=user)
    mcp.call("read_job", job_id=job, user_id=user).has(output="three\n").notes("8 bytes").notes("disk failed")
    mcp.call("stop_session", user_id=user)
    shutil.rmtree(output := host.state / "output" / folder.parent.name)
    output.touch()
    mcp.call("eval_code", language="sh", code="seq 100000", user_id=user).notes("disk failed")
    output.unlink()


def test_output_that_a_full_disk_or_the_workspace_limit_keeps_out_is_told_apart():
    with Host(config='[host]\ndisk_reserve = "1000TiB"\nworkspaces_per_tenant = 1') as host:
        mcp = host.mcp()
        mcp.call("eval_code", language="sh", code="seq 100000").notes("disk is nearly full")
        mcp.call("eval_code", language="sh", code="seq 100000", user_id=new_user()).notes("workspaces_per_tenant")


def test_a_flood_on_a_small_disk_leaves_room_for_others_files_and_output():
    host = Host('[limits]\nworkspace = "32MiB"', '[host]\ndisk_reserve = "4MiB"')
    host.state.mkdir()
    mounting = 'mount -t tmpfs -o size=100m,mode=700 none "$0" && exec "$@"'
    host.command = ["unshare", "--mount", "--propagation", "private", "sh", "-c", mounting, host.state, *JAILD]
    with host:
        mcp = host.mcp()
        jobs = [flood(mcp, "loud", 50, then="") for _ in range(2)]
        mcp.call("read_job", job_id=jobs[0], user_id="loud").has(status="ok").notes("disk is nearly full")
        assert mcp.call("stop_job", job_id=jobs[1], user_id="loud")["output"].endswith("xdone\n")
        assert mcp.sh("seq 100000 | tee file").has(status="ok")["stdoutFile"]


def test_evicted_output_frees_its_blocks_even_while_it_is_open(small_store):
    host, mcp = small_store
    name = os.path.basename(mcp.sh("head -c 3M /dev/zero")["stdoutFile"])
    (path,) = host.state.glob(f"output/*/{name}")
    with path.open("rb") as held:
        until(lambda: mcp.sh("head -c 3M /dev/zero") and not path.exists())
        assert os.fstat(held.fileno()).st_size == 0
