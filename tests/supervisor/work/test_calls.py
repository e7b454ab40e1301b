"""What a call is given, and what its result says, when something comes between."""

import pytest
import trio

from tests.support import Host

SPIN = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\nprint('begun')\nfor _ in range(10**10): pass"


@pytest.fixture(scope="module")
def tight():
    with Host('[limits]\nmemory = "64MiB"\noutput = "64KiB"\n') as host:
        yield host


@pytest.mark.parametrize("context", [None, "c"])
@pytest.mark.parametrize(
    ("status", "code"),
    [("timeout", SPIN), ("output_limit", "print('x' * 10**6); " + SPIN), ("out_of_memory", "b'x' * (200 << 20)")],
    ids=lambda value: value[:13],
)
async def test_a_call_that_is_killed_still_says_where_its_file_is(tight, name, status, code, context):
    async with tight.client() as client:
        timeout = 1 if status == "timeout" else 30
        result = await client.run(code, "python", user=name, filename="a/p.py", timeout=timeout, context=context)
        assert (result.status, result.filepath) == (status, f"/workspaces/{name}/a/p.py")
        assert "not saved" not in " ".join(result.notes)
        assert (await client.read_file("a/p.py", user=name)).data == code.encode()


async def test_a_call_whose_session_is_stopped_still_says_where_its_file_is(root, name):
    async with trio.open_nursery() as nursery:

        async def stop(*_):
            nursery.start_soon(lambda: root.stop_session(user=name))

        result = await root.run(SPIN, "python", user=name, filename="p.py", on_output=stop)
    assert (result.status, result.filepath) == ("cancelled", f"/workspaces/{name}/p.py")


async def test_a_cell_does_not_report_the_file_of_the_one_before(root, name):
    assert (await root.run("1", "python", user=name, context="c", filename="p.py")).filepath
    assert (await root.run("2", "python", user=name, context="c")).filepath is None


async def test_a_cancelled_cell_that_ignores_the_interrupt_is_listed_as_cancelled(root, name):
    with trio.CancelScope() as call:

        async def cancel(*_):
            call.cancel()

        await root.run(SPIN, "python", user=name, context="c", on_output=cancel)
    with trio.fail_after(30):
        while (context := (await root.session(user=name)).jobs[0]).status == "running":
            await trio.sleep(0.05)
    assert context.status == "cancelled"


async def test_a_call_that_waits_through_a_reload_gets_the_new_variables():
    policy = '[limits]\ncalls = 1\n[env]\nWORD = "%s"\n'

    async def second():
        printed.append((await client.run("echo $WORD")).stdout.text)

    async def reload_while_another_waits():
        await begun.wait()
        nursery.start_soon(second)
        while 'jaild_queued{tenant="jaild-mcp"} 1' not in await client.metrics():
            await trio.sleep(0.01)
        host.policy.write_text(policy % "new")
        await client.reload()
        yield b"\n"

    async def note(*_):
        begun.set()

    printed, begun = [], trio.Event()
    with Host(policy % "old") as host:
        async with host.client() as client, trio.open_nursery() as nursery:
            await client.run("echo begun; read -t 30", stdin=reload_while_another_waits(), on_output=note)
    assert printed == ["new\n"]


async def test_output_that_fits_inline_is_saved_too_when_the_caller_asks(client, user):
    for size, saved in ((100, False), (101, True), (32 << 10, True)):
        output = (await client.run(f"yes | head -c {size}", user=user, save_over=100)).stdout
        assert (len(output.text), output.truncated, bool(output.file)) == (size, False, saved)
    assert (await client.run(f"wc -c <{output.file}", user=user)).stdout.text == f"{32 << 10}\n"
