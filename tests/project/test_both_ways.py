"""What travels, and what a conflict keeps."""

import os
import shutil
import stat

import pytest

from jaild.errors import JaildError
from jaild.guest.runners.project.tree import Tree
from tests.project.folders import Pair, commit, contents, fill, git

ODD = ["with space", "-dash", "new\nline", 'quo"te\\', ":(top)magic", "*", "é/ü", "caf\udce9", "n" * 255]
RESHAPE = "rm gone file; mkdir file; echo in > file/in; rm -r dir; echo now > dir; chmod 750 run; ln -sfn dir link"


def test_what_git_ignores_stays_out_of_a_plain_folder_unless_it_is_included(pair):
    rules = {".gitignore": "\ufeff.env\r\n*.log\r\n!keep.log\r\nbuild/\r\n", "sub/.gitignore": "/own"}
    pair.begin(rules | dict.fromkeys([".env", "a.log", "keep.log", "build/x/app.js", "sub/own", "own"], "x"))
    assert pair.copied() == {*rules, "keep.log", "own"}
    assert pair.push("build/**/*.js").changed.keys() == {"build/x/app.js"}
    assert not pair.push().changed
    pair.sh("echo new > build/x/app.js; echo guest > .env; echo guest > b.log")
    assert pair.pull().changed.keys() == {"build/x/app.js"}
    assert not (pair.folder / ".git").exists()


@pytest.mark.parametrize("direction", ["push", "pull"])
def test_deletions_modes_links_and_changes_of_kind_travel(pair, direction):
    pair.begin(dict.fromkeys(["gone", "file", "dir/deep/x", "run", "same"], "old\n"))
    if direction == "push":
        assert os.system(f"cd {pair.folder}; {RESHAPE}") == 0
    else:
        pair.sh(RESHAPE)
    report = getattr(pair, direction)()
    assert report.changed.keys() == {"gone", "file", "file/in", "dir", "dir/deep/x", "run", "link"}
    assert contents(pair.folder) == {
        "file/in": "in\n",
        "dir": "now\n",
        "run": "old\n",
        "same": "old\n",
        "link": "-> dir",
    }
    assert pair.copied() == contents(pair.folder).keys()
    assert pair.sh("stat -c %a run; readlink link") == "750\ndir\n"
    assert stat.S_IMODE((pair.folder / "run").stat().st_mode) == 0o750
    assert not report.problems and not pair.push().changed and not pair.pull().changed


def test_the_patch_turns_the_folder_into_what_a_pull_does_whatever_the_names(pair, tmp_path):
    pair.begin(dict.fromkeys(["gone", "file", "dir/x", "run", *ODD], "old\r\n") | {"blob": "\0\1", "empty": ""})
    pair.sh(RESHAPE + '; find . -type f -exec sh -c \'printf "\\033[2J\\377" >> "$0"\' {} \\;; touch new')
    shutil.copytree(pair.folder, other := tmp_path / "other")
    git(other, "apply", input=pair.diff())
    assert not pair.pull().problems
    assert contents(other) == contents(pair.folder)
    assert all(contents(other)[name] == "old\r\n\x1b[2J\udcff" for name in ODD)
    assert os.access(other / "run", os.X_OK) and pair.diff() == b""


def test_a_conflict_keeps_both_versions_until_the_person_deletes_the_workspaces(pair):
    pair.begin({"both": "base\n", "theirs": "base\n", "ours": "base\n"})
    fill(pair.folder, {"both": "host\n", "ours": "host\n"})
    pair.sh("echo guest | tee both theirs")
    assert b"-base\n+guest\n" in (text := pair.diff()) and b"host" not in text
    for action in (pair.pull, pair.push, pair.pull):
        (problem,) = action().problems
        assert "conflict: 'both'" in problem
    (beside,) = pair.folder.glob("both.jaild-conflict-*")
    assert contents(pair.folder) == {"both": "host\n", beside.name: "guest\n", "ours": "host\n", "theirs": "guest\n"}
    assert pair.sh("cat both both.jaild-conflict-*") == "guest\nhost\n"
    fill(pair.folder, {"both": "merged\n"})
    beside.unlink()
    assert not pair.pull().problems and not pair.push().problems
    assert pair.sh("cat both*") == "merged\n"


def test_a_deletion_never_wins_over_an_edit(pair):
    pair.begin({"a": "base", "b": "base", "dir/x": "base", ".gitignore": "*.key"})
    fill(pair.folder, {"a": "host", "dir/my.key": "secret"})
    (pair.folder / "b").unlink()
    pair.sh("rm -r a dir; printf guest | tee b dir")
    assert len(pair.pull().problems) == 3
    kept = {name.partition(".jaild")[0]: text for name, text in contents(pair.folder).items()}
    assert kept == {"a": "host", "b": "guest", "dir": "guest", "dir/my.key": "secret", ".gitignore": "*.key"}


@pytest.mark.long
def test_an_edit_that_keeps_the_size_and_the_time_is_seen(pair):
    pair.begin({"a": "one", "b": "one"})
    before = (pair.folder / "a").stat()
    fill(pair.folder, {"a": "two"})
    os.utime(pair.folder / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    pair.sh("cp -p b /tmp; printf two > b; touch -r /tmp/b b")
    assert (list(pair.push().changed), list(pair.pull().changed)) == (["a"], ["b"])


@pytest.mark.long
def test_a_deleted_copy_deletes_nothing_and_is_pushed_afresh(pair):
    pair.begin({"a": "x"}).sh("rm -r ../shop")
    with pytest.raises(JaildError, match="project push"):
        pair.pull()
    assert pair.push().changed.keys() == pair.copied() == {"a"}


@pytest.mark.long
def test_a_moved_folder_keeps_its_copy_and_a_namesake_is_refused(pair, tmp_path):
    pair.begin({"a": "x"}).sh("echo new > a")
    (tmp_path / "moved").mkdir()
    pair.folder = pair.folder.rename(tmp_path / "moved/shop")
    assert pair.pull().changed.keys() == {"a"}
    with pytest.raises(JaildError, match="another folder"):
        Pair(pair.host, pair.user, tmp_path / "shop").push()


def test_a_pull_after_a_rollback_or_from_a_fork_leaves_the_persons_later_edits(pair):
    fill(pair.folder, {"app": "base", "pushed": "base", "edited": "base"})
    commit(pair.folder)
    pair.push()
    pair.client.create_snapshot("start", user=pair.user)
    fill(pair.folder, {"pushed": "host", "added": "host"})
    pair.push()
    fill(pair.folder, {"edited": "host"})
    pair.client.restore_snapshot("start", user=pair.user)
    pair.client.restore_snapshot("start", into="fork", user=pair.user)
    assert not pair.pull().changed
    pair.sh("printf fix > app", "fork")
    pair.sh("printf other > app")
    assert pair.pull(workspace="fork").changed.keys() == {"app"}
    assert contents(pair.folder) == {"app": "fix", "pushed": "host", "added": "host", "edited": "host"}
    assert "conflict: 'app'" in pair.pull().problems[0]
    assert pair.push(workspace="fork").changed.keys() == {"pushed", "added", "edited"}


@pytest.mark.long
def test_what_a_pull_included_is_remembered_and_outlives_the_next_push(pair):
    pair.begin({".gitignore": "dist"}).sh("mkdir dist; echo one > dist/app.js")
    assert pair.pull("dist").changed.keys() == {"dist/app.js"}
    assert not pair.push().changed and "dist/app.js" in pair.copied()
    pair.sh("echo two > dist/more.js")
    assert pair.pull().changed.keys() == {"dist/more.js"}


@pytest.mark.long
def test_a_file_that_git_only_rewrote_in_the_copy_yields_to_an_edit_on_the_host(pair):
    """Git makes each file anew under the jail's umask, which need not be the person's."""
    fill(pair.folder, dict.fromkeys(["edited", "alike", "deleted", "tool"], "base"))
    for each in pair.folder.iterdir():
        each.chmod(0o664)
    commit(pair.folder)
    pair.push()
    pair.sh("rm *; git checkout --quiet .; printf both > alike; chmod +x tool")
    fill(pair.folder, {"edited": "host", "alike": "both", "tool": "host"})
    (pair.folder / "deleted").unlink()
    for action in (pair.pull, pair.push):
        (problem,) = action().problems
        assert "conflict: 'tool'" in problem
    assert pair.sh("cat edited; stat -c %a alike; test ! -e deleted") == "host664\n"


@pytest.mark.long
def test_a_rename_that_changes_only_the_case_loses_nothing_where_case_is_ignored(pair, monkeypatch):
    """As in a folder that macOS or Windows shares."""

    def ignoring_case(tree, path, **options):
        folder, name = parent(tree, path, **options)
        return folder, {each.lower(): each for each in os.listdir(folder)}.get(name.lower(), name)

    pair.begin({"readme": "text"}).sh("mv readme README")
    parent = Tree.parent
    monkeypatch.setattr(Tree, "parent", ignoring_case)
    assert not pair.pull().problems and contents(pair.folder) == {"README": "text"}


@pytest.mark.long
def test_an_ignore_file_that_git_cannot_read_stops_the_push(pair):
    fill(pair.folder, {"sub/.env": "SECRET"})
    (pair.folder / "sub/.gitignore").write_text(".env\r\n", "utf-16")  # as PowerShell's `>` writes it
    with pytest.raises(JaildError, match=r"'sub/\.gitignore'.*UTF-8"):
        pair.push()
    assert pair.client.run("ls -A", user=pair.user).stdout.text == ""


@pytest.mark.long
def test_a_folder_that_cannot_be_read_is_named(pair):
    pair.begin({"a": "x"}).sh("mkdir -p in/closed; touch in/closed/b; chmod 0 in/closed")
    assert "skipped 'in/closed/*'" in pair.pull().notes[0]
