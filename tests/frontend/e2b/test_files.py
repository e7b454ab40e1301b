"""A sandbox's files, through the real SDKs."""

import subprocess
from urllib.parse import urlsplit

from tests.frontend.http.service import Reply


def test_files_are_written_and_read_in_every_form(sdk):
    sdk(
        r"""
        import io, os
        box, data = await Sandbox.create(), os.urandom(1_000_000)
        written = await box.files.write("a/b/text.txt", "é\r\n")
        assert (written.name, written.path) == ("text.txt", "/home/user/a/b/text.txt")
        assert await box.files.read("~/a/b/text.txt") == "é\r\n"
        for number, options in enumerate([{}, {"gzip": True}, {"use_octet_stream": True}]):
            await box.files.write(f"/tmp/{number}", io.BytesIO(data), **options)
            assert await box.files.read(f"/tmp/{number}", format="bytes", gzip=bool(number)) == data
        assert b"".join([piece async for piece in await box.files.read("/tmp/0", format="stream")]) == data

        names = ["empty", "/workspace/sub/é 100%.txt", 'q"; $(x)\\y', "-rf", "two\nlines"]
        results = await box.files.write_files([{"path": name, "data": name * (name != "empty")} for name in names])
        assert [each.path for each in results] == [os.path.join("/home/user", name) for name in names]
        assert [await box.files.read(name) for name in names] == ["", *names[1:]]
        assert (await box.files.read("/proc/self/status")).startswith("Name:")

        await box.commands.run("echo old >script; chmod 750 script; ln -s script link; mkfifo fifo")
        await box.files.write("link", "echo new", user="root")
        assert (await box.commands.run("./script; stat -c %a script; readlink link")).stdout == "new\n750\nscript\n"

        with raises(e2b.FileNotFoundException, "/home/user/missing"):
            await box.files.read("missing")
        unfit = {"a": "is a directory", "fifo": "FIFO", "/dev/zero": "device", "script/x": "directory"}
        for path, words in unfit.items():
            with raises(e2b.InvalidArgumentException, words):
                await box.files.read(path)
            with raises(e2b.InvalidArgumentException, words):
                await box.files.write(path, "x")
        with raises(e2b.SandboxException, "read-only part"):
            await box.files.write("/usr/bin/x", "x")
        for path in ("/x", "/app/sub/x", "/home/x"):
            with raises(e2b.SandboxException, "a new name in / or /home"):
                await box.files.write(path, "x")
        """
    )


def test_files_are_described_listed_moved_and_removed(sdk):
    sdk(
        r"""
        box = await Sandbox.create()
        assert (await box.files.make_dir("top/sub"), await box.files.make_dir("top/sub")) == (True, False)
        await box.files.write("top/sub/file", "12345", metadata={"Kind": "draft"})
        await box.commands.run("cd top; ln -s sub link; touch -d @86400.5 sub/file; touch $'\\xff'; chmod 555 sub")
        info = await box.files.get_info("top/sub/file")
        assert (info.type, info.size, info.mode, info.permissions) == (e2b.FileType.FILE, 5, 0o644, "-rw-r--r--")
        assert (info.owner, info.group, info.metadata) == ("user", "user", {"kind": "draft"})
        assert info.modified_time.isoformat().startswith("1970-01-02T00:00:00.5")
        assert (await box.files.get_info("top/link")).symlink_target == "/home/user/top/sub"
        assert (await box.files.get_info("/usr")).owner == "root"
        assert [each.name for each in await box.files.list("top")] == ["link", "sub", "\ufffd"]
        assert [each.name for each in await box.files.list("top", depth=5)] == ["link", "sub", "file", "\ufffd"]
        assert [await box.files.exists(path) for path in ("top", "no", "top/sub/file/x")] == [True, False, False]
        for missing in (box.files.list, box.files.get_info, lambda path: box.files.rename(path, "other")):
            with raises(e2b.FileNotFoundException, "/home/user/missing"):
                await missing("missing")
        with raises(e2b.InvalidArgumentException):
            await box.files.make_dir("top/sub/file")
        with raises(e2b.InvalidArgumentException):
            await box.files.remove("")

        assert (await box.files.rename("top", "new/place")).path == "/home/user/new/place"
        await box.files.rename("new/place", "/workspace/moved")  # to another mount
        assert await box.files.read("/workspace/moved/link/file") == "12345"
        assert (await box.files.get_info("/workspace/moved/sub/file")).metadata == {"kind": "draft"}
        assert await box.files.list("new") == []
        await box.files.remove("/workspace/moved/link")
        assert await box.files.exists("/workspace/moved/sub/file")
        await box.commands.run("chmod 500 /workspace/moved/sub")
        for _ in range(2):
            await box.files.remove("/workspace/moved")
        assert await box.files.list("/workspace") == []
        """
    )


def test_a_watcher_reports_each_kind_of_change_however_deep(sdk):
    sdk(
        r"""
        box, seen = await Sandbox.create(), []
        await box.files.write("top/old/file", "")
        listening = {} if SYNC else {"on_event": seen.append}
        watcher = await box.files.watch_dir("top", recursive=True, include_entry=True, **listening)

        async def reports(*expected):
            def arrived():
                seen.extend(watcher.get_new_events() if SYNC else [])
                return list(dict.fromkeys(f"{each.type.value} {each.name}" for each in seen))[len(expected) - 1 :]
            await until(arrived)
            assert tuple(dict.fromkeys(f"{each.type.value} {each.name}" for each in seen)) == expected, seen
            last = seen[-1]
            seen.clear()
            return last

        await box.files.write("top/old/file", "text")
        assert (await reports("write old/file")).entry.size == 4
        await box.files.write("top/a/b/new", "text")
        await reports("create a", "create a/b", "create a/b/new", "write a/b/new")
        await box.files.rename("top/a", "top/c")
        await reports("rename a", "create c")
        await box.commands.run("chmod 600 top/c/b/new; rm -r top/c/b")
        assert (await reports("chmod c/b/new", "remove c/b/new", "remove c/b")).entry is None
        await watcher.stop()

        with raises(e2b.FileNotFoundException):
            await box.files.watch_dir("missing", **listening)
        with raises(e2b.InvalidArgumentException):
            await box.files.watch_dir("top/old/file", **listening)
        """
    )


def test_a_watcher_that_falls_behind_gives_what_it_has_and_then_says_so(newest):
    newest(
        r"""
        box = e2b.Sandbox.create()
        box.files.make_dir("/tmp/top")
        watcher = box.files.watch_dir("/tmp/top")
        box.commands.run("cd /tmp/top; for n in {1..17000}; do : >$n; done")
        assert [each.name for each in watcher.get_new_events()] == [str(n) for n in range(1, 16385)]
        with raises(e2b.SandboxException, "missed some"):
            watcher.get_new_events()
        others = [box.files.watch_dir("/tmp/top") for _ in range(31)]
        with raises(e2b.RateLimitException, "at most 32 watchers"):
            box.files.watch_dir("/tmp/top")
        watcher.stop()
        box.files.watch_dir("/tmp/top")
        """
    )


def test_an_upload_that_does_not_fit_leaves_the_old_file(newest):
    newest(
        r"""
        box = await Sandbox.create()
        await box.files.write("file", "old")
        await box.commands.run("fallocate -l $(( $(df -B1 --output=avail . | tail -1) - 2000000 )) ballast")
        for options in ({}, {"gzip": True}):
            with raises(e2b.NotEnoughSpaceException, "disk is full"):
                await box.files.write("file", bytes(30_000_000), **options)
        assert await box.files.read("file") == "old"
        assert [each.name for each in await box.files.list("~")] == ["ballast", "file"]
        """
    )


def test_an_acknowledged_change_survives_a_power_cut(newest, host, tmp_path):
    """A copy of the mounted image holds only what had reached the disk."""
    others = set(host.state.glob("workspaces/*.img"))
    newest(
        r"""
        box = await Sandbox.create()
        await box.files.write("new/file", "written")
        await box.files.rename("new/file", "other/moved")
        """
    )
    (image,) = set(host.state.glob("workspaces/*.img")) - others
    subprocess.run(["cp", "--sparse=always", image, cut := tmp_path / "cut.img"], check=True)
    subprocess.run(["e2fsck", "-p", cut], capture_output=True)
    read = subprocess.run(["debugfs", "-R", "cat home/other/moved", cut], capture_output=True, text=True)
    assert read.stdout == "written", read.stderr


def test_a_signed_url_allows_one_thing_until_it_expires(sdk, api):
    urls = sdk(
        r"""
        box, path = await Sandbox.create(), "dir/a b+é.html"
        result = {
            "up": box.upload_url(path, use_signature_expiration=600),
            "down": box.download_url(path, user="user"),
            "expired": box.download_url(path, use_signature_expiration=-10),
        }
        """
    )
    up, down, expired = (f"/files?{urlsplit(urls[name]).query}" for name in ("up", "down", "expired"))

    def request(method, target, body=None):
        return Reply.read(api.begin(method, target, body))

    page = b"<script>alert(1)</script>"
    assert request("POST", up, page).message[0]["path"] == "/home/user/dir/a b+é.html"
    got = request("GET", down)
    assert (got.body, got.headers["Content-Type"]) == (page, "application/octet-stream")
    assert got.headers["Content-Disposition"].startswith("attachment;")
    assert (got.headers["X-Content-Type-Options"], "sandbox" in got.headers["Content-Security-Policy"]) == (
        "nosniff",
        1,
    )
    assert request("HEAD", down).headers["Content-Length"] == str(len(page))

    assert (
        got.headers["Access-Control-Allow-Origin"]
        == "*"
        == request("POST", up, page).headers["Access-Control-Allow-Origin"]
    )

    request("GET", expired).refused(401, "expired")
    request("GET", expired.replace("expiration=1", "expiration=2")).refused(401, "wrong")
    request("GET", up).refused(401, "wrong")
    request("POST", down, b"other").refused(401, "wrong")
    request("GET", down.replace("dir", "etc")).refused(401, "wrong")
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="elsewhere"\r\n\r\nnew\r\n--b--\r\n'
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    assert Reply.read(api.begin("POST", up, part, form)).message[0]["name"] == "a b+é.html"
    api("DELETE", f"/sandboxes/{api.names()[0]}")
    request("GET", down).refused(401, "its sandbox has ended")


def test_files_in_javascript(javascript):
    javascript(
        r"""
        const box = await Sandbox.create(), data = crypto.getRandomValues(new Uint8Array(60000))
        assert.equal((await box.files.write('a/text', 'é')).path, '/home/user/a/text')
        assert.equal(await box.files.read('a/text'), 'é')
        await box.files.write([{ path: 'a/empty', data: '' }, { path: 'a/"é"', data: data.buffer }])
        assert.equal(await box.files.read('a/empty'), '')
        assert.deepEqual(await box.files.read('a/"é"', { format: 'bytes' }), data)
        await box.files.write('/tmp/zipped', new Blob([data]).stream(), { gzip: true, metadata: {} })
        const stream = await box.files.read('/tmp/zipped', { format: 'stream' })
        assert.deepEqual(new Uint8Array(await new Response(stream).arrayBuffer()), data)
        await assert.rejects(box.files.read('missing'), e2b.FileNotFoundError)

        await box.files.write('a/text', 'four', { metadata: { kind: 'draft' } })
        const { size, type, metadata, modifiedTime } = await box.files.getInfo('a/text')
        assert.deepEqual([size, type, metadata, modifiedTime instanceof Date], [4, 'file', { kind: 'draft' }, true])
        assert.deepEqual([await box.files.makeDir('a/b'), await box.files.makeDir('a/b')], [true, false])
        assert.deepEqual((await box.files.list('a')).map(({ name }) => name), ['"é"', 'b', 'empty', 'text'])

        let watcher, removed
        const seen = [], done = new Promise((resolve) => { removed = resolve })
        watcher = await box.files.watchDir('a', ({ type, name }) => {
          seen.push(`${type} ${name}`)
          if (type === 'remove') removed()
        }, { recursive: true })
        await box.files.rename('a/text', 'a/b/moved')
        await box.files.remove('a/b/moved')
        await done
        assert.deepEqual(seen, ['rename text', 'create b/moved', 'remove b/moved'])
        await watcher.stop()
        assert.equal(await box.files.exists('a/text'), false)

        const form = new FormData()
        form.append('file', new Blob(['signed']))
        assert.equal((await fetch(await box.uploadUrl('up'), { method: 'POST', body: form })).status, 200)
        assert.equal(await (await fetch(await box.downloadUrl('up', { useSignatureExpiration: 60 }))).text(), 'signed')
        """
    )
