"""A guest may write anything in its workspace, the records of the project among it."""

import json
import os
import stat
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaild.errors import JaildError
from jaild.guest.runners.project.tree import Tree
from jaild.project import guard
from jaild.project.remote import Remote
from tests.project.folders import commit, contents, fill, git

BASE = ".jaild/projects/shop/base"


def test_no_link_leads_out_and_no_special_file_or_set_uid_bit_arrives(pair, tmp_path):
    fill(outside := tmp_path / "outside", {"x": "untouched"})
    (pair.folder / "hosts").symlink_to(outside)
    pair.begin({"dir/x": "base"})
    assert pair.copied() == {"dir/x"}
    pair.sh(
        "ln -s /etc/passwd absolute; ln -s ../outside up; ln -s . here; ln -s here/.. around; ln -s .git/config into\n"
        "ln -s hosts/x through; ln -s $PWD/dir/x inside; mkfifo fifo; mkdir hosts; echo guest > hosts/x\n"
        "touch tool; chmod 6777 tool"
    )
    assert pair.pull().changed.keys() == {"here", "inside", "tool"}
    assert os.readlink(pair.folder / "inside") == "dir/x" and contents(outside) == {"x": "untouched"}
    assert stat.S_IMODE((pair.folder / "tool").stat().st_mode) == 0o775


def test_a_push_follows_no_link_that_the_guest_made(pair):
    pair.begin({"dir/x": "base"}).sh("mv dir ../elsewhere; ln -s ../elsewhere dir")
    fill(pair.folder, {"dir/x": "host"})
    assert "conflict" in pair.push().problems[0] and pair.sh("cat ../elsewhere/x") == "base"


def test_nothing_arrives_that_git_on_the_host_would_run(pair):
    fill(pair.folder, {".husky/pre-commit": "ok", "tools/clean": "ok", "tools/push": "ok"})
    commit(pair.folder)
    settings = {"core.hooksPath": ".husky/_", "include.path": "../.gitconfig", "filter.x.clean": "sh tools/clean %f"}
    for setting in settings.items():
        git(pair.folder, "config", *setting)
    (pair.folder / ".git/hooks/pre-push").symlink_to("../../tools/push")
    before = contents(pair.folder), contents(pair.folder / ".git")
    pair.push()
    planted = ".git/hooks/x .GIT/config sub/.git/config git~1/config .husky/pre-commit .husky/_/new .gitconfig "
    planted += "tools/clean tools/push bare/HEAD bare/config bare/objects/x bare/refs/x fine"
    pair.sh(
        f"for each in {planted}; do mkdir -p $(dirname $each); echo guest > $each; done; echo 'gitdir: .' > tools/.git"
    )
    report = pair.pull()
    assert report.changed.keys() == {"fine", "bare/config", "bare/objects/x", "bare/refs/x"}
    assert len(report.problems) == 6 and not (pair.folder / "bare/HEAD").exists()
    assert before[0].keys() | report.changed == contents(pair.folder).keys()
    assert before[0].items() <= contents(pair.folder).items() and before[1] == contents(pair.folder / ".git")
    assert not (pair.folder / "sub").exists() and not (pair.folder / "tools/.git").exists()


@pytest.mark.long
def test_nothing_arrives_that_would_be_taken_for_git_or_its_settings(pair, monkeypatch):
    fill(pair.folder, {"real/check": "ok"})
    (pair.folder / "scripts").symlink_to("real")
    commit(pair.folder)
    (pair.folder / ".git/hooks/pre-commit").symlink_to("../../scripts/check")
    pair.push()
    pair.sh("rm scripts; mkdir bin git scripts; touch bin/git bin/fine git/config git/ignore scripts/check")
    monkeypatch.setenv("PATH", f"{pair.folder}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(pair.folder))
    assert pair.pull().changed.keys() == {"bin/fine"}


@pytest.mark.long
def test_a_file_in_place_of_an_ignored_folder_takes_nothing_from_a_repository_in_it(pair):
    git(pair.folder, "init", "vendor/lib")
    before = set((pair.folder / "vendor").rglob("*"))
    pair.begin({".gitignore": "vendor/"}).sh("touch vendor")
    assert "conflict" in pair.pull().problems[0] and set((pair.folder / "vendor").rglob("*")) == before


@pytest.mark.parametrize(
    "attempt", [": > .gitignore", "rm .gitignore", "ln -sf sub/a .gitignore", "echo '!*' > sub/.gitignore"]
)
def test_a_guest_cannot_get_an_ignored_file_by_changing_the_rules(pair, attempt):
    pair.begin({".gitignore": "*.key", "sub/a": "", "sub/only/my.key": "SECRET"}).sh(attempt)
    assert "held back" in pair.pull().problems[0]
    pair.push()
    assert "sub/only/my.key" not in pair.copied()


@pytest.mark.long
def test_rules_that_git_would_not_read_do_not_cover_for_those_that_go(pair):
    pair.begin({"sub/.gitignore": ".env", "sub/.env": "SECRET"}).sh("echo .env > .GITIGNORE; : > sub/.gitignore")
    assert "held back" in pair.pull().problems[0]


@pytest.mark.long
def test_new_rules_that_expose_nothing_arrive_and_are_obeyed(pair):
    pair.begin({".gitignore": ".env\n", ".env": "SECRET"}).sh("echo out >> .gitignore; mkdir out; touch out/x")
    assert pair.pull().changed.keys() == {".gitignore"}
    pair.sh("mkdir build; touch build/x")
    pair.pull()
    pair.sh("echo build >> .gitignore")
    assert not pair.pull().problems and not pair.push().changed
    assert {"out/x", "build/x"} < pair.copied()


def test_a_forged_base_overwrites_nothing(pair):
    pair.begin({"a": "base", ".gitignore": ".env", ".env": "SECRET"})
    fill(pair.folder, {"a": "host"})
    stored = pair.client.read_file(BASE, user=pair.user).data
    base = json.loads(zlib.decompress(stored[32:]))
    with Tree(str(pair.folder)) as tree:
        base["files"] |= {name: tree.version(name) for name in ("a", ".env")}
    pair.client.write_file(BASE, stored[:32] + zlib.compress(json.dumps(base).encode()), user=pair.user)
    pair.sh("echo guest > a")
    before = contents(pair.folder)
    with pytest.raises(JaildError, match="no sound record"):
        pair.pull()
    assert "conflict" in pair.push().problems[0] and "conflict" in pair.pull().problems[0]
    assert before.items() <= contents(pair.folder).items()


def test_an_earlier_base_does_not_reach_a_file_that_is_ignored_since(pair):
    pair.begin({".env": "SECRET", "a": "base"}).sh(f"cp ../{BASE} ../old")
    fill(pair.folder, {".gitignore": ".env", "a": "host"})
    pair.push()
    assert ".env" not in pair.copied()
    pair.sh(f"cp ../old ../{BASE}; echo guest > a")
    assert not pair.pull().changed and contents(pair.folder)[".env"] == "SECRET"


def test_names_that_no_filesystem_would_list_are_refused(pair, tmp_path, monkeypatch):
    pair.begin({"a": "base"})
    names = [
        "../x",
        "/x",
        "a/../../x",
        "",
        ".",
        "x\0",
        "\ud800",
        "\udcc3\udca9",
        ".jaild-incoming/x",
        "x/" * 5000 + "x",
    ]
    lies = dict.fromkeys(names, "link a") | {"mode": "4755 " + "0" * 32, "nul": "link \0", "a/below": "link ."}
    honest = Remote.ask
    monkeypatch.setattr(Remote, "ask", lambda *call, **given: honest(*call, **given) | lies)
    assert len(pair.pull().notes) == len(lies) and contents(tmp_path) == {"shop/a": "base"}


@pytest.mark.long
def test_endless_files_do_not_fill_the_hosts_disk(pair):
    pair.begin({"a": "base"}).sh("truncate -s 1T sparse")
    assert "sparse" in pair.pull().notes[0] and contents(pair.folder) == {"a": "base"}


@given(st.lists(st.sampled_from(["..", ".", "", "a", "here"]), max_size=6).map("/".join))
def test_a_link_that_is_allowed_stays_inside_whatever_its_names_become(target):
    if not guard.objection("/nonexistent", "dir/link", f"link {target}"):
        as_links = [name for name in target.split("/") if name not in ("a", "here")]  # each leads to "."
        assert not os.path.normpath("/".join(["dir", *as_links])).startswith("..")
