"""A link's download is one version of its file, even in parts."""

import http.client

import pytest

from tests.frontend.http.test_links import link

SIZE = 40 << 20  # more than the buffers on the way hold


@pytest.fixture
def sh(service, token):
    return lambda command: service.call(token, "run_shell_command", command=command).has(status="ok")


@pytest.mark.parametrize(
    ("asked", "status", "body", "answered"),
    [
        ("bytes=2-4", 206, b"234", "bytes 2-4/10"),
        ("bytes=7-", 206, b"789", "bytes 7-9/10"),
        ("bytes=8-99", 206, b"89", "bytes 8-9/10"),
        ("bytes=-2", 206, b"89", "bytes 8-9/10"),
        ("bytes=0-1,4-5", 200, b"0123456789", None),
    ],
)
def test_a_range_is_served(service, token, sh, asked, status, body, answered):
    sh("printf 0123456789 >f; touch -d yesterday f")
    reply = service.request("GET", url := link(service, token, "f"), {"Range": asked})
    assert (reply.status, reply.body, reply.headers.get("Content-Range")) == (status, body, answered)
    service.request("GET", url, {"Range": "bytes=10-"}).refused(416)


def test_a_download_is_resumed_only_from_the_same_version(service, token, sh):
    def resume(**more):
        return service.request("GET", url, {"Range": "bytes=2-"} | {f"If-{key}": tag for key, tag in more.items()})

    sh("printf AAAA >f")
    old = service.request("HEAD", url := link(service, token, "f")).headers["ETag"]
    assert resume(Range=old).body == resume(Match=old).body == resume().body == b"AA"
    sh("printf BBBB >b; touch -r f b; cp -p b f")
    whole = resume(Range=old)
    assert (whole.status, whole.body) == (200, b"BBBB")
    resume(Match=old).refused(412, "has changed")
    resume().refused(412, "has changed")
    assert resume(Range=whole.headers["ETag"]).body == b"BB"


def test_a_file_that_changes_under_a_download_is_never_spliced(service, token, sh):
    def downloaded_across(command):
        sh(f"rm -f f; truncate -s {SIZE} f")
        connection = service.begin("GET", link(service, token, "f"))
        try:
            with connection.getresponse() as response:
                sh(command)
                return response.read()
        finally:
            connection.close()

    assert downloaded_across("echo new >g; mv g f") == bytes(SIZE)
    with pytest.raises(http.client.IncompleteRead):
        downloaded_across("echo new 1<>f")


def test_an_upload_says_when_it_splits_a_hard_link(service, token, sh):
    sh("touch f; ln f g")
    assert b"hard link" in service.request("PUT", link(service, token, "f", upload=True), body=b"new").body
