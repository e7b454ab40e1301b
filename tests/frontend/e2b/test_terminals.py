"""Terminals in a sandbox, through the real SDKs."""


def test_a_terminal_is_typed_at_resized_interrupted_and_rejoined(sdk):
    sdk(
        r"""
        box, screen = await Sandbox.create(), bytearray()
        listening = {} if SYNC else {"on_data": screen.extend}
        size = e2b.PtySize(rows=30, cols=100)
        shell = await box.pty.create(size, cwd="/tmp", envs={"A": "own"}, **listening)
        keys = b"echo $A $TERM $PWD $(stty size) >one; sh -c 'touch two; exec sleep 600'\n"
        await box.pty.send_stdin(shell.pid, keys)
        await until(lambda: box.files.exists("/tmp/two"))
        assert await box.files.read("/tmp/one") == "own xterm-256color /tmp 30 100\n"
        await shell.disconnect()

        again = await box.pty.connect(shell.pid, **listening)
        await box.pty.resize(shell.pid, e2b.PtySize(rows=50, cols=132))
        await box.pty.send_stdin(shell.pid, b"\x03")
        await box.commands.run("while pgrep -x sleep; do :; done")
        await box.pty.send_stdin(shell.pid, b"echo size $(stty size); exit 4\n")
        try:
            await again.wait(**{"on_pty": screen.extend} if SYNC else {})
            assert False
        except e2b.CommandExitException as failed:
            assert failed.exit_code == 4
        assert b"size 50 132\r\n" in screen

        other = await box.pty.create(size, **listening)
        with raises(e2b.InvalidArgumentException, "Ctrl-D"):
            await box.commands.close_stdin(other.pid)
        assert (await box.pty.kill(other.pid), await box.pty.kill(other.pid)) == (True, False)
        """
    )


def test_a_long_paste_arrives_whole_and_terminals_are_given_back(newest):
    newest(
        r"""
        box, size = await Sandbox.create(), e2b.PtySize(rows=24, cols=80)
        listening = {} if SYNC else {"on_data": lambda data: None}
        shell = await box.pty.create(size, **listening)
        await box.pty.send_stdin(shell.pid, b"exec sh -c 'stty -echo; exec cat >pasted'\n")
        await until(lambda: box.files.exists("pasted"))
        text = "é" * 20_000 + "\n" + "short\n" * 5000
        await box.pty.send_stdin(shell.pid, text.encode() + b"\x04")
        await shell.wait()
        assert await box.files.read("pasted") == text

        shells = [await box.pty.create(size, **listening) for _ in range(32)]
        with raises(e2b.RateLimitException, "no terminal left"):
            await box.pty.create(size, **listening)
        await shells[0].kill()
        await box.pty.create(size, **listening)
        """
    )


def test_terminals_in_javascript(javascript):
    javascript(
        r"""
        const box = await Sandbox.create(), typed = (text) => new TextEncoder().encode(text)
        let screen = ''
        const onData = (data) => { screen += Buffer.from(data) }
        const shell = await box.pty.create({ cols: 80, rows: 24, onData, envs: { A: 'own' } })
        await shell.disconnect()
        const again = await box.pty.connect(shell.pid, { onData })
        await box.pty.resize(shell.pid, { cols: 132, rows: 50 })
        await box.pty.sendInput(shell.pid, typed('echo $A $(stty size); exit\n'))
        assert.equal((await again.wait()).exitCode, 0)
        assert.match(screen, /own 50 132\r\n/)
        const other = await box.pty.create({ cols: 80, rows: 24, onData })
        assert.deepEqual([await box.pty.kill(other.pid), await box.pty.kill(other.pid)], [true, false])
        """
    )
