"""`jaild project` as a person meets it: on a terminal, under sudo, killed, and short of room."""

import os
import pty
import pwd
import random
import re
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from jaild.errors import JaildError
from tests.project.folders import Pair, commit, contents, fill, git
from tests.support import JAILD, Host, new_user


def command(pair, action):
    return [*JAILD, "project", action, pair.folder, "--user", pair.user, "--socket", pair.host.socket]


def on_a_terminal(argv):
    master, slave = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    shown = b""
    with subprocess.Popen(argv, stdout=slave, stderr=slave, env=environment), open(master, "rb", 0) as terminal:
        os.close(slave)
        with suppress(OSError):
            while data := terminal.read(1 << 16):
                shown += data
    return shown.decode()


@pytest.mark.long
def test_a_terminal_gets_progress_and_colour_but_none_of_a_guests_escapes(pair):
    pair.begin({"a": "old\n"}).sh(
        r"printf 'new\033]0;title\007\r\302\2332J\n' | tee a $'\033]0;name'; ln -s / $'\033]0;link'"
    )
    shown = on_a_terminal(command(pair, "diff"))
    assert "Fetching" in shown and "\x1b[31m-old" in shown and "\x1b[32m+new\\x1b]0;title\\x07\\r\\x9b2J" in shown
    assert "\x1b]" not in shown + on_a_terminal(command(pair, "pull"))


def test_a_conflict_is_named_and_the_exit_code_is_1(pair):
    pair.begin({"a": "base", "b": "base"}).sh("echo guest | tee a b")
    fill(pair.folder, {"a": "host"})
    done = pair.cli("pull")
    assert done.returncode == 1 and "conflict: 'a'" in done.stderr
    assert done.stdout == f"changed b\nPulled 1 change from /workspaces/{pair.user}/shop\n"


@pytest.mark.long
@pytest.mark.parametrize("reachable", [True, False])
def test_under_sudo_pulled_files_belong_to_the_folders_owner(host, user, reachable):
    owner = pwd.getpwnam("nobody")
    (parent := host.dir / user).mkdir(0o755 if reachable else 0o700)
    with closing(Pair(host, user, parent / "shop")) as pair:
        fill(pair.folder, {"a": "base"})
        commit(pair.folder)
        git(pair.folder, "config", "core.fsmonitor", f"touch {pair.folder}/ran; false")
        subprocess.run(["chown", "-R", f"{owner.pw_uid}:{owner.pw_gid}", pair.folder], check=True)
        pair.cli("push", check=True)
        assert pair.sh("git log --format=%s; echo new > a; mkdir -p b/c; touch b/c/d; ln -s a e") == "work\n"
        pair.cli("pull", check=True)
        with closing(host.mcp("--project", str(pair.folder), "--write-back", "--user", user)) as mcp:
            mcp.write("shop/f/g", "", user_id=user)
    assert contents(pair.folder).keys() == {"a", "b/c/d", "e", "f/g"}
    assert {(each.lstat().st_uid, each.lstat().st_gid) for each in pair.folder.rglob("*")} == {owner[2:4]}


@pytest.mark.long
def test_a_project_over_the_quota_is_refused_before_anything_is_copied(tmp_path):
    policy = '[limits]\nworkspace = "64MiB"\noutput = "1MiB"\n'
    with Host(policy) as host, closing(Pair(host, new_user(), tmp_path / "shop")) as pair:
        fill(pair.folder, {"a": "base", "large": ""})
        os.truncate(pair.folder / "large", 1 << 40)
        done = pair.cli("push")
        assert done.returncode == 1 and "quota" in done.stderr and "nothing was copied" in done.stderr
        assert pair.client.run("ls -A", user=pair.user).stdout.text == ""
        os.truncate(pair.folder / "large", 0)
        pair.push()
        os.truncate(pair.folder / "large", 1 << 40)
        fill(pair.folder, {"a": "host"})
        with pytest.raises(JaildError, match="nothing was copied"):
            pair.push()
        os.truncate(pair.folder / "large", 0)
        pair.sh("head -c 5M /dev/urandom > b; cat /dev/zero > ../filler || true")
        assert pair.pull().changed.keys() == {"b"}  # from a full workspace, and more than a call may print
        os.truncate(pair.folder / "large", 4 << 20)
        with pytest.raises(JaildError, match="nothing was copied"):
            pair.push()
        assert pair.sh("cat a; rm ../filler") == "base"
        assert pair.push().changed.keys() == {"a", "large"} and not pair.pull().problems
        assert not pair.diff()


@pytest.mark.long
def test_a_pull_onto_a_full_disk_changes_nothing_and_can_be_run_again(pair):
    """Short of bytes, which it sees ahead, and then of inodes, which it finds out midway."""
    holding = 'mount -t tmpfs -o size=1M,nr_inodes=40 none "$0" && echo mounted && read -t 120'
    private = ["unshare", "--mount", "--propagation", "private", "bash", "-c", holding, pair.folder]
    with subprocess.Popen(private, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        inside = ["nsenter", "--mount", "--target", str(holder.pid)]
        folder = Path(f"/proc/{holder.pid}/root{pair.folder}")
        fill(folder, {"a": "base"})
        subprocess.run([*inside, *command(pair, "push")], check=True)
        for script in ("printf guest > a; head -c 2M /dev/zero > b", "rm b; touch x{1..50}"):
            pair.sh(script)
            done = subprocess.run([*inside, *command(pair, "pull")], capture_output=True, text=True)
            assert done.returncode == 1 and re.search("too full|No space", done.stderr) and os.listdir(folder) == ["a"]
            assert contents(folder) == {"a": "base"}
        pair.sh("rm x*")
        subprocess.run([*inside, *command(pair, "pull")], check=True)
        assert contents(folder) == {"a": "guest"}


@pytest.mark.long
@pytest.mark.parametrize("action", ["push", "pull"])
def test_a_killed_transfer_leaves_every_file_whole_and_can_be_run_again(pair, action, tmp_path_factory):
    env = os.environ | {"TMPDIR": str(tmp_path_factory.mktemp("left"))}
    names, chance, seconds = [f"{number % 10}/{number}" for number in range(300)], random.Random(16), 0.0
    pair.begin(dict.fromkeys(names, "a" * 50_000))
    commit(pair.folder)
    for before, letter in zip("abcdef", "bcdefg", strict=True):
        if action == "push":
            fill(pair.folder, dict.fromkeys(names, letter * 50_000))
        else:
            pair.sh(f"sed -i y/{before}/{letter}/ */*")
        start = time.monotonic()
        with subprocess.Popen(command(pair, action), stdout=subprocess.DEVNULL, env=env) as process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds * chance.uniform(0.5, 1) or None)  # the first is left alone, to time it
            process.kill()
        seconds = seconds or time.monotonic() - start
        found = {(pair.folder / name).read_text() for name in names}
        pair.sh("awk 1 */* | sort -u > ../seen")
        found |= set(pair.client.read_file("seen", user=pair.user, length=1 << 20).data.decode().split())
        assert found <= {before * 50_000, letter * 50_000}
        assert not getattr(pair, action)().problems and not pair.push().changed and not pair.pull().changed
        assert contents(pair.folder) == dict.fromkeys(names, letter * 50_000) and pair.copied() == set(names)
