"""The installer's parts that need no systemd. tests/vm runs the whole."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from jaild.admin.install import access, files, http, layout, takeover
from jaild.admin.install.changes import Changes
from jaild.errors import JaildError
from tests.support import JAILD, Host

NOBODY = 65534


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_a_host_without_systemd_is_told_what_to_run_instead(command):
    without_systemd = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs tmpfs /run; exec "$@"', "-"]
    done = subprocess.run([*without_systemd, *JAILD, command], capture_output=True, text=True)
    assert done.returncode == 1
    assert "systemd does not run this host" in done.stderr and "jaild serve" in done.stderr


def test_undoing_changes_restores_files_links_and_absences(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    (tmp_path / "doomed").write_bytes(b"doomed")
    (tmp_path / "link").symlink_to("old")
    changes = Changes()
    for name, content in [("file", b"1"), ("file", b"2"), ("doomed", None), ("link", Path("new"))]:
        changes.put(tmp_path / name, content)
    changes.put(tmp_path / "a.service.d/new.conf", b"new")
    assert ((tmp_path / "file").read_bytes(), os.readlink(tmp_path / "link")) == (b"2", "new")
    changes.undo()
    assert {path.name for path in tmp_path.iterdir()} == {"file", "doomed", "link"}
    assert ((tmp_path / "file").read_bytes(), os.readlink(tmp_path / "link")) == (b"old", "old")


def test_an_admitted_account_connects_at_once_and_not_after_it_is_dropped(host):
    def connects():
        connect = [sys.executable, "-Ic", "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"]
        return not subprocess.run([*connect, path], user=NOBODY, group=NOBODY, cwd="/", capture_output=True).returncode

    path = str(host.dir / "access.sock")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        listener.listen()
        access.admit(path, ["daemon"])
        assert not connects()
        access.admit(path, ["an-account-since-deleted", "nobody", "daemon"])
        assert connects()
        access.admit(path, [])
        assert not connects()
        assert os.stat(path).st_mode & 0o777 == 0o660


@pytest.mark.parametrize(
    ("grant", "revoke", "words"), [(["no-such-account"], [], "useradd"), ([], ["no-such-account"], "gpasswd")]
)
def test_an_unknown_account_is_refused_before_anything_changes(grant, revoke, words):
    with pytest.raises(JaildError, match=words):
        files.chosen(grant, revoke, None)


@pytest.mark.parametrize("bind", ["127.0.0.1:8080", "0.0.0.0:65535", "[::]:8080", "localhost:1024"])
def test_an_address_reaches_the_unit_and_needs_no_capability(bind):
    text = files.chosen([], [], bind)[layout.HTTP_DROP_IN].decode()
    assert f"JAILD_HTTP_BIND={bind}\n" in text and "Capabilit" not in text


@pytest.mark.parametrize(
    "bind", ["", "8080", "127.0.0.1", "127.0.0.1:0", "127.0.0.1:65536", "1.2.3:80", "[:]:80", "127.0.0.1:80\nUser=root"]
)
def test_a_bad_address_is_refused(bind):
    with pytest.raises(JaildError, match="--http takes"):
        http.drop_in(bind)


@pytest.mark.parametrize("state", ["/home/jaild", "/tmp/state", "/srv/two words", "/srv/a\nUser=b", "/srv/%h"])
def test_a_state_directory_that_the_unit_could_not_use_is_refused(state):
    with pytest.raises(JaildError, match="state_dir"):
        files.state_drop_in(Path(state))


def test_the_unit_may_act_for_oauth_users_only_while_it_has_an_issuer():
    text = files.chosen([], [], "127.0.0.1:8080", "https://login.example/a%20b")[layout.OAUTH_DROP_IN].decode()
    assert {"Group=jaild-oauth", "Environment=JAILD_OAUTH_ISSUER=https://login.example/a%%20b"} < {*text.splitlines()}
    assert files.chosen([], [], None, "")[layout.OAUTH_DROP_IN] is None
    assert layout.OAUTH_DROP_IN not in files.chosen([], [], "127.0.0.1:8080")
    for issuer in (
        "https://a.example\nUser=root",
        "https://a.example/ B=c",
        "https://a.example/\\",
        "http://a.example",
    ):
        with pytest.raises(JaildError, match="--oauth-issuer"):
            files.chosen([], [], "127.0.0.1:8080", issuer)


def test_the_unit_serves_e2b_and_previews_until_told_not_to():
    def chosen(e2b, domain, bind="127.0.0.1:8080"):
        made = files.chosen([], [], bind, None, e2b, domain)
        return [made.get(path, "kept") for path in (layout.E2B_DROP_IN, layout.PREVIEW_DROP_IN)]

    assert [text.splitlines()[-1] for text in chosen(True, "Previews.example:8443")] == [
        b"Environment=JAILD_E2B=1",
        b"Environment=JAILD_PREVIEW_DOMAIN=previews.example:8443",
    ]
    assert (chosen(None, None), chosen(None, ""), chosen(False, None)) == (["kept"] * 2, ["kept", None], [None] * 2)
    for domain in ("a.example\nUser=root", "a.example B=c", "%h.example", "a.example\\"):
        with pytest.raises(JaildError, match="not DOMAIN"):
            chosen(True, domain)
    with pytest.raises(JaildError, match="Add --e2b"):
        chosen(False, "a.example")
    with pytest.raises(JaildError, match="Add --http"):
        chosen(True, None, bind=None)


def test_only_a_listener_of_the_units_own_process_counts():
    with socket.create_server(("127.0.0.1", 0)), subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        assert http.listens(os.getpid())
        assert not http.listens(other.pid)


def test_a_supervisor_that_the_operator_started_is_named_and_left_running(host):
    with pytest.raises(JaildError, match=f"Process {host.process.pid} already serves"):
        takeover.vacate(host.socket)
    assert host.process.poll() is None


def test_an_embedded_supervisor_gives_way():
    with (
        Host(command=["sh", "-c", 'exec "$@" --embedded', "-", *JAILD]) as embedded,
        socket.socket(socket.AF_UNIX) as c,
    ):
        c.connect(embedded.socket)
        takeover.vacate(embedded.socket)
        assert embedded.process.poll() == 0
        takeover.vacate(embedded.socket)  # nothing is there now
