"""Commands in a sandbox, through the real SDKs."""

import hashlib
import json


def test_a_command_has_its_output_status_directory_and_variables(sdk):
    sdk(
        r"""
        box = await Sandbox.create(envs={"A": "sandbox's", "B": "sandbox's"})
        done = await box.commands.run('echo "$A, $B, $PWD, $(id -un)"; echo é >&2', envs={"B": "own"})
        assert (done.stdout, done.stderr, done.exit_code) == ("sandbox's, own, /home/user, user\n", "é\n", 0)
        assert (await box.commands.run("pwd; echo $E2B_SANDBOX_ID", cwd="/tmp")).stdout == f"/tmp\n{box.sandbox_id}\n"
        try:
            await box.commands.run("echo out; echo err >&2; exit 3")
            assert False
        except e2b.CommandExitException as failed:
            assert (failed.stdout, failed.stderr) == ("out\n", "err\n")
            assert (failed.exit_code, failed.error) == (3, "exit status 3")
        with raises(e2b.InvalidArgumentException, "'/home/user/nowhere' cannot be entered"):
            await box.commands.run("true", cwd="nowhere")
        with raises(e2b.InvalidArgumentException, "cannot act as the user 'bob'"):
            await box.commands.run("true", user="bob")
        with raises(e2b.InvalidArgumentException, "at most 128 KiB"):
            await box.commands.run("#" * 200_000)
        assert (await box.commands.run("id -u", user="root")).stdout == "1000\n"  # no writable system, so no sudo

        pieces = []
        done = await box.commands.run("yes 😀 | head -n 400000; cat", on_stdout=pieces.append)
        assert done.stdout == "".join(pieces) == "😀\n" * 400000 and len(pieces) > 1
        """
    )


def test_a_background_command_takes_input_and_can_be_listed_rejoined_and_killed(sdk):
    sdk(
        r"""
        box = await Sandbox.create()
        cat = await box.commands.run("read first; echo $first; wc -c", background=True, stdin=True, envs={"A": "1"})
        (listed,) = await box.commands.list()
        assert (listed.pid, listed.cmd, listed.args[0], listed.envs) == (cat.pid, "/bin/bash", "-l", {"A": "1"})
        await cat.disconnect()
        await box.commands.send_stdin(cat.pid, "said to nobody\n")
        await box.commands.send_stdin(cat.pid, "x" * 3_000_000)
        again = await box.commands.connect(cat.pid)
        await box.commands.close_stdin(cat.pid)
        assert (await again.wait()).stdout == "said to nobody\n3000000\n"
        with raises(e2b.NotFoundException, "No running command"):
            await box.commands.connect(cat.pid)

        sleeper = await box.commands.run("sleep 600 | cat", background=True)
        with raises(e2b.InvalidArgumentException, "stdin=True"):
            await box.commands.send_stdin(sleeper.pid, "x")
        await box.commands.run(f"kill -0 {sleeper.pid}")
        assert (await sleeper.kill(), await box.commands.kill(sleeper.pid)) == (True, False)
        try:
            await sleeper.wait()
            assert False
        except e2b.CommandExitException as failed:
            assert (failed.exit_code, failed.error) == (-1, "signal: killed")
        await box.commands.run("while pgrep -x sleep; do :; done")
        assert await box.commands.list() == []
        """
    )


def test_a_timeout_kills_the_command_but_not_a_server_that_it_started(sdk):
    sdk(
        r"""
        box = await Sandbox.create()
        with raises(e2b.TimeoutException):
            await box.commands.run("while echo; do sleep 0.1; done & echo $$ $! >pids; exec sleep 600", timeout=1)
        await box.commands.run("read shell server <pids; while kill -0 $shell; do :; done; sleep 0.3; kill -0 $server")
        assert await box.commands.list() == []
        """
    )


def test_commands_share_one_machine_whose_orphans_are_reaped(newest):
    newest(
        r"""
        box = await Sandbox.create()
        await box.files.write("/tmp/site/page", "served")
        await box.commands.run("cd /tmp/site; nohup python3 -m http.server 8000 >/dev/null 2>&1 &")
        assert (await box.commands.run("until curl -sf localhost:8000/page; do sleep 0.05; done")).stdout == "served"
        await box.commands.run("for i in {1..20}; do (true &); done; while ps -eo stat | grep -q Z; do :; done")
        assert (await box.commands.run("(sleep 0.2; echo late) & echo early")).stdout == "early\nlate\n"
        assert (await box.commands.run("echo $0", shell=["sh", "-c"])).stdout == "sh\n"
        with raises(e2b.InvalidArgumentException, "no such program"):
            await box.commands.run("true", shell=["/bin/nothing", "-c"])
        clean = await box.commands.run("ls /proc/self/fd; trap -p; cat /proc/self/oom_score_adj")
        assert clean.stdout.split() == ["0", "1", "2", "3", "1000"]
        """
    )


def test_input_can_be_streamed(newest):
    newest(
        r"""
        box = await Sandbox.create()
        counter = await box.commands.run("wc -c", background=True, stdin=True)
        pieces = [b"\xff" * 100_000] * 20
        if SYNC:
            box.commands.stream_input(counter.pid, pieces)
            with raises(e2b.NotFoundException):
                box.commands.stream_input(99999, pieces)
        else:
            async with box.commands.stream_input(counter.pid) as stream:
                for piece in pieces:
                    await stream.send(piece)
        await counter.close_stdin()
        assert (await counter.wait()).stdout == "2000000\n"
        """
    )


def test_output_that_nobody_heard_is_kept_within_a_bound_and_the_loss_is_told(newest):
    newest(
        r"""
        box = await Sandbox.create()
        chatty = await box.commands.run("read; seq 300000; touch written; read", background=True, stdin=True)
        await chatty.disconnect()
        await box.commands.run("while [ $(grep -c ':C33F 0100007F:.* 01 ' /proc/net/tcp) != 1 ]; do :; done")
        await box.commands.send_stdin(chatty.pid, "\n")
        await until(lambda: box.files.exists("written"))
        again = await box.commands.connect(chatty.pid)
        await again.send_stdin("\n")
        done = await again.wait()
        dropped, whole = int(done.stderr.split()[1]), "".join(f"{n}\n" for n in range(1, 300001))
        assert "dropped while nobody listened" in done.stderr and done.stdout == whole[dropped:]
        assert 0 < len(done.stdout) <= 256 << 10
        """
    )


def test_the_agent_outlasts_the_task_limit_the_memory_limit_and_signals(newest):
    newest(
        r"""
        box = await Sandbox.create()
        await box.files.write("fill.py", filler)
        filling = await box.commands.run("exec python3 fill.py", background=True)
        await until(lambda: box.files.exists("full"))
        with raises(e2b.RateLimitException, "limit of processes"):
            await box.commands.run("true")
        await box.files.write("meanwhile", "written")
        assert await filling.kill()
        async def runs():
            try:
                return (await box.commands.run("cat meanwhile")).stdout == "written"
            except e2b.SandboxException:
                return False
        await until(runs)

        try:
            await box.commands.run("exec python3 -c 'bytearray(b\"x\") * (2 << 30)'")
            assert False
        except e2b.CommandExitException as failed:
            assert "1024 MiB memory limit" in failed.error
        await box.commands.run("for number in {1..64}; do kill -$number 1; done; kill -9 -1; true")
        assert await runs()
        """,
        filler=(
            "import os, time\n"
            "try:\n"
            "    for _ in range(1000): os.posix_spawn('/bin/sleep', ['sleep', '60'], {})\n"
            "except OSError: open('full', 'w')\n"
            "time.sleep(60)\n"
        ),
    )


def test_a_command_whose_sandbox_is_killed_says_so(newest):
    newest(
        r"""
        box = await Sandbox.create()
        sleeper = await box.commands.run("sleep 600", background=True)
        assert await box.is_running()
        await box.kill()
        with raises(e2b.TimeoutException):
            await sleeper.wait()
        assert not await box.is_running()
        with raises(e2b.SandboxNotRunningException):
            await box.commands.run("true")
        with raises(e2b.SandboxNotRunningException):
            await box.files.read("a")
        with raises(e2b.SandboxNotRunningException):
            await box.files.exists("a")
        """
    )


def test_a_command_and_its_stream_go_on_after_a_pause(newest):
    newest(
        r"""
        box = await Sandbox.create()
        cat = await box.commands.run("cat", background=True, stdin=True)
        await box.pause()
        assert not await box.is_running()
        with raises(e2b.SandboxNotRunningException, "it is paused"):
            await box.commands.run("true")
        await box.connect()
        await cat.send_stdin("still here")
        await cat.close_stdin()
        assert (await cat.wait()).stdout == "still here"
        """
    )


def test_the_audit_log_has_a_commands_hash_and_not_its_text(newest, host, user):
    newest("await (await Sandbox.create()).commands.run('echo confidential')")
    log = host.cli("audit", "--user", user, "--json").stdout
    hashes = [entry.get("sha256") for entry in json.loads(log)]
    assert hashlib.sha256(b"echo confidential").hexdigest() in hashes
    assert "confidential" not in log


def test_commands_in_javascript(javascript):
    javascript(
        r"""
        const box = await Sandbox.create({ envs: { A: 'a' } })
        const done = await box.commands.run('echo $A$B é $PWD', { envs: { B: 'b' }, cwd: '/tmp' })
        assert.equal(done.stdout, 'ab é /tmp\n')
        await assert.rejects(box.commands.run('echo no >&2; exit 3'), { exitCode: 3, stderr: 'no\n' })
        await assert.rejects(box.commands.run('true', { cwd: '/nowhere' }), e2b.InvalidArgumentError)
        await assert.rejects(box.commands.run('sleep 600', { timeoutMs: 300 }), e2b.TimeoutError)

        const cat = await box.commands.run('cat', { background: true, stdin: true })
        await cat.disconnect()
        const again = await box.commands.connect(cat.pid)
        await box.commands.sendStdin(cat.pid, 'hello')
        assert.ok((await box.commands.list()).some(({ pid }) => pid === cat.pid))
        await box.commands.closeStdin(cat.pid)
        assert.equal((await again.wait()).stdout, 'hello')
        await assert.rejects(box.commands.connect(cat.pid), e2b.NotFoundError)

        const sleeper = await box.commands.run('sleep 600', { background: true })
        assert.deepEqual([await sleeper.kill(), await box.commands.kill(sleeper.pid)], [true, false])
        await assert.rejects(sleeper.wait(), { exitCode: -1 })
        const many = await Promise.all([...Array(40).keys()].map((n) => box.commands.run(`echo ${n}`)))
        assert.deepEqual(many.map(({ stdout }) => Number(stdout)), [...Array(40).keys()])

        assert.equal(await box.isRunning(), true)
        await box.kill()
        assert.equal(await box.isRunning(), false)
        await assert.rejects(box.commands.run('true'), /was not found/)
        """
    )
