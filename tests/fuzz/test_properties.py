"""Seeded properties of the parsers, and of a live supervisor and front end under arbitrary input."""

import os
import random
import socket
from contextlib import suppress
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaild.admin.policies import exact
from jaild.errors import JaildError
from jaild.frontend.mcp.stdio import BadMessage, Lines
from jaild.frontend.mcp.tools import TOOLS
from jaild.guest.paths import Location
from jaild.policy.network import Rule
from jaild.policy.sizes import Size
from jaild.protocol import framing
from jaild.protocol.identity import check_name, home_of
from tests.fuzz.targets import SEEDS, socket_frames
from tests.fuzz.test_parsers import mutated
from tests.support import Host

CUTS = st.lists(st.integers(0, 200))


def in_pieces(data, cuts):
    edges = [0, *sorted(cuts), len(data) + 200]
    return [data[start:end] for start, end in pairwise(edges)]


@given(st.lists(st.binary(max_size=40), max_size=5), CUTS)
def test_frames_come_out_whole_however_the_stream_is_cut(messages, cuts):
    buffer, taken = bytearray(), []
    for piece in in_pieces(b"".join(map(framing.encode, messages)), cuts):
        buffer += piece
        while (body := framing.take(buffer, 64)) is not None:
            taken.append(msgspec.msgpack.decode(body))
    assert (taken, buffer) == (messages, b"")


@given(st.lists(st.text("ab{", min_size=1, max_size=40).map(str.encode), max_size=5), CUTS)
def test_each_line_comes_out_once_however_the_stream_is_cut(sent, cuts):
    lines = Lines(limit=8)
    taken = [line for piece in in_pieces(b"\n".join([*sent, b""]), cuts) for line in lines.feed(piece)]
    assert [None if isinstance(line, BadMessage) else line for line in taken] == [
        line if len(line) <= 8 else None for line in sent
    ]


@given(st.text(st.sampled_from("./\0\n\\a") | st.characters(), max_size=6))
def test_every_accepted_user_id_names_one_folder_below_workspaces(name):
    if name.isprintable() and "/" not in name and name not in ("", ".", ".."):
        home = home_of(check_name(name))
        assert os.path.split(os.path.normpath(home)) == ("/workspaces", home.removeprefix("/workspaces/"))
    else:
        with pytest.raises(JaildError, match="user_id"):
            check_name(name)


@given(st.integers(0, 1 << 52))
def test_a_size_reads_back_as_it_was_printed(number):
    assert Size.parse(exact(number)) == number


@given(st.text("ab.-", max_size=4), st.text("ab.", max_size=3))
def test_a_wildcard_covers_only_whole_labels_below_its_name(before, after):
    covered = Rule.parse("*.example.org:443").covers(f"{before}example.org{after}")
    assert covered == (before.endswith(".") and not after)


@pytest.fixture(scope="module")
def tangle(tmp_path_factory):
    """A workspace full of links, beside a folder whose name starts like its own."""
    top = tmp_path_factory.mktemp("tangle").resolve()
    for folder in ("home/sub", "home2"):
        (top / folder).mkdir(parents=True)
        (top / folder / "file").write_text(folder)
    for name, target in {"up": "..", "out": top / "home2", "in": "sub", "loop": "loop", "far": "up/home2/file"}.items():
        (top / "home" / name).symlink_to(target)
    return str(top / "home")


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from(["..", ".", "~", "up", "out", "in", "loop", "far", "sub", "home", "home2"]), max_size=4)
)
def test_no_path_opens_a_file_outside_the_workspace(tangle, parts):
    opened = {}
    for path in ("in/file", "/".join(parts), "/".join([*parts, "file"])):
        with suppress(JaildError, OSError), Location(tangle, path).open_regular(os.O_RDONLY) as fd:
            opened[path] = os.read(fd, 100)
    assert "in/file" in opened and set(opened.values()) == {b"home/sub"}, opened


@pytest.fixture(scope="module")
def fuzzed():
    """Its own supervisor, so that a traceback in its log fails these tests and no others."""
    with Host('[limits]\nworkspace = "16MiB"\nmax_timeout = 5\njob_timeout = 5\n') as host:
        yield host, host.mcp()


def test_the_supervisor_outlasts_a_thousand_damaged_requests(fuzzed):
    (host, mcp), chance = fuzzed, random.Random(1)
    for _ in range(1000):
        data = mutated(chance.choice(SEEDS[socket_frames]), chance)
        with socket.socket(socket.AF_UNIX) as connection, suppress(ConnectionError):
            connection.settimeout(30)
            connection.connect(host.socket)
            connection.sendall(chance.choice([b"", len(data).to_bytes(4)]) + data)
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(1 << 16):
                pass
    mcp.sh("echo serving").prints("serving\n")
    assert "Traceback" not in host.log.read_text()


# None of these names a program, so whichever one becomes a command does nothing.
ODD_TEXT = [
    "",
    " ",
    "\0",
    "a\0b",
    "\ud800",
    "\u202e",
    ".",
    "..",
    "/",
    "~",
    "x1",
    "x1/",
    "x" * 300,
    "-1",
    "1e400",
    "null",
]
ODD_NUMBERS = [0, -1, 1, 0.5, 1e-320, 1 << 31, 1 << 63, 1 << 64, 10**400, 1e308]
ODD_VALUES = [None, True, [], {}, [1 << 70], [[]], *ODD_TEXT, *ODD_NUMBERS]
PLAIN = {"language": "bash", "code": "true", "command": "true", "filepath": "x1", "old_text": "x1"}


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool.name)
def test_no_argument_makes_jaild_itself_fail(fuzzed, tool):
    _, mcp = fuzzed
    plain = {name: PLAIN.get(name, "x1") for name, parameter in tool.parameters.items() if parameter.required}
    failures = []
    for name in tool.parameters:
        mcp.write("x1", "x1")
        if "job_id" in plain:
            plain["job_id"] = mcp.call("start_job", command="true")["jobId"]
        for value in ODD_VALUES:
            result = mcp.call(tool.name, **plain | {name: value})
            if result.code == "sandbox_error":
                failures.append(f"{name} = {value!r:.30}: {result.text}")
        mcp.call("stop_session")
    assert not failures, "\n".join(failures)
