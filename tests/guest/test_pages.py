"""read_file and list_files, page by page."""

import base64

import pytest

FITS = 40_000


@pytest.mark.parametrize(
    ("text", "asked", "content", "next_line"),
    [
        ("a\nb\nc\n", {"line": 2, "lines": 1}, "b\n", 3),
        ("a\nb\nc\n", {"line": 2, "lines": 2}, "b\nc\n", None),
        ("a\nb\nc", {"line": 2}, "b\nc", None),
        ("a\nb\nc", {"lines": 2}, "a\nb\n", 3),
        ("a\nb\nc", {"line": 3, "lines": 9, "offset": 0}, "c", None),
        ("a\r\nb\rx\r\n\r\n", {"line": 2, "lines": 1}, "b\rx\r\n", 3),
        ("aa\nbb\ncc\n", {"line": 1, "length": 7}, "aa\nbb\n", 3),
        ("aa\nbb\ncc\n", {"offset": 3, "lines": 1}, "bb\n", 3),
        ("", {"line": 1}, "", None),
    ],
    ids=ascii,
)
def test_lines_are_read_whole(mcp, text, asked, content, next_line):
    mcp.write("f", text)
    mcp.read("f", **asked).has(content=content, nextLine=next_line, truncated=next_line is not None, notes=[])


def test_a_line_far_into_a_file_is_found(mcp):
    mcp.sh("seq 2000000 >n")
    page = mcp.read("n", line=1_700_000, lines=2).has(content="1700000\n1700001\n", nextLine=1_700_002)
    mcp.read("n", offset=page["nextOffset"], length=8).has(content="1700002\n")
    mcp.read("n", line=2, offset=2).refused("only one")


@pytest.mark.parametrize("text", ["a\nb\n", "a\nb"], ids=ascii)
def test_a_line_past_the_end_says_how_many_there_are(mcp, text):
    mcp.write("f", text)
    for line in (3, 99):
        mcp.read("f", line=line).has(content="", nextLine=None, truncated=False).notes("ends with line 2")


@pytest.mark.parametrize("long", ["語" * 50_000, "\1" * 20_000], ids=["long", "long as JSON"])
def test_a_line_longer_than_a_page_is_cut_with_a_note_and_can_be_finished(mcp, long):
    mcp.write("f", f"a\n{long}\nz\n{long}")
    mcp.read("f", line=1).has(content="a\n", nextLine=2, notes=[])
    page = mcp.read("f", line=2, lines=1).has(nextLine=3, truncated=True).notes("longer than a page")
    rest = mcp.read("f", offset=page["nextOffset"], lines=1, length=200_000).has(nextLine=3)
    assert page["content"] + rest["content"] == long + "\n"
    mcp.read("f", line=4).has(nextLine=None, truncated=True)


@pytest.mark.parametrize("line", [b"plain text", b"\0" * 99, b'"\\' * 9, "語".encode() * 9, b"\xff" * 99], ids=len)
@pytest.mark.parametrize("way", ["offset", "line"])
def test_default_pages_fit_a_client_and_add_up_to_the_file(mcp, line, way):
    data, pages = (line + b"\n") * (70_000 // len(line)), []
    mcp.write("f", base64.b64encode(data).decode(), encoding="base64")
    position = {"offset": 0, "line": 1}[way]
    while position is not None:
        page = mcp.read("f", **{way: position}).has(notes=[])
        assert len(page.text) < FITS
        pages.append(base64.b64decode(page["content"]) if page["encoding"] == "base64" else page["content"].encode())
        position = page[f"next{way.title()}"]
    assert b"".join(pages) == data
    mcp.read("f", length=len(data)).has(truncated=False)


def test_the_start_of_an_endless_line_is_read(mcp):
    mcp.sh("truncate -s 1T f")
    mcp.read("f", line=1).has(truncated=True).notes("longer than a page")


def test_a_plain_read_can_be_continued_by_lines(mcp):
    mcp.sh("seq 99999 >n")
    page = mcp.read("n")
    assert page["content"].endswith(f"\n{page['nextLine'] - 1}\n")


@pytest.mark.parametrize(
    ("command", "says"), [("seq 9 >>f", False), ("chmod 600 f", False), ("sed -i 1d f", True), ("seq 2 999 >f", True)]
)
def test_a_page_says_when_the_file_has_changed_since_the_last(mcp, command, says):
    mcp.sh("seq 99 >f")
    mcp.read("f", lines=10)
    mcp.sh(command)
    assert ("has changed" in str(mcp.read("f", line=11)["notes"])) == says


async def test_the_client_reads_by_lines(client, user):
    await client.write_file("f", "a\nb\nc\n", user=user)
    page = await client.read_file("f", user=user, line=2, lines=1)
    assert (page.data, page.offset, page.next_line) == (b"b\n", 2, 3)


def test_a_missing_name_suggests_the_nearest(mcp):
    mcp.sh("mkdir -p src/app; touch README.md src/app/report.py src/app/other.py")
    mcp.read("readme.md").refused("Did you mean 'README.md'?", "not_found")
    for wrong in ("src/app/reprot.py", "scr/app/report.py", "report.py", "src/report.py"):
        mcp.read(wrong).refused("'src/app/report.py'")
    mcp.call("edit_file", filepath="README.txt", old_text="a", new_text="b").refused("'README.md'")
    mcp.call("list_files", directory="src/apps").refused("'src/app'")
    mcp.read("zzz").refused("list_files")


def listed(mcp, **arguments):
    pages, cursor = [], None
    while not pages or cursor:
        page = mcp.call("list_files", recursive=True, cursor=cursor, **arguments)
        assert len(page.text) < FITS
        pages.append([entry["path"] for entry in page["files"]])
        cursor = page["nextCursor"]
    return pages


def test_a_project_s_own_files_come_first_and_every_entry_comes_once(mcp):
    mcp.sh(
        "mkdir -p .git/refs a/node_modules/p/node_modules/q a/src env3/bin build rust/target/debug z/__pycache__\n"
        "touch a/src/m.js env3/pyvenv.cfg env3/bin/pip build/own.sh rust/Cargo.toml z/__pycache__/m.pyc z/m.py\n"
        "touch a/node_modules/p/{1..700}"
    )
    first, *later = listed(mcp)
    own = "a a/node_modules a/src a/src/m.js build build/own.sh env3 rust rust/Cargo.toml rust/target"
    assert first == [".git", *own.split(), "z", "z/__pycache__", "z/m.py"]
    everything = mcp.sh("find . -mindepth 1 -printf '%P\\n'")["stdout"].split()
    assert sorted(first + [path for page in later for path in page]) == sorted(everything)
    mcp.call("list_files", recursive=True).notes("Later pages")
    assert listed(mcp, directory="env3") == [["env3/bin", "env3/bin/pip", "env3/pyvenv.cfg"]]
    assert listed(mcp, directory="a/node_modules/p/node_modules") == [["a/node_modules/p/node_modules/q"]]


def test_an_empty_cache_needs_no_later_page(mcp):
    mcp.sh("mkdir node_modules")
    assert listed(mcp) == [["node_modules"]]


@pytest.mark.long
def test_a_cache_is_found_behind_thousands_of_folders(mcp):
    mcp.sh("mkdir -p {1..2100} z/.git/refs")
    assert listed(mcp)[-1] == ["z/.git/refs"]


def test_pages_of_long_names_fit_a_client(mcp):
    mcp.sh(r"n=$(printf '\1%.0s' {1..240}); mkdir -p $n/$n/$n; touch $n/$n/$n/${n}{1..30}")
    assert sum(map(len, listed(mcp))) == 33


def test_a_folder_that_cannot_be_entered_is_named(mcp):
    mcp.sh("mkdir shut half; touch shut/f half/f; chmod 0 shut; chmod 400 half")
    mcp.call("list_files", recursive=True).notes("'half', 'shut'")
    mcp.call("list_files", directory="half").refused("permissions")
