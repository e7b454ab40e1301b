"""A bad image is refused, and the store stays as it was."""

import hashlib
import json
import os
import signal
import subprocess
import tarfile
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from jaild.admin.images import layers
from jaild.admin.images.budget import Budget
from jaild.admin.images.reference import Reference
from jaild.admin.images.workshop import UID
from jaild.errors import JaildError
from jaild.policy.sizes import Size
from tests.images import Files, entry, folder, layer, link, serving_files, write_image
from tests.support import descendants_of, is_running, until

long = pytest.mark.long
FILE = layer(entry("file", b"x"))


def hard_link(name, target):
    return entry(name, kind=tarfile.LNKTYPE, linkname=target)


ESCAPES = {
    "dots": [layer(entry("a/../../evil"))],
    "absolute": [layer(entry("/evil"))],
    "root_as_a_link": [layer(link(".", "/etc"))],
    "absolute_link": [layer(link("a", "/tmp"), entry("a/evil"))],
    "climbing_link": [layer(link("a/b", "../.."), entry("a/b/evil"))],
    "link_in_an_earlier_layer": [layer(link("a", "/tmp")), layer(entry("a/evil"))],
    "chain_of_links": [layer(link("a", "."), link("b", "a/.."), entry("b/evil"))],
    "loop_of_links": [layer(link("a", "a"), entry("a/evil"))],
    "whiteout_through_a_link": [layer(link("a", "/tmp")), layer(entry("a/.wh.evil"))],
    "whiteout_of_the_parent": [layer(entry(".wh..."))],
    "hard_link_out": [layer(hard_link("a", "../evil"))],
    "absolute_hard_link": [layer(hard_link("a", "/etc/hostname"))],
    "hard_link_through_a_link": [layer(link("a", "/etc"), hard_link("b", "a/hostname"))],
    "hard_link_to_a_link": [layer(link("a", "/tmp"), hard_link("b", "a"), entry("b/evil"))],
}


def check(folder, *contents):
    for number, data in enumerate(contents):
        (folder / str(number)).write_bytes(data)
    return layers.check([f"{folder}/{number}" for number in range(len(contents))], Budget(Size(1 << 30), Size(0)))


@pytest.mark.parametrize("case", ESCAPES)
def test_every_way_out_of_the_root_is_found(tmp_path, case):
    with pytest.raises(JaildError, match="leaves its root"):
        check(tmp_path, *ESCAPES[case])


def test_links_that_stay_inside_or_were_replaced_may_be_written_through(tmp_path):
    first = layer(folder("./"), link("lib", "usr/lib"), link("usr/a", "../lib"), link("run", "/x"), link("old", "/x"))
    second = layer(entry("usr/a/file"), folder("run"), entry("run/file"), entry(".wh.old"))
    assert check(tmp_path, first, second, b"", layer(entry("old/file"))) == 13 * 4096


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (layer(entry("a/" * 200 + "file")), "folders deep"),
        (layer(entry("a", pax_headers={"comment": "x" * (2 << 20)})), "header is too long"),
        (layer(entry("a", b"x" * 5000))[:2000], "not a whole tar archive"),
        (b"\x1f\x8b but no gzip", "not a whole tar archive"),
    ],
    ids=["deep", "header", "cut", "garbage"],
)
def test_a_malformed_layer_is_named(tmp_path, data, words):
    with pytest.raises(JaildError, match=words):
        check(tmp_path, data)


@pytest.mark.parametrize("case", [pytest.param(each, marks=[long] * (each != "absolute_link")) for each in ESCAPES])
def test_a_name_that_leaves_the_root(store, case):
    write_image(store.dir / "image", *ESCAPES[case])
    store.refuses("leaves its root", "pull", f"oci:{store.dir}/image")


@pytest.mark.parametrize("settings", [{"architecture": "s390x"}, pytest.param({"os": "windows"}, marks=long)])
def test_another_architecture_or_system(store, settings):
    write_image(store.dir / "image", FILE, **settings)
    store.refuses("another architecture or system", "pull", f"oci:{store.dir}/image")


@pytest.mark.parametrize("part", ["layer", "manifest", pytest.param("config", marks=long)])
@pytest.mark.parametrize("remote", [True, pytest.param(False, marks=long)])
def test_a_wrong_digest(store, image_registry, part, remote):
    digest = write_image(store.dir / "image", layer(entry(store.dir.name)))
    reference = (
        f"{image_registry.push(store.dir / 'image', 'changed')}@{digest}" if remote else f"oci:{store.dir}/image"
    )
    blob = image_registry.blob if remote else lambda digest: store.dir / "image/blobs" / digest.replace(":", "/")
    manifest = json.loads(blob(digest).read_bytes())
    path = blob({"manifest": digest, "config": manifest["config"]["digest"]}.get(part, manifest["layers"][0]["digest"]))
    data = path.read_bytes()
    path.write_bytes(data[:4] + b"\1\2\3\4" + data[8:] if part == "layer" else data.replace(b": ", b":\t", 1))
    assert "digest" in store.refuses("", "pull", reference).lower()


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([entry("zeros", bytes(8 << 20))], "more than 1 MiB"),
        ([entry(f"many/{number}") for number in range(300)], "more than 1 MiB"),
        pytest.param([entry("noise", os.urandom(2 << 20))], "more than 1 MiB", marks=long),
        ([entry(str(number)) for number in range(65)], "65 names in /"),
        pytest.param([entry("etc/passwd", b"x" * 70000)], "/etc/passwd is over 64 KiB", marks=long),
    ],
    ids=["bomb", "files", "archive", "top", "passwd"],
)
def test_too_much(store, entries, words):
    write_image(store.dir / "image", layer(*entries))
    store.refuses(words, "pull", f"oci:{store.dir}/image", "--max-size", "1MiB")


def test_too_many_variables(store):
    write_image(store.dir / "image", layer(entry("a")), env=[f"A{number}=" for number in range(1025)])
    store.refuses("over 1024 variables", "pull", f"oci:{store.dir}/image")


def test_a_link_at_the_top_whose_target_is_not_text(store):
    write_image(store.dir / "image", layer(link("odd", "\udcff")))
    store.refuses("not printable", "pull", f"oci:{store.dir}/image")


def test_too_little_free_disk(store):
    write_image(store.dir / "image", layer(entry("zeros", bytes(24 << 20))))
    store.configure('[host]\ndisk_reserve = "16MiB"')
    store.path.mkdir()
    script = 'mount -t tmpfs -o size=32m tmpfs "$0" && ! "$@" && find "$0" -mindepth 2'
    argv = ["unshare", "--mount", "sh", "-c", script, store.path, *store.argv("pull", f"oci:{store.dir}/image")]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "") and "needs 24 MiB more" in done.stderr


@contextmanager
def sending_more_than_stated(store, mebibytes):
    """A registry whose layer goes on for that long and then stalls. Yields a reference, and the stall's event."""
    digest, stalled, ended = write_image(store.dir / "image", FILE), threading.Event(), threading.Event()
    blobs = store.dir / "image/blobs/sha256"

    class Registry(Files):
        def do_GET(self):
            path = blobs / self.path.replace("latest", digest).rpartition(":")[2].strip("/")
            data = path.read_bytes() if path.is_file() else b"{}"
            self.send_response(200)
            self.send_header("Content-Type", "application/vnd.oci.image.manifest.v1+json")
            self.end_headers()
            self.wfile.write(data)
            if not data.startswith(b"{"):
                self.connection.sendall(bytes(mebibytes << 20))
                stalled.set()
                ended.wait(60)

    with serving_files(blobs, Registry) as port:
        try:
            yield f"127.0.0.1:{port}/endless", stalled
        finally:
            ended.set()


def test_a_download_that_outgrows_its_stated_size(store):
    with sending_more_than_stated(store, 2) as (reference, _):
        store.refuses("more than 1 MiB", "pull", reference, "--max-size", "1MiB")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL, pytest.param(signal.SIGTERM, marks=long)])
def test_a_pull_has_no_privilege_and_an_ended_one_leaves_nothing(store, number):
    with (
        sending_more_than_stated(store, 1) as (reference, stalled),
        subprocess.Popen(store.argv("pull", reference), stderr=subprocess.DEVNULL) as pull,
    ):
        try:
            assert stalled.wait(60)
            workers = descendants_of(pull.pid)
            assert len(workers) == 2
            for pid in workers:
                status = dict(line.split(":\t", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
                assert status["Uid"].split() == status["Gid"].split() == [str(UID)] * 4 and not status["Groups"].strip()
                assert (int(status["CapPrm"], 16), int(status["CapBnd"], 16), status["NoNewPrivs"]) == (0, 0, "1")
                mounts = [line.split()[4:6] for line in Path(f"/proc/{pid}/mountinfo").read_text().splitlines()]
                assert {place for place, flags in mounts if flags.startswith("rw")} == {"/proc", "/run", "/run/draft"}
        finally:
            pull.send_signal(number)
        pull.wait()
        until(lambda: not any(map(is_running, workers)), "its processes to end")
    if number == signal.SIGKILL:
        assert store.contents()
        store.succeeds("list")
    assert store.contents() == []


def test_a_link_in_a_local_image_reads_nothing_of_the_hosts(store):
    digest = write_image(store.dir / "image", FILE)
    blob = store.dir / "image/blobs" / digest.replace(":", "/")
    blob.symlink_to(blob.rename(store.dir / "private"))
    store.refuses("no such file", "pull", f"oci:{store.dir}/image")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["pull", "oci:/nowhere", "--name", "../x"], "cannot name an image"),
        pytest.param(["pull", "oci:/nowhere"], "cannot be read", marks=long),
        pytest.param(["remove", "../sudo"], "jaild image list", marks=long),
        pytest.param(["bootstrap", "x", "--include", "--hook=x"], "not a package's name", marks=long),
    ],
)
def test_bad_arguments(store, arguments, words):
    store.refuses(words, *arguments)


PINNED = f"sha256:{hashlib.sha256().hexdigest()}"


@pytest.mark.parametrize(
    ("text", "whole", "name", "loopback"),
    [
        ("python:3.12", "docker://python:3.12", "python-3.12", False),
        ("docker:24", "docker://docker:24", "docker-24", False),
        ("localhost:5000/a/b:latest", "docker://localhost:5000/a/b:latest", "b", True),
        (f"docker://127.0.0.1:5000/x@{PINNED}", f"docker://127.0.0.1:5000/x@{PINNED}", "x", True),
        ("[::1]:5000/x", "docker://[::1]:5000/x", "x", True),
        ("127.0.0.1.example/x", "docker://127.0.0.1.example/x", "x", False),
        ("oci:/srv/my tools/:v1", "oci:/srv/my tools/:v1", "my-tools-v1", False),
    ],
)
def test_a_reference_gives_a_name_and_only_loopback_goes_unverified(text, whole, name, loopback):
    reference = Reference.parse(text)
    assert (str(reference), reference.default_name(), reference.is_loopback) == (whole, name, loopback)


@pytest.mark.parametrize("text", ["docker://me:Zq7w3@host/x", f"me:Zq7w3@host/x@{PINNED}", "--help", "", "x@sha256:1"])
def test_a_bad_reference_is_refused_and_its_password_not_repeated(text):
    with pytest.raises(JaildError) as raised:
        Reference.parse(text)
    assert "reference" in raised.value.message and "Zq7w3" not in raised.value.message
