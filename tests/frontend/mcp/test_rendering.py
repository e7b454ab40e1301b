"""The screen and the search for text, as pure functions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaild.frontend.mcp.finder import Finder
from jaild.frontend.mcp.screen import render

FRAGMENTS = [
    b"\x1b",
    b"[",
    b"]",
    b"?",
    b";",
    b"1",
    b"9999",
    b"m",
    b"H",
    b"b",
    b"r",
    b"S",
    b"@",
    b"\x07",
    b"\n",
    b"\xff",
]
NOISE = st.lists(st.sampled_from([*FRAGMENTS, "漢\u0301²".encode(), b"ok"]), max_size=40).map(b"".join)


@pytest.mark.parametrize(
    ("output", "screen"),
    [
        ("old\x1b[H\x1b[2Jnew", "new"),
        ("a\x1b[4b", "aaaaa"),
        ("1\r\n2\r\n3\x1b[S", "2\n3"),
        ("\x1b[38:2:1:2:3ma\x1b[?4m\x1b[>4;2m\x1bPzz\x1b\\\x1b]0;title\x07b", "ab"),
        ("shell\x1b[?1049h\x1b[Heditor", "editor"),
        ("漢字 e\u0301", "漢字 é"),
        ("a\x1b[1;2;3;4Ab", "ab"),
        ("\u26a0\ufe0f 3 failed", "\u26a0\ufe0f 3 failed"),
        ("👩\u200d💻👍🏽 ok", "👩\u200d💻👍🏽 ok"),
        ("\ufeffa\u200bb\x01c\x85d", "a\u200bbcd"),
        ("हिन्दी ไม้ ok", "हिन्दी ไม้ ok"),
        ("123456789漢字", "123456789漢\n字"),
    ],
)
def test_the_screen_is_what_an_xterm_shows(output, screen):
    assert render(output.encode(), 3, 10).text == screen


@pytest.mark.parametrize(
    ("output", "lost"),
    [
        ("1\r\n2\r\n3", False),
        ("\r\n\r\n\r\n1", False),
        ("\x1b[?1049h\x1b[H\x1b[2Jeditor", False),
        ("1\r\n2\r\n3\r\n4", True),
        ("1" + "\r\n" * 50, True),
        ("x" * 31, True),
        ("old\x1b[H\x1b[2Jnew", True),
        ("old\x1b[2Jnew", True),
        ("\x1b[?1049heditor\x1b[?1049l", True),
    ],
)
def test_the_screen_says_when_text_has_left_it(output, lost):
    assert bool(render(output.encode(), 3, 10).notes) == lost


@given(NOISE)
def test_no_output_breaks_the_renderer(output):
    assert len(render(output, 3, 10).text.split("\n")) <= 3


def test_the_inside_of_an_escape_is_not_text():
    finder = Finder("2")
    assert [finder.feed(piece) for piece in (b"\x1b[?2", b"004h\x1b]0;2", b"\x07", b"1 2 3")] == [None, None, None, 3]


@given(st.integers(0, 20))
def test_a_match_does_not_depend_on_where_the_output_is_cut(cut):
    output, finder = b"a\x1b[31mb\x1b(B\r\nc and more", Finder("ab\nc")
    assert (finder.feed(output[:cut]) or cut + finder.feed(output[cut:])) == output.index(b" and")
