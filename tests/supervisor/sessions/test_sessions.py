import trio

from jaild.client import JaildError
from tests.support import Host, pids_of, unique_sleep, until


def test_files_outlive_the_session(mcp):
    mcp.write("notes/é.txt", "kept\r\n")
    first = mcp.call("get_session_info").has(workspace=f"/workspaces/{mcp.user}")["sessionId"]
    mcp.call("stop_session", session_id="another").refused("session_id")
    mcp.call("stop_session", session_id=first).has(stopped=True, sessionId=first)
    mcp.call("stop_session").has(stopped=False)
    mcp.read("notes/é.txt").has(content="kept\r\n")
    assert mcp.call("get_session_info")["sessionId"] != first


def test_ids_that_share_a_path_do_not_share_a_workspace(mcp):
    one, other = f"auth0|{mcp.user}", f"auth0:{mcp.user}"
    mcp.sh("pwd; touch mine", user_id=one).prints(f"/workspaces/auth0_{mcp.user}\n")
    mcp.sh("pwd; ls", user_id=other).prints(f"/workspaces/auth0_{mcp.user}\n")


def test_a_guest_cannot_lock_itself_out(mcp):
    mcp.sh("echo 1 >f; chmod 0 .")
    mcp.call("stop_session")
    mcp.sh("cat f").prints("1\n")


def test_parallel_calls_keep_their_own_output(mcp):
    requests = [mcp.begin("run_shell_command", command=f"echo {n}", user_id=f"{mcp.user}{n % 3}") for n in range(30)]
    for n, request in enumerate(requests):
        mcp.finish(request).prints(f"{n}\n")


def test_an_idle_session_stops_and_releases_its_image():
    with Host("[limits]\nidle = 1") as host:
        mcp = host.mcp()
        mcp.sh("sleep 2.5; echo 1 >f").prints("")
        until(lambda: not host.loop_devices(), "the session to stop")
        mcp.read("f").has(content="1\n")


def test_a_crash_of_the_supervisor_ends_its_jails_and_loses_no_write():
    with Host() as host:
        mcp, command = host.mcp(), unique_sleep()
        mcp.write("keep", "acknowledged")
        request = mcp.begin("run_shell_command", command=command)
        until(lambda: pids_of(command))
        host.kill()
        mcp.finish(request).refused("may or may not", "sandbox_error")
        until(lambda: not pids_of(command), "the jail to die")
        mcp.sh("true").refused("jaild serve", "unavailable")
        host.start()
        mcp.read("keep").has(content="acknowledged")


async def test_stopping_a_session_drops_its_queued_file_operations(client, user):
    await client.write_file("f", b"a" * (8 << 20), user=user)
    outcomes = []

    async def edit():
        try:
            outcomes.append(await client.edit_file("f", "a", "a", replace_all=True, user=user))
        except JaildError as error:
            outcomes.append(error.code)

    async with trio.open_nursery() as nursery:
        for _ in range(40):
            nursery.start_soon(edit)
        while not outcomes:
            await trio.sleep(0.01)
        await client.stop_session(user=user)
    assert "conflict" in outcomes and set(outcomes) == {8 << 20, "conflict"}
