"""edit_file."""

import base64

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from jaild.errors import JaildError
from jaild.guest import files
from jaild.guest.edits import Edit
from jaild.guest.paths import Location
from jaild.protocol.files import Stamp


def edit(mcp, old, new, **more):
    return mcp.call("edit_file", filepath="f", old_text=old, new_text=new, **more)


def test_an_edit_keeps_every_other_byte_and_the_mode(mcp):
    mcp.sh(r"printf '\xff a.* \r\n' >f; chmod 751 f")
    edit(mcp, "a.*", r"\1 $&").has(replacements=1)
    assert base64.b64decode(mcp.read("f")["content"]) == b"\xff \\1 $& \r\n"
    mcp.sh("stat -c %a f").prints("751\n")


def test_several_matches_need_replace_all(mcp):
    mcp.write("f", "a b a")
    edit(mcp, "a", "").refused("replace_all", "conflict")
    edit(mcp, "a", "", replace_all=True).has(replacements=2)
    mcp.read("f").has(content=" b ")


def test_a_refused_edit_changes_nothing(mcp):
    edit(mcp, "a", "b").refused("does not exist")
    mcp.write("f", "text")
    edit(mcp, "other", "b").refused("no match")
    edit(mcp, "", "b").refused("empty")
    mcp.read("f").has(content="text")


def test_line_ends_follow_the_file(mcp):
    mcp.write("f", "one\r\ntwo\r\n")
    edit(mcp, "one\ntwo", "1\n2").has(replacements=1)
    mcp.read("f").has(content="1\r\n2\r\n")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a=1\r\nb=2\r\n", "b=2", "b=2\nz=9", "a=1\r\nb=2\r\nz=9\r\n"),
        ("a\r\nb\r\n", "\nb", "\nc\nb", "a\r\nc\r\nb\r\n"),
        ("a\r\nb\r\n", "a\r\n", "a\nz\r\n", "a\r\nz\r\nb\r\n"),
        ("a\r\nb\r\n", "\nb", "", "a\r\n"),
        ("a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n"),
        ("a\rb\r", "a\nb", "a\nz\nb", "a\rz\rb\r"),
        ("a", "a", "a\r\nb", "a\r\nb"),
        ("a\r\nb\nc\r\nd\n", "a\nb\nc", "A\nB\nC", "A\r\nB\nC\r\nd\n"),
        ("a\r\nb\nc\r\nd\n", "a\nb\nc\n", "a\nz\nb\nc\n", "a\r\nz\r\nb\nc\r\nd\n"),
        ("a\r\nb\nc\r\nd\n", "a\nb\nc\n", "b\nc\n", "b\nc\r\nd\n"),
        ("a\nb\r\nc", "c", "c\nd", "a\nb\r\nc\r\nd"),
        ("\ufeffa\r\nb\r\n", "a\nb", "c\nb", "\ufeffc\r\nb\r\n"),
        ("\ufeffa\n", "\ufeffa", "b", "\ufeffb\n"),
        ("\ufeffa\n", "\ufeff", "", "a\n"),
    ],
    ids=ascii,
)
def test_a_file_keeps_its_line_ends_and_its_bom(before, old, new, after):
    assert Edit(before.encode(), old.encode(), new.encode()).result().decode() == after


@given(*[st.lists(st.sampled_from([b"a", b"b", b"\n", b"\r\n"]), min_size=n).map(b"".join) for n in (0, 1, 0)])
def test_an_edit_is_a_plain_replacement_apart_from_line_ends(content, old, new):
    def plain(text):
        return text.replace(b"\r\n", b"\n")

    assume(plain(old) != plain(new))
    assert plain(Edit(content, old, new).result()) == plain(content).replace(plain(old), plain(new))
    assert Edit(content, plain(old), plain(old)).result() == content


def test_each_match_in_a_mixed_file_takes_the_end_of_its_own_line(mcp):
    mcp.write("f", "x\r\nx\nx\r\n")
    edit(mcp, "x\n", "y\n").refused("3 places in 'f' (line 1, 2, 3)", "conflict")
    edit(mcp, "x", "x\ny", replace_all=True).has(replacements=3)
    mcp.read("f").has(content="x\r\ny\r\nx\ny\nx\r\ny\r\n")


def test_an_edit_of_nothing_but_line_ends_converts_them(mcp):
    mcp.write("f", "a\r\nb\r\n")
    edit(mcp, "\r\n", "\n", replace_all=True).has(replacements=2)
    mcp.read("f").has(content="a\nb\n")


def test_overlapping_matches_are_ambiguous(mcp):
    mcp.write("f", "}\n}\n}\n")
    edit(mcp, "}\n}", "]").refused("overlapping places in 'f' (line 1, 2)", "conflict")
    mcp.read("f").has(content="}\n}\n}\n")
    edit(mcp, "}\n}", "]", replace_all=True).has(replacements=1).notes("overlap")


def test_the_result_shows_where_the_new_text_is(mcp):
    mcp.sh("seq 100 >f")
    edit(mcp, "50\n51", "fifty\nand\none").has(line=50, snippet="48\n49\nfifty\nand\none\n52\n53\n", notes=[])
    edit(mcp, "100\n", "").has(line=101, snippet="98\n99\n")
    mcp.write("f", "x" * 99_999 + "needle" + "y" * 99_999)
    assert "xpiny" in (result := edit(mcp, "needle", "pin"))["snippet"] and len(result.text) < 1000
    assert len(edit(mcp, "pin", "long\n" * 99_999).text) < 3000


async def test_the_client_s_result_is_still_the_count(client, user):
    await client.write_file("f", "a\nb\n", user=user)
    count = await client.edit_file("f", "b", "c", user=user)
    assert (count, count.line, count.snippet, count.notes) == (1, 2, "a\nc\n", [])


def test_no_match_shows_the_nearest_text(mcp):
    functions = (f"def total_{n}(items):\n\treturn sum(items) * {n}\n\n" for n in range(50_000))
    mcp.write("f", "".join(functions))
    missed = edit(mcp, "def total_41234(items):\n    return sum(items) * 41234", "")
    missed.refused("line 123703:\ndef total_41234(items):\n\treturn sum(items) * 41234\n", "not_found")
    edit(mcp, "def totl_777(item):", "").refused("def total_777(items):")
    edit(mcp, "Nothing like it", "").refused("Read the file")
    long = mcp.read("f", line=3001, lines=300)["content"]
    edit(mcp, long.replace("* 1080", "+ 1080"), "").refused("sum(items) * 1080")


def test_no_match_in_utf_16_names_the_cause(mcp):
    mcp.sh("echo text | iconv -t utf-16 >f")
    edit(mcp, "text", "").refused("UTF-16")


CHANGES = {
    "edit_file": lambda mcp: edit(mcp, "old", "new"),
    "write_file": lambda mcp: mcp.write("f", "true new\n"),
    "filename": lambda mcp: mcp.code("sh", "true new\n", filename="f"),
}


@pytest.mark.parametrize("way", CHANGES)
def test_a_hard_link_or_a_read_only_file_is_not_changed_without_a_word(mcp, way):
    mcp.sh("echo true old >f; ln f other; chmod 444 f")
    CHANGES[way](mcp).notes("hard link").notes("read-only")
    mcp.sh("cat f other; stat -c %a f; chmod 644 f; echo true old >f").prints("true new\ntrue old\n444\n")
    CHANGES[way](mcp).has(notes=[])


def test_the_loss_of_extended_attributes_is_named(mcp):
    mcp.python("import os; open('f', 'w').write('old'); os.setxattr('f', 'user.k', b'v')").prints("")
    edit(mcp, "old", "new").notes("extended attributes")


def test_appending_says_that_it_reaches_every_name_and_spares_a_read_only_file(mcp):
    mcp.sh("touch f; ln f other")
    mcp.write("f", "a", append=True).notes("hard link")
    mcp.sh("chmod 444 f")
    mcp.write("f", "b", append=True).refused("permissions")
    mcp.read("other").has(content="a")


def test_an_edit_does_not_undo_what_a_program_wrote_meanwhile(tmp_path):
    (path := tmp_path / "f").write_text("read")
    stamp = Stamp.of(path.stat())
    path.write_text("read, and added")
    with pytest.raises(JaildError, match="during the edit"):
        files.replace(Location(str(tmp_path), "f"), b"edited", based_on=stamp)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["read, and added"]
