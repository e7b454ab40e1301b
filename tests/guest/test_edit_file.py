"""edit_file."""

import base64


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
