"""file_link, and what its links allow."""

import base64
import http.client
import json
import os
import random
import shutil
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest

from tests.frontend.http.service import PUBLIC_URL, ask
from tests.frontend.node_tools import modules, node_command
from tests.support import until

MIB = 1 << 20


def link(service, token, filepath, **arguments):
    return service.call(token, "file_link", filepath=filepath, **arguments)["url"]


@pytest.fixture
def note(host, user):
    ask(host, "write_file", "note", b"old", user=user)
    return lambda: ask(host, "read_file", "note", user=user).data


def test_a_large_file_passes_both_ways_without_being_held_in_memory(service, token):
    piece, count = random.randbytes(MIB + 1), 96
    Path(f"/proc/{service.process.pid}/clear_refs").write_text("5")  # resets the peak
    before = int(service.status("VmHWM"))
    sent = service.request("PUT", link(service, token, "in/data", upload=True), body=(piece for _ in range(count)))
    assert sent.status == 200
    assert service.request("GET", link(service, token, "in/data")).body == piece * count
    assert (int(service.status("VmHWM")) - before) << 10 < 48 * MIB


def test_an_empty_file_passes_both_ways(service, token):
    assert service.request("PUT", link(service, token, "empty", upload=True), body=b"").status == 200
    reply = service.request("GET", link(service, token, "empty"))
    assert (reply.status, reply.body) == (200, b"")


def test_a_download_is_an_attachment_whatever_its_name(service, token):
    name = 'ré"; x=\r\nSet-Cookie: a.html'
    service.call(token, "write_file", filepath=name, content="<h1>hello</h1>")
    for method, body in (("GET", b"<h1>hello</h1>"), ("HEAD", b"")):
        reply = service.request(method, link(service, token, name))
        assert (reply.body, reply.headers["Content-Length"]) == (body, "14")
        assert reply.headers["Content-Type"] == "application/octet-stream"
        assert reply.headers["Content-Disposition"].startswith('attachment; filename="r____x___Set-Cookie__a.html";')
        assert reply.headers["X-Content-Type-Options"] == "nosniff" and "Set-Cookie" not in reply.headers


def test_a_link_covers_one_direction(service, token, note):
    service.request("PUT", link(service, token, "note"), body=b"new").refused(405)
    assert note() == b"old"
    service.call(token, "write_file", filepath="secret", content="the content")
    assert b"the content" not in service.request("GET", link(service, token, "secret", upload=True)).body


def test_a_link_reveals_nothing_and_cannot_be_altered(service, open_service, user, token, note):
    url = link(service, token, "note")
    sealed = url.rpartition("/")[2]
    visible = url.encode() + base64.urlsafe_b64decode(sealed + "==")
    assert token[-16:].encode() not in visible and user.encode() not in visible
    flipped = [url[:at] + ("B" if url[at] == "A" else "A") + url[at:][1:] for at in (-1, -40, -len(sealed))]
    for altered in (*flipped, url[:-1], url + "/../other", url + "%C3%A9", "/files/"):
        service.request("GET", altered).refused(404, "new one")
    open_service.request("GET", url).refused(404, "restarted")
    service.post(sealed, "list_files").refused(401)


def test_links_end_with_their_token(host, service, token, note):
    down, up = link(service, token, "note"), link(service, token, "note", upload=True)
    ask(host, "revoke_token", token)
    for method, url in (("GET", down), ("GET", up), ("PUT", up)):
        service.request(method, url, body=b"new").refused(403, "has ended")
    assert note() == b"old"


def test_links_stop_while_their_user_is_disabled(host, service, user, any_user, note):
    down, up = (link(service, any_user, "note", user_id=user, upload=upload) for upload in (False, True))
    ask(host, "disable_user", user)
    service.request("GET", down).refused(403, "disabled")
    service.request("PUT", up, body=b"new").refused(403, "disabled")
    ask(host, "enable_user", user)
    assert service.request("GET", down).body == b"old"


def test_a_link_expires_when_it_says(open_service, token, note):
    made = open_service.call(token, "file_link", filepath="note")
    until(lambda: open_service.request("GET", made["url"]).status == 410, "the link to expire")
    assert time.time() >= datetime.fromisoformat(made["expires"]).timestamp()


def test_a_link_begins_with_the_public_url_and_keeps_the_headers_user(proxied, user, any_user, note):
    url = link(proxied, any_user, "note", headers={"X-User": user})
    assert url.startswith(f"{PUBLIC_URL}/files/")
    assert proxied.request("GET", url.removeprefix(PUBLIC_URL), {"X-User": "another"}).body == b"old"


def test_no_link_is_made_to_anything_but_a_workspace_file(service, token):
    service.call(token, "run_shell_command", command="mkdir folder; mkfifo pipe; ln -s /etc/passwd out")
    service.call(token, "file_link", filepath="missing").refused(code="not_found")
    for path in ("../other/file", "/etc/passwd", "out", "folder", "pipe"):
        for upload in (False, True):
            service.call(token, "file_link", filepath=path, upload=upload).refused()


def test_an_unfinished_upload_leaves_the_old_file(open_service, token, note):
    url = link(open_service, token, "note", upload=True)
    open_service.begin("PUT", url, {"Content-Length": str(9 * MIB)}, b"x" * 5 * MIB).close()
    url = link(open_service, token, "note", upload=True)
    open_service.request("PUT", url, {"Content-Length": str(9 * MIB)}, b"x" * 5 * MIB).refused(408)
    assert note() == b"old"


def test_a_download_that_cannot_finish_is_never_taken_for_whole(host, service, token):
    service.call(token, "run_shell_command", command="truncate -s 200M large")
    connection = service.begin("GET", link(service, token, "large"))
    with connection.getresponse() as response:
        ask(host, "revoke_token", token)
        with pytest.raises(http.client.IncompleteRead):
            response.read()
    connection.close()


def test_a_person_uploads_and_downloads_in_chromium(host, service, user, token, tmp_path):
    chromium = shutil.which("chromium")
    assert chromium, "install the packages in tests/frontend/http/packages.txt"
    name, content = "<img src=x>$path é.html", b"<script>document.title = 'ran'</script>" + random.randbytes(5 * MIB)
    (tmp_path / "chosen").write_bytes(content)
    service.call(token, "write_file", filepath=name, content="old")
    links = link(service, token, name, upload=True), link(service, token, name)
    done = subprocess.run(
        [*node_command(), Path(__file__).with_name("browser.js"), chromium, *links],
        cwd=tmp_path,
        env=os.environ | {"NODE_PATH": str(modules()), "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["shownPath"] == name and seen["outcome"].startswith(f"Saved {len(content)} bytes")
    assert seen["savedAs"].endswith("é.html") and seen["title"] == "Upload a file" and seen["errors"] == []
    assert (tmp_path / "downloaded").read_bytes() == content


def test_a_link_leads_to_the_workspace_that_it_was_made_for(service, token, note):
    service.call(token, "create_snapshot", name="base")
    service.call(token, "restore_snapshot", name="base", into="fork")
    upload, download = (link(service, token, "note", workspace="fork", upload=up) for up in (True, False))
    assert b"workspace fork" in service.request("GET", upload).body
    assert service.request("PUT", upload, body=b"new").status == 200
    assert (service.request("GET", download).body, note()) == (b"new", b"old")
    service.call(token, "delete_workspace", name="fork")
    assert service.request("GET", download).status == 404
