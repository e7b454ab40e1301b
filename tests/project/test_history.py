"""Git in the copy."""

import pytest

from tests.project.folders import commit, contents, fill, git

EVERYTHING = "git cat-file --batch-all-objects --batch | cat - $(find . -type f)"


def test_the_copy_has_the_history_and_nothing_else_of_the_hosts_repository(pair):
    folder = pair.folder
    fill(folder, {"a": "1", ".gitignore": ".env\n*.lock", "kept.lock": "tracked"})
    commit(folder, "first")
    git(folder, "add", "--force", "kept.lock")
    git(folder, "tag", "--annotate", "v1", "--message", "v1")
    fill(folder, {".env": "SECRET 1"})
    git(folder, "add", "--force", ".env")
    git(folder, "stash")
    git(folder, "gc")
    git(folder, "stash", "apply")
    git(folder, "rm", "--cached", ".env")
    commit(folder, "second")
    git(folder, "remote", "add", "origin", "https://me:SECRET@example.test/shop")
    fill(folder, {".git/hooks/pre-commit": "SECRET 2", ".git/info/exclude": "mine", "mine": "SECRET 3", "a": "2"})
    assert not pair.push().notes
    assert pair.sh("git fsck; git log --format=%s; git tag; git status --short") == "second\nfirst\nv1\n M a\n"
    assert "SECRET" not in pair.sh(EVERYTHING)
    assert "kept.lock" in pair.copied()


@pytest.mark.long
def test_the_copy_follows_the_persons_commits_until_the_agent_makes_its_own(pair):
    fill(pair.folder, {"a": "1"})
    commit(pair.folder, "first")
    pair.push()
    git(pair.folder, "switch", "--create", "topic")
    fill(pair.folder, {"a": "2"})
    commit(pair.folder, "second")
    pair.push()
    assert pair.sh("git status --short --branch; git log --format=%s") == "## topic\nsecond\nfirst\n"
    pair.sh("echo b > b; git add b; git commit -qm agent")
    git(pair.folder, "commit", "--allow-empty", "--message", "third")
    pair.push()
    assert pair.sh("git log -1 --format=%s; git log -1 --format=%s host/topic") == "agent\nthird\n"
    before = git(pair.folder, "rev-parse", "HEAD")
    assert pair.pull().changed.keys() == {"b"} and git(pair.folder, "rev-parse", "HEAD") == before


def test_a_subfolder_gets_its_own_history_and_the_rules_above_it(pair, tmp_path):
    fill(tmp_path, {"other": "SECRET", ".gitignore": "shop/*.key", "shop/a": "1\n", "shop/my.key": "SECRET"})
    commit(tmp_path, "first")
    fill(tmp_path, {"other": "SECRET again"})
    commit(tmp_path, "SECRET elsewhere")
    fill(tmp_path, {"shop/a": "2\n"})
    commit(tmp_path, "second")
    assert not pair.push().notes
    assert pair.sh("git fsck; git status --short; git log --format=%s; git show HEAD~:a") == "second\nfirst\n1\n"
    assert "SECRET" not in pair.sh(EVERYTHING + "; echo 3 > a; echo guest > new.key")
    git(pair.folder, "apply", input=pair.diff())
    assert contents(pair.folder) == {"a": "3\n", "my.key": "SECRET"}


@pytest.mark.long
def test_what_only_the_host_ignores_is_left_out_until_its_rule_goes(pair):
    git(pair.folder, "init")
    pair.begin({".git/info/exclude": "venv"}).sh("mkdir -p venv/lib; touch venv/lib/x")
    assert "left out 'venv/lib/x'" in pair.pull().notes[0] and not pair.pull().notes
    fill(pair.folder, {".git/info/exclude": ""})
    assert pair.pull().changed.keys() == {"venv/lib/x"}


@pytest.mark.long
@pytest.mark.parametrize("kind", ["worktree", "submodule", "shallow", "unborn", "detached"])
def test_every_kind_of_checkout_works_as_a_repository(pair, tmp_path, kind):
    fill(origin := tmp_path / "origin", {"a": "1", ".gitignore": ".env"})
    commit(origin, "first")
    git(origin, "commit", "--allow-empty", "--message", "second")
    where, log = "lib" if kind == "submodule" else ".", "second\nfirst\n"
    if kind == "worktree":
        git(origin, "worktree", "add", pair.folder)
    elif kind == "submodule":
        git(pair.folder, "init")
        git(pair.folder, "submodule", "add", origin, "lib")
        commit(pair.folder)
    elif kind == "unborn":
        git(pair.folder, "init")
        fill(pair.folder, {".git/info/exclude": ".env"})
        log = ""
    else:
        git(tmp_path, "clone", f"--depth={1 if kind == 'shallow' else 9}", f"file://{origin}", pair.folder)
        git(pair.folder, "switch", "--detach")
        log = "second\n" if kind == "shallow" else log
    fill(pair.folder / where, {".env": "SECRET"})
    assert not pair.push().notes
    assert pair.sh(f"git status --short; cd {where}; git log --all --format=%s; echo new | tee .env > b") == log
    assert pair.pull().changed.keys() == {f"{where}/b".removeprefix("./")}


@pytest.mark.long
def test_a_history_that_was_left_out_stays_out(pair):
    fill(pair.folder, {"a": "1"})
    commit(pair.folder)
    pair.push(history=False)
    pair.push()
    assert pair.sh("ls -A") == "a\n"


@pytest.mark.long
@pytest.mark.parametrize("lock", ["index.lock", "HEAD.lock"])
def test_the_copy_catches_up_after_its_git_was_busy(pair, lock):
    fill(pair.folder, {"a": "1"})
    commit(pair.folder, "first")
    pair.push()
    pair.sh(f"touch .git/{lock}")
    git(pair.folder, "switch", "--create", "topic")
    fill(pair.folder, {"a": "2"})
    commit(pair.folder, "second")
    assert "not updated" in pair.push().notes[0]
    pair.sh(f"rm .git/{lock}")
    fill(pair.folder, {"a": "3"})
    commit(pair.folder, "third")
    assert not pair.push().notes
    look = "git status --short --branch; git log -1 --format=%s; git log -1 --format=%s host/topic"
    assert pair.sh(look) == "## topic\nthird\nthird\n"


@pytest.mark.long
def test_a_folder_that_its_repository_ignores_is_a_plain_one_unless_it_is_tracked(pair, tmp_path):
    fill(tmp_path, {".gitignore": "shop\n.env", "shop/a": "1"})
    commit(tmp_path)
    assert pair.push().changed.keys() == {"a"}
    git(tmp_path, "add", "--force", "shop/a")
    fill(pair.folder, {".env": "SECRET"})
    pair.push()
    assert pair.copied() == {"a"}


@pytest.mark.long
def test_a_submodule_that_is_not_checked_out_does_not_look_deleted(pair, tmp_path):
    fill(origin := tmp_path / "origin", {"a": "1"})
    commit(origin)
    git(pair.folder, "init")
    git(pair.folder, "submodule", "add", origin, "third/lib")
    commit(pair.folder)
    git(pair.folder, "submodule", "deinit", "--all")
    assert not pair.push().notes and pair.sh("git status --short") == ""


@pytest.mark.long
def test_a_bare_repository_is_refused_with_what_to_do(pair):
    git(pair.folder, "init", "--bare")
    assert "Clone it" in pair.cli("push").stderr
