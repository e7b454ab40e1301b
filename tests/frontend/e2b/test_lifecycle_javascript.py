"""The same life, through JavaScript's SDK."""


def test_a_sandbox_is_made_listed_paused_copied_and_killed(javascript):
    javascript("""
        const odd = 'a&b=c %25+é/'
        const box = await Sandbox.create({ timeoutMs: 120_000, metadata: { [odd]: odd }, envs: { A: 'a b' } })
        const info = await box.getInfo()
        assert.deepEqual([info.templateId, info.state, info.metadata], ['base', 'running', { [odd]: odd }])
        await box.setTimeout(600_000)
        assert.ok((await box.getInfo()).endAt > info.endAt)
        await box.commands.run('echo $A >state; sleep 100 >/dev/null 2>&1 &')
        assert.equal((await box.getMetrics())[0].memTotal, 2 ** 30)

        const other = await Sandbox.create({ lifecycle: { onTimeout: 'pause', autoResume: true } })
        const ids = async (pages) => (await pages.nextItems()).map((each) => each.sandboxId)
        assert.deepEqual(await ids(Sandbox.list({ query: { metadata: { [odd]: odd } } })), [box.sandboxId])
        const pages = Sandbox.list({ limit: 1, query: { state: ['running', 'paused'] } })
        assert.deepEqual([await ids(pages), await ids(pages)], [[other.sandboxId], [box.sandboxId]])
        assert.ok(!pages.hasNext)

        assert.deepEqual([await box.pause(), await box.pause(), await other.pause()], [true, false, true])
        assert.deepEqual(await ids(Sandbox.list({ query: { state: ['running'] } })), [])
        assert.equal((await other.commands.run('echo awake')).stdout, 'awake\\n')
        await (await Sandbox.connect(box.sandboxId)).commands.run('pgrep -x sleep')

        const snapshot = await box.createSnapshot()
        assert.deepEqual(await box.listSnapshots().nextItems(), [snapshot])
        for (const copy of [await Sandbox.create(snapshot.snapshotId), ...(await box.fork())])
            assert.equal(await copy.files.read('state'), 'a b\\n')
        assert.equal(await Sandbox.deleteSnapshot(snapshot.snapshotId), true)

        await box.updateNetwork({ allowInternetAccess: false })
        assert.equal((await box.getInfo()).allowInternetAccess, false)
        assert.deepEqual([await box.kill(), await box.kill(), await box.isRunning()], [true, false, false])
        await assert.rejects(Sandbox.connect(box.sandboxId), e2b.SandboxNotFoundError)
    """)


def test_refusals_are_shown(javascript):
    javascript("""
        await assert.rejects(Sandbox.create({ apiKey: 'e2b_' + '0'.repeat(76) }), e2b.AuthenticationError)
        await assert.rejects(Sandbox.create('absent'), /jaild image pull/)
        await assert.rejects(Sandbox.create({ volumeMounts: { '/data': 'volume' } }), /not support volumes/)
        await assert.rejects(Sandbox.create({ network: { allowOut: ['wider.test'] } }), /policy does not allow/)
        await assert.rejects(e2b.Template.build(e2b.Template().fromBaseImage(), 'name'), /building or managing/)
        await assert.rejects(e2b.Volume.create('name'), /not support volumes/)
    """)
