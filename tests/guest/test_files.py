import base64

import pytest

from jaild.client import JaildError
from jaild.guest.files import Writer
from jaild.protocol.files import WriteFile


def test_bytes_are_kept_exactly(mcp):
    for text in ("\ufeffa\r\nb\0", '{"k": [1]}', "null", ""):
        mcp.write("t", text).has(bytes=len(text.encode()), filepath=f"/workspaces/{mcp.user}/t")
        mcp.read("t").has(content=text, encoding="utf-8", truncated=False, nextOffset=None)
    data = base64.b64encode(bytes(range(256))).decode()
    mcp.write("b", data, encoding="base64")
    mcp.read("b").has(content=data, encoding="base64", size=256)
    mcp.write("b", "not base64!", encoding="base64").refused("base64")


def test_pages_of_text_split_no_character(mcp):
    mcp.write("t", "a" + "語" * 10)
    text, offset = "", 0
    while offset is not None:
        page = mcp.read("t", offset=offset, length=8).has(encoding="utf-8")
        text, offset = text + page["content"], page["nextOffset"]
    assert text == "a" + "語" * 10


def test_append_creates_and_then_extends(mcp):
    mcp.write("d/log", "a", append=True)
    mcp.write("d/log", "b", append=True).has(bytes=1)
    mcp.read("d/log").has(content="ab")


def test_replacing_keeps_the_mode_and_follows_links_inside(mcp):
    mcp.sh("touch go.sh; chmod 555 go.sh; ln -s $PWD/go.sh link")
    mcp.write("link", "#!/bin/sh\necho new\n")
    mcp.sh("./go.sh; stat -c %a go.sh; test -L link").prints("new\n555\n")


@pytest.mark.parametrize("path", ["../x", "/etc/hosts", "out", "up/x", "/proc/self/mem", "a/../../x"])
def test_paths_that_leave_the_workspace_are_refused(mcp, path):
    mcp.sh("ln -s /etc/hosts out; ln -s /tmp up")
    mcp.read(path).refused(code="outside_workspace")
    mcp.write(path, "x").refused(code="outside_workspace")
    mcp.call("list_files", directory=path).refused(code="outside_workspace")


@pytest.mark.parametrize("path", ["fifo", "dir", "dir/", "new/", "loop", "file/x", "", "a\0b", "n" * 300, "."])
def test_what_is_not_a_file_is_refused_and_nothing_changes(mcp, path):
    mcp.sh("mkfifo fifo; mkdir dir; ln -s loop loop; touch file")
    before = mcp.call("list_files", recursive=True)["files"]
    mcp.read(path).refused()
    mcp.write(path, "x").refused(code="invalid_argument")
    mcp.write(path, "x", append=True).refused(code="invalid_argument")
    assert mcp.call("list_files", recursive=True)["files"] == before


def test_listing_describes_each_entry(mcp):
    mcp.sh(r"mkdir d; printf abc >d/f; touch -d @86400 d/f; ln -s / link; mkfifo q; touch $'r\xe9'")
    entries = {entry.pop("path"): entry for entry in mcp.call("list_files", recursive=True)["files"]}
    kinds = {path: entry["type"] for path, entry in entries.items()}
    assert kinds == {"d": "directory", "d/f": "file", "link": "symlink", "q": "other", "r\ufffd": "file"}
    assert entries["d/f"] == {"type": "file", "size": 3, "modified": "1970-01-02T00:00:00Z", "mode": "0644"}
    assert [entry["path"] for entry in mcp.call("list_files", directory="d")["files"]] == ["d/f"]


def test_pages_of_a_listing_hold_every_entry_once(mcp):
    mcp.sh("for d in a a/b c; do mkdir $d; (cd $d; touch $(seq 800)); done")
    paths, cursor = [], None
    while True:
        page = mcp.call("list_files", recursive=True, cursor=cursor)
        paths += [entry["path"] for entry in page["files"]]
        if (cursor := page["nextCursor"]) is None:
            break
    assert len(paths) == len(set(paths)) == 2403
    mcp.call("list_files", cursor="nonsense").refused("cursor")


async def test_an_upload_that_fails_leaves_the_old_file(client, user):
    async def pieces():
        for _ in range(3):
            yield bytes(2 << 20)
        raise ConnectionResetError

    await client.write_file("f", "old", user=user)
    with pytest.raises(ConnectionResetError):
        await client.upload("f", pieces(), user=user)
    assert (await client.read_file("f", user=user)).data == b"old"
    assert (await client.session(user=user)).disk_used < 1 << 20
    with pytest.raises(JaildError, match="8 MiB"):
        await client.write_file("f", bytes(9 << 20), user=user)


def test_a_piece_that_arrives_after_its_upload_was_released_is_not_kept(tmp_path):
    writer = Writer(str(tmp_path))
    writer.expect("u")
    writer.abandon("u")
    with pytest.raises(JaildError, match="interrupted"):
        writer.write(WriteFile("f", b"late", upload="u", last=False))
