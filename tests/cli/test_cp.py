"""`jaild cp` copies one version of each file, and loses nothing of the host's."""

import os

import pytest
from click.testing import CliRunner

from jaild import cli
from jaild.cli import _host_files, _streams

SIZE = 5 << 20


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path / "here"


@pytest.fixture
def cp(host, mcp, here):
    def run(source, destination, code=0):
        done = CliRunner().invoke(cli.jaild, ["cp", "--socket", host.socket, "--user", mcp.user, source, destination])
        assert done.exit_code == code, (done.output, done.exception)
        return done.output + getattr(done.exception, "message", "")

    return run


@pytest.fixture
def after_each_piece(monkeypatch):
    return lambda action: monkeypatch.setattr(_streams.Meter, "advance", lambda *_: action())


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_an_edit_on_the_host_is_kept_and_named_each_time(cp, mcp, here):
    mcp.write("d/f", "one")
    cp(":d", ".")
    for number in (1, 2):
        (here / "d/f").write_text(f"my{number}")
        assert f"d/f.~{number}~" in cp(":d", ".")
    assert contents(here) == {"d/f": "one", "d/f.~1~": "my1", "d/f.~2~": "my2"}


def test_a_file_that_cp_never_saw_is_kept_unless_it_is_identical(cp, mcp, here):
    mcp.write("f", "theirs")
    (here / "same").write_text("theirs")
    (here / "other").write_text("mine")
    assert cp(":f", "same") == "" and "other.~1~" in cp(":f", "other")
    assert contents(here) == {"same": "theirs", "other": "theirs", "other.~1~": "mine"}


def test_what_cp_wrote_or_sent_is_replaced_without_litter(cp, mcp, here):
    (here / "f").write_text("sent")
    (here / "f").chmod(0o600)
    cp("f", ":")
    for text in ("two", "three"):
        mcp.write("f", text)
        assert cp(":f", "f") == "" and contents(here) == {"f": text}
    assert (here / "f").stat().st_mode & 0o777 == 0o600


def test_a_file_that_was_sent_is_kept_when_another_takes_its_place(cp, mcp, here):
    (here / "f").write_text("mine")
    cp("f", ":")
    mcp.write("unrelated", "theirs")
    assert "f.~1~" in cp(":unrelated", "f")


def test_without_a_ledger_edits_are_still_kept(cp, mcp, here, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/dev/null")
    mcp.write("f", "theirs")
    (here / "f").write_text("mine")
    cp(":f", ".")
    assert contents(here) == {"f": "theirs", "f.~1~": "mine"}


def test_an_edit_made_at_the_last_moment_is_kept(cp, mcp, here, monkeypatch):
    mcp.write("f", "one")
    cp(":f", ".")
    mcp.write("f", "two")
    monkeypatch.setattr(_host_files.os, "fsync", lambda _: (here / "f").write_text("late edit"))
    cp(":f", ".")
    assert contents(here) == {"f": "two", "f.~1~": "late edit"}


def test_links_and_special_files_of_the_host_are_not_lost(cp, mcp, here):
    mcp.write("f", "theirs")
    (here / "target").write_text("mine")
    (here / "link").symlink_to("target")
    os.mkfifo(here / "pipe")
    assert "link.~1~" in cp(":f", "link") and "special file" in cp(":f", "pipe", code=1)
    assert (here / "link.~1~").is_symlink() and (here / "pipe").is_fifo() and (here / "target").read_text() == "mine"


def test_a_file_that_is_rewritten_once_is_copied_again(cp, mcp, here, after_each_piece):
    mcp.write("f", "A" * SIZE)
    rewrites = [f"head -c {SIZE} /dev/zero | tr '\\0' B >f"]
    after_each_piece(lambda: rewrites and mcp.sh(rewrites.pop()))
    cp(":f", ".")
    assert contents(here) == {"f": "B" * SIZE}


def test_a_file_that_is_always_rewritten_replaces_nothing_in_either_direction(cp, mcp, here, after_each_piece):
    def scribble():
        with open(here / "big", "r+b") as file:
            file.write(os.urandom(9))

    mcp.write("f", "A" * SIZE)
    (here / "f").write_text("good")
    after_each_piece(lambda: mcp.sh("head -c 9 /dev/urandom 1<>f"))
    assert "in place" in cp(":f", ".", code=1) and contents(here) == {"f": "good"}
    mcp.write("big", "good")
    (here / "big").write_bytes(bytes(SIZE))
    after_each_piece(scribble)
    assert "in place" in cp("big", ":", code=1)
    mcp.read("big").has(content="good")


def test_a_log_is_copied_as_far_as_it_went_and_that_is_said(cp, mcp, here, after_each_piece):
    mcp.write("log", "A" * SIZE)
    after_each_piece(lambda: mcp.write("log", "more", append=True))
    assert f"first {SIZE} bytes" in cp(":log", ".") and contents(here) == {"log": "A" * SIZE}


def test_what_cannot_be_copied_is_named_and_the_rest_arrives(cp, mcp, here):
    mcp.sh(r"mkdir -p shut '~' .git; echo -n 1 | tee shut/f closed $'a\xff' '~/z' .git/HEAD; chmod 0 shut closed")
    said = cp(":", ".", code=1)
    assert all(words in said for words in ("what is in shut", "copy closed", "not UTF-8"))
    assert contents(here) == {"~/z": "1", ".git/HEAD": "1"}
    (here / os.fsdecode(b"b\xff")).touch()
    assert "did not copy" in cp(".", ":back", code=1)
    mcp.read("back/~/z").has(content="1")


def test_an_upload_names_a_hard_link_or_a_read_only_file(cp, mcp, here):
    mcp.sh("touch f; ln f g; chmod 444 f")
    (here / "f").write_text("new")
    assert "hard link" in (said := cp("f", ":")) and "read-only" in said


def test_a_file_whose_size_is_made_up_is_sent_whole(cp, mcp):
    cp("/proc/sys/kernel/ostype", ":")
    mcp.read("ostype").has(content="Linux\n")
