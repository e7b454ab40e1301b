"""Sandboxes from their making to their end, through the Python SDKs."""

import pytest

from tests.support import pids_of, unique_sleep, until


def test_a_sandbox_is_made_described_found_again_and_killed(sdk):
    name = sdk("""
        made = await Sandbox.create(timeout=120, metadata={"task": "é 1"}, envs={"GREETING": "a b"})
        info = await made.get_info()
        assert (info.template_id, info.state, info.metadata) == ("base", "running", {"task": "é 1"})
        assert (info.cpu_count, info.memory_mb, info.lifecycle["on_timeout"]) == (2, 1024, "kill")
        assert 100 < (info.end_at - info.started_at).total_seconds() < 140
        found = await Sandbox.connect(made.sandbox_id)
        assert (await found.commands.run("echo $GREETING $PWD")).stdout == "a b /home/user\\n"
        result = made.sandbox_id
    """)
    sdk(
        """
        found = await Sandbox.connect(name)
        await found.commands.run(command, background=True)
        assert await found.kill() is True
        assert await found.kill() is False and not await found.is_running()
        for attempt in (found.get_info, found.connect, found.pause, found.get_metrics, found.create_snapshot):
            with raises(e2b.NotFoundException):
                await attempt()
        """,
        name=name,
        command=(command := unique_sleep()),
    )
    until(lambda: not pids_of(command), "its processes to end")


def test_connecting_only_extends_a_life_and_set_timeout_also_shortens_it(sdk):
    sdk("""
        box = await Sandbox.create(timeout=600)
        first = (await box.get_info()).end_at
        await box.connect(timeout=60)
        assert (await box.get_info()).end_at == first
        await box.connect(timeout=900)
        assert (await box.get_info()).end_at > first
        with raises(e2b.SandboxException, "at most 3600 s"):
            await box.set_timeout(3601)
        await box.set_timeout(0)

        async def ended():
            return not await Sandbox.list().next_items()

        await until(ended)
    """)


def test_a_pause_keeps_processes_unless_told_not_to(sdk):
    sdk("""
        box = await Sandbox.create()
        await box.files.write("kept", "text")
        process = await box.commands.run("sleep 100", background=True)
        await process.disconnect()
        assert await box.pause() is True and await box.pause() is False
        assert (await box.get_info()).state == "paused" and not await box.is_running()
        with raises(e2b.SandboxException, "Connect to it first"):
            await box.set_timeout(60)
        await box.connect()
        assert [each.pid for each in await box.commands.list()] == [process.pid]
        await box.pause(keep_memory=False)
        await box.connect()
        assert await box.commands.list() == [] and await box.files.read("kept") == "text"
    """)


def test_a_paused_sandbox_can_be_resumed_without_its_processes(newest):
    newest("""
        box = await Sandbox.create()
        await box.commands.run("sleep 100 >/dev/null 2>&1 &")
        await box.connect(on_resume="reboot")
        await box.commands.run("pgrep -x sleep")
        await box.pause()
        await box.connect(on_resume="reboot")
        with raises(e2b.CommandExitException):
            await box.commands.run("pgrep -x sleep")
    """)


def test_a_sandbox_can_pause_at_its_time_out_and_wake_for_a_request(sdk):
    sdk("""
        box = await Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
        assert (await box.get_info()).lifecycle["auto_resume"]
        await box.files.write("/tmp/kept", "text")
        await box.set_timeout(1)

        async def paused():
            return (await box.get_info()).state == "paused"

        await until(paused)
        assert await box.files.read("/tmp/kept") == "text"
    """)


def test_listings_are_filtered_and_paged(sdk):
    sdk("""
        from e2b import SandboxQuery, SandboxState

        odd = "a&b=c %25+é/"
        names = [(await Sandbox.create(metadata={"n": str(n), odd: odd * (n % 2)})).sandbox_id for n in range(3)]
        await Sandbox.pause(names[0])

        async def listed(**query):
            return [each.sandbox_id for each in await Sandbox.list(SandboxQuery(**query)).next_items()]

        assert await listed() == names[::-1]
        assert await listed(metadata={odd: odd}) == await listed(metadata={odd: odd, "n": "1"}) == [names[1]]
        assert await listed(metadata={odd: odd, "n": "2"}) == []
        assert await listed(state=[SandboxState.PAUSED]) == [names[0]]
        assert await listed(state=[SandboxState.RUNNING], metadata={odd: ""}) == [names[2]]
        pages = Sandbox.list(limit=2)
        assert [each.sandbox_id for each in await pages.next_items()] == names[:0:-1] and pages.has_next
        await Sandbox.kill(names[1])
        assert [each.sandbox_id for each in await pages.next_items()] == [names[0]] and not pages.has_next
    """)


def test_listings_have_an_order_and_select_by_template_and_age(newest):
    newest("""
        from e2b import SandboxQuery

        first = await (await Sandbox.create()).get_info()
        second = await (await Interpreter.create()).get_info()
        pages = Sandbox.list(order="asc", limit=1)
        assert [(await pages.next_items())[0].sandbox_id for _ in "12"] == [first.sandbox_id, second.sandbox_id]
        for query in (SandboxQuery(template="code-interpreter-v1"), SandboxQuery(started_after=second.started_at)):
            assert [each.sandbox_id for each in await Sandbox.list(query).next_items()] == [second.sandbox_id]
    """)


def test_metrics_are_a_sample_of_now(sdk):
    sdk("""
        from datetime import datetime, timedelta

        box = await Sandbox.create()
        await box.commands.run("head -c 20M /dev/urandom | tee file >/tmp/file; timeout 60 yes >/dev/null 2>&1 &")

        async def busy():
            return [each for each in await box.get_metrics(end=datetime.now()) if each.cpu_used_pct > 0]

        (now,) = await until(busy)
        assert 20 << 20 <= now.mem_used < now.mem_total == 1 << 30 and 20 << 20 <= now.disk_used < now.disk_total
        with raises(e2b.SandboxException, "metrics of the past"):
            await box.get_metrics(end=datetime.now() - timedelta(hours=1))
    """)


def test_a_snapshot_is_a_template_that_outlives_its_sandbox(sdk):
    sdk("""
        box, other = await Sandbox.create(), await Sandbox.create()
        await box.files.write("state", "then")
        plain, named = await box.create_snapshot(), await other.create_snapshot(name="ready")
        await box.files.write("state", "now")
        assert named.names == ["ready"]
        with raises(e2b.SandboxException, "ready"):
            await box.create_snapshot(name="ready")
        with raises(e2b.SandboxException, "Choose another"):
            await box.create_snapshot(name="base")
        assert await box.list_snapshots().next_items() == [plain]
        pages = Sandbox.list_snapshots(limit=1)
        assert [await pages.next_items() for _ in "12"] == [[named], [plain]] and not pages.has_next
        await box.kill()
        copy = await Sandbox.create(plain.snapshot_id)
        assert await copy.files.read("state") == "then"
        assert (await copy.get_info()).template_id == plain.snapshot_id
        assert [await Sandbox.delete_snapshot(plain.snapshot_id) for _ in "12"] == [True, False]
        with raises(e2b.SandboxException, "is not `base` or a snapshot of yours"):
            await Sandbox.create(plain.snapshot_id)
        assert await copy.files.read("state") == "then"
    """)


def test_a_template_exists_if_a_sandbox_can_start_from_it(newest):
    newest("""
        Template = e2b.Template if SYNC else e2b.AsyncTemplate
        await (await Sandbox.create()).create_snapshot(name="mine:default")
        assert [await Template.exists(name) for name in ("base", "mine", "none", "a/b")] == [True, True, False, False]
        assert len(await Sandbox.list_snapshots(name="mine").next_items()) == 1
        assert await Sandbox.list_snapshots(name="none").next_items() == []
    """)


def test_forks_have_the_files_and_settings_but_not_the_processes(newest):
    newest("""
        box = await Sandbox.create(envs={"A": "1"}, metadata={"m": "2"}, allow_internet_access=False)
        await box.commands.run("echo then >state; sleep 100 >/dev/null 2>&1 &")
        (one,), (two, three) = await box.fork(), await box.fork(count=2, timeout=60)
        await two.files.write("state", "now")
        for each in (one, three):
            assert (await each.commands.run("cat state; echo $A; pgrep -x sleep; true")).stdout == "then\\n1\\n"
            info = await each.get_info()
            assert info.metadata == {"m": "2"} and info.allow_internet_access is False
        assert (await box.commands.run("pgrep -x sleep >/dev/null && cat state")).stdout == "then\\n"
    """)


def test_an_idempotency_key_makes_one_sandbox(newest):
    newest("""
        first, again = [await Sandbox.create(idempotency_key="k-1", metadata={"a": "b"}) for _ in "12"]
        assert first.sandbox_id == again.sandbox_id and (await again.commands.run("echo hi")).stdout == "hi\\n"
        with raises(e2b.SandboxException, "Use a new key"):
            await Sandbox.create(idempotency_key="k-1", metadata={"a": "c"})
        assert (await Sandbox.create(idempotency_key="k-2", metadata={"a": "b"})).sandbox_id != first.sandbox_id
    """)


def test_what_jaild_does_not_do_is_refused_in_words_that_the_sdk_shows(newest):
    newest("""
        for options, words in [
            ({"cpu_count": 3}, "2 CPUs and 1024 MiB"),
            ({"memory_mb": 1025}, "2 CPUs and 1024 MiB"),
            ({"timeout": 3601}, "job_timeout"),
            ({"template": "absent"}, "jaild image pull"),
            ({"template": "../team/name:v2"}, "jaild image pull"),
            ({"volume_mounts": {"/data": "volume"}}, "not support volumes"),
            ({"mcp": {"duckduckgo": {}}}, "MCP gateway"),
            ({"iam": {"tokens": {"a": {"audience": "b", "token_type": "JWT-SVID"}}}}, "workload identity"),
            ({"lifecycle": {"paused_retention": 3600}}, "kill it yourself"),
            ({"lifecycle": {"on_timeout": {"action": "pause", "mode": "filesystem"}}}, "pause it yourself"),
            ({"network": {"allow_out": ["wider.test"]}}, "policy does not allow 'wider.test'"),
            ({"network": {"allow_out": ["192.0.2.1"]}}, "not its address"),
            ({"network": {"deny_out": ["192.0.2.0/24"]}}, "denying single addresses"),
            ({"network": {"rules": {"a.test": [{"transform": {"headers": {"a": "b"}}}]}}}, "[secrets]"),
            ({"network": {"egress_proxy": {"address": "a.test:1"}}}, "own proxy"),
            ({"network": {"expose_localhost_ports": False}}, "allow_public_traffic"),
            ({"envs": {"A=B": "c"}}, "envVars"),
            ({"metadata": {"a": "b" * 140_000}}, "over 128 KiB"),
        ]:
            with raises(e2b.SandboxException, words):
                await Sandbox.create(**options)
        assert await Sandbox.list().next_items() == []

        Template, Volume = (e2b.Template, e2b.Volume) if SYNC else (e2b.AsyncTemplate, e2b.AsyncVolume)
        box = await Sandbox.create(cpu_count=1, memory_mb=512)
        await box.set_paused_retention(None)
        for attempt, words in [
            (lambda: box.create_snapshot(mode="full"), "snapshots of memory"),
            (lambda: box.set_paused_retention(3600), "kill it yourself"),
            (lambda: box.connect(on_resume={"memory_mb": 4096}), "1024 MiB"),
            (lambda: Sandbox.delete_snapshot("base"), "Only snapshots"),
            (lambda: Template.build(Template().from_base_image(), "name"), "jaild image pull"),
            (lambda: Volume.create("name"), "not support volumes"),
            (lambda: (e2b.Secret if SYNC else e2b.AsyncSecret).create("name", "value"), "[secrets]"),
        ]:
            with raises(Exception, words):
                await attempt()
    """)


@pytest.mark.parametrize("key", ["e2b_" + "0" * 76, "e2b_" + "0" * 40])
def test_a_wrong_key_is_an_authentication_error(sdk, key):
    sdk(
        """
        with raises(e2b.AuthenticationException, "wrong, expired or revoked"):
            await Sandbox.create(api_key=key)
        """,
        key=key,
    )
