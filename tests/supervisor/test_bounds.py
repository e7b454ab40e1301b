"""The [host] bounds, and policies for each tenant and user, on a supervisor of their own."""

import contextlib
import os
import resource
import signal

import pytest
import trio

from jaild.client import JaildError
from tests.supervisor.helpers import SMALL, exported, fails, refused, sh
from tests.support import JAILD, Host, until

CONFIG = """
[host]
jails = 4
sessions = 5
workspaces_per_tenant = 6
queue_timeout = 1.5
"""
ASSIGNED = """
[tenants.lab]
policy = "lab.toml"
users = { vip = "vip.toml" }
"""


@pytest.fixture(scope="module")
def tight():
    host = Host(SMALL + "calls = 8\n[env]\nPLAN = 'basic'\n", CONFIG + ASSIGNED)
    for name in ("lab", "vip"):
        (host.dir / f"{name}.toml").write_text(f"{SMALL}[env]\nPLAN = '{name}'\n")
    with host:
        yield host


async def working(client, count):
    while sum(jail.kind == "call" for jail in await client.jails()) != count:
        await trio.sleep(0.02)


async def test_a_full_host_refuses_with_a_time_to_retry_and_then_recovers(tight):
    async with tight.client(tenant="crowd") as client:
        async with trio.open_nursery() as nursery:
            for user in "abcd":
                nursery.start_soon(sh, client, user, "sleep 25")
            await working(client, 4)
            with refused("busy", "retry in 10 seconds"):
                await client.run("touch ran", user="e")
            assert await exported(client, "a")
            nursery.cancel_scope.cancel()
        assert await sh(client, "e", "ls") == ""


async def test_an_idle_session_gives_way_and_a_tenants_workspaces_are_bounded(tight):
    async with tight.client(tenant="many") as client:
        for user in "abcdef":
            await client.write_file("name", user, user=user)
        assert [each.user for each in await client.workspaces() if each.active] == list("bcdef")
        assert await sh(client, "a", "cat name") == "a"
        with refused("not_allowed", "workspaces_per_tenant"):
            await client.session(user="g")
        await client.purge_user("a")
        await client.session(user="g")


async def test_calls_that_arrive_while_a_session_starts_or_stops_all_run(tight):
    async with tight.client(tenant="eager") as client:
        async with trio.open_nursery() as nursery:
            for number in range(5):
                nursery.start_soon(client.write_file, str(number), "")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.resize_workspace, "default", 80 << 20)
            while (await client.workspaces())[0].active:
                await trio.sleep(0.001)
            assert await sh(client, None, "echo *") == "0 1 2 3 4\n"


async def test_a_users_policy_wins_over_the_tenants_and_that_over_the_default(tight):
    async with tight.client() as client:
        plans = [("lab", "vip"), ("lab", "someone"), ("elsewhere", "vip")]
        seen = [await sh(client.with_tenant(tenant), user, "echo $PLAN") for tenant, user in plans]
    assert seen == ["vip\n", "lab\n", "basic\n"]


async def test_a_reload_ends_no_call_and_a_bad_one_changes_nothing(tight):
    policy = tight.policy.read_text()
    async with tight.client() as client, trio.open_nursery() as nursery:

        async def across_the_reload():
            assert await sh(client, "steady", "until [ -e go ]; do sleep 0.05; done; echo $PLAN") == "basic\n"

        nursery.start_soon(across_the_reload)
        await working(client, 1)
        tight.policy.write_text(policy.replace("basic", "better"))
        tight.process.send_signal(signal.SIGHUP)
        until(lambda: "policies reloaded" in tight.log.read_text())
        assert await sh(client, "steady", "echo $PLAN; touch go") == "better\n"

    async with tight.client() as client:
        tight.policy.write_text("[limits]\nmemroy = 1\n")
        fails(tight.cli("policy", "reload"), "The old policies stay in force")
        assert await sh(client, "steady", "echo $PLAN") == "better\n"
        tight.policy.write_text(policy)
        await client.reload()
        assert await sh(client, "steady", "echo $PLAN") == "basic\n"
        assert [entry["status"] for entry in await client.audit(event="policy_reload")] == ["refused", "ok"]


async def test_with_every_session_busy_a_call_leaves_no_workspace_behind_and_root_still_exports(tight):
    async with tight.client(tenant="full") as client:
        await client.write_file("kept", "", user="leaver")
        jobs = {user: await client.start_job("sleep 25", user=user) for user in "abcde"}
        with refused("busy", "sessions"):
            await client.session(user="f")
        assert [each.user for each in await client.workspaces()] == [*"abcde", "leaver"]
        assert b"kept" in await exported(client, "leaver")
        for user, job in jobs.items():
            await client.stop_job(job.id, user=user)


async def test_a_flood_of_listings_uses_few_threads(tight):
    def threads():
        return len(os.listdir(f"/proc/{tight.process.pid}/task"))

    async def keep_listing(client):
        for _ in range(5):
            await client.workspaces()
            await client.audit()

    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(tight.client()) for _ in range(30)]
        for client in clients:
            await client.identify()
        before = threads()
        async with trio.open_nursery() as nursery:
            for client in clients:
                nursery.start_soon(keep_listing, client)
    assert threads() <= before + 2


def test_a_state_directory_that_others_can_write_is_refused(tight, tmp_path):
    (state := tmp_path / "state").mkdir()
    state.chmod(0o775)
    fails(tight.cli("serve", "--state-dir", state, "--socket", tmp_path / "socket"), "chmod go-w")


def test_only_root_can_read_the_index(tight):
    assert {path.stat().st_mode & 0o777 for path in tight.state.glob("index.sqlite*")} == {0o600}


async def test_one_users_flood_leaves_the_accounts_connections_to_its_other_users():
    """With 400 descriptors an account gets 200 connections, and one user half of them."""
    refusals = []

    async def poll(client, job):
        try:
            await client.read_job(job.id, user="flooder", wait=50)
        except JaildError as error:
            refusals.append(error)

    with Host(SMALL, command=["prlimit", "--nofile=400", *JAILD]) as host:
        async with host.client() as client, trio.open_nursery() as nursery:
            job = await client.start_job("sleep 60", user="flooder")
            for _ in range(150):
                nursery.start_soon(poll, client, job)
            while len(refusals) < 50:
                await trio.sleep(0.02)
            assert await sh(client, "quiet", "echo served") == "served\n"
            nursery.cancel_scope.cancel()
    assert len(refusals) == 50 and all("its share of the 200 connections" in each.message for each in refusals)


@pytest.mark.long
async def test_one_users_large_requests_leave_the_accounts_bytes_to_its_other_users():
    refusals, large = [], bytes(8 << 20)

    async def flood(client):
        try:
            await client.run("sleep 100", user="flooder", stdin=large, timeout=100)
        except JaildError as error:
            refusals.append(error)

    with Host(SMALL) as host:
        async with host.client() as client, trio.open_nursery() as nursery:
            for _ in range(80):
                nursery.start_soon(flood, client)
            while len(refusals) < 80 - 31:
                assert (await client.write_file("large", large, user="quiet")).bytes == len(large)
            nursery.cancel_scope.cancel()
    assert all("its share of the 512 MiB" in each.message for each in refusals)


@pytest.mark.long
def test_a_queue_of_thousands_works_through_a_front_end_that_began_with_few_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with Host(SMALL + "calls = 1\nqueue = 2500\n", "[host]\nqueue_timeout = 300\ndrain_timeout = 0\n") as host:
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
        try:
            mcp = host.mcp()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(2501):
            mcp.begin("run_shell_command", command="sleep 120", timeout_seconds=120)
        until(lambda: '"} 2500' in host.cli("metrics").stdout, "the queue to fill", 100)
        mcp.sh("true").refused("queue", "busy")
        mcp.sh("echo served", user_id="quiet").prints("served\n")
