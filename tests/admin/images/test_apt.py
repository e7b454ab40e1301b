"""`jaild image bootstrap` and `jaild policy allow-registry apt`, on a host whose only source is on loopback."""

import base64
import io
import os
import ssl
import subprocess
import tarfile
import tempfile
import tomllib
from pathlib import Path

import pytest

from jaild.admin import apt_host, apt_sources
from jaild.admin.apt_sources import Entry
from jaild.admin.images.bootstrap import FOR_AN_AGENT
from jaild.admin.images.tree import Apt
from jaild.admin.images.workshop import UID
from jaild.admin.registries import apt
from tests import images as made
from tests.egress.conftest import sealed
from tests.egress.servers import make_certificate
from tests.images import Files, entry, layer, run, serving_files, write_image, write_index, write_package
from tests.support import JAILD, Host

PASSWORD = "Zq7w3Lm9Xv2Rt5"
LOGIN = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
RELEASE = apt_sources.release(Path("/etc/os-release").read_text())


def repack(package, repository):
    """A .deb of what the host has installed."""
    stanza = made.installed()[package]
    names = "Package", "Essential", "Priority", "Architecture", "Version", "Pre-Depends", "Depends", "Provides"
    control = "".join(f"{name}: {value}\n" for name in names if (value := made.field(stanza, name)))
    kept = [path for path in made.control_files(package) if path.suffix not in (".list", ".md5sums", ".conffiles")]
    scripts = [entry(path.suffix[1:], path.read_bytes(), mode=0o755) for path in kept]
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as archive:
        for path in dict.fromkeys(map(made.in_real_folder, made.files_of(package))):
            archive.add(path, f".{path}", recursive=False)
        archive.addfile(entry(f"./usr/share/{package}.repacked")[0])  # dpkg drops a package that has only folders
    control += "Maintainer: Tests <tests@example.invalid>\nDescription: repacked\n"
    parts = {"debian-binary": b"2.0\n", "control.tar": layer(entry("control", control.encode()), *scripts)}
    with (repository / f"{package}.deb").open("wb") as file:
        file.write(b"!<arch>\n")
        for name, content in (parts | {"data.tar": data.getvalue()}).items():
            file.write(f"{name:16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(content):<10}`\n".encode() + content)


@pytest.fixture(scope="module")
def mirror():
    """A signed repository with a base system, and a small stand-in for each of an agent's packages."""
    with tempfile.TemporaryDirectory(prefix="jaild-mirror-") as name:
        folder, base = Path(name), made.base_packages()
        for package in base:
            repack(package, folder)
        for package in {*FOR_AN_AGENT, "npm", "greeter"}.difference(base):
            program = {f"usr/bin/{package}": f"#!/bin/sh\necho I am {package}\n"}
            write_package(folder, package, program, "cat /proc/self/uid_map >/opt/uid_map" * (package == "jq"))
        write_index(folder)
        gpg = ["gpg", "--homedir", tempfile.mkdtemp(dir=name), "--batch", "--passphrase="]
        try:
            run(*gpg, "--quick-generate-key", "tests", "ed25519")
            run(*gpg, "--output", folder / "key.gpg", "--export")
            run(*gpg, "--output", folder / "InRelease", "--clearsign", folder / "Release")
        finally:
            run("gpgconf", *gpg[1:3], "--kill", "all")
        yield folder


@pytest.fixture
def host_apt(tmp_path, monkeypatch):
    """The folder that stands in for /etc/apt."""
    for name in ("sources.list.d", "trusted.gpg.d", "apt.conf.d"):
        (tmp_path / "apt" / name).mkdir(parents=True)
    (tmp_path / "apt/root.conf").write_text(f'Dir::Etc "{tmp_path}/apt";')
    monkeypatch.setenv("APT_CONFIG", f"{tmp_path}/apt/root.conf")
    for name in ("http_proxy", "https_proxy", "no_proxy", "HTTPS_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "apt"


def allow_apt(folder, *flags):
    argv = [*sealed(folder), *JAILD, "policy", "allow-registry", "apt", *map(str, flags)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=240)


def holds(folder, *texts):
    return subprocess.run(["grep", "-rlF", *(f"-e{text}" for text in texts), folder], capture_output=True).stdout


class Private(Files):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        return super().do_GET() if self.headers["Authorization"] == f"Basic {LOGIN}" else self.send_error(401)


def test_one_command_leads_from_the_default_policy_to_an_install_from_a_private_source(mirror, host_apt, store):
    certificate = make_certificate(store.dir / "server.pem", "index.test")
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)
    with serving_files(mirror, Private, tls) as port, Host(config=store.config) as host:
        (host_apt / "sources.list").write_text(f"deb [signed-by={mirror}/key.gpg] https://index.test:{port} ./ # ours")
        (host_apt / "auth.conf").write_text(f"machine index.test:{port}\nlogin me\npassword {PASSWORD}\n")
        (host_apt / "apt.conf").write_text(f'Acquire::https::CaInfo "{certificate}";')
        done = allow_apt(store.dir, "--config", host.config, "--socket", host.socket)
        assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
        assert "in place of the host's toolchains" in done.stdout and "Saved a credential" in done.stdout
        mcp = host.mcp()
        mcp.sh("sudo apt-get install greeter >/dev/null && greeter && npm").prints("I am greeter\nI am npm\n")
        mcp.sh("sudo apt-get update -qq --error-on=any; ls /var/cache/apt/archives").has(
            stderr="", stdout="lock\npartial\n"
        )
        assert PASSWORD not in done.stdout + host.policy.read_text() + mcp.sh("env; cat /.config/apt/*").text
        assert not holds(store.path, PASSWORD, LOGIN)
        assert set(run("find", store.root("system"), "-printf", "%U:%G\n", "-perm", "/6000", "-print").split()) == {
            "0:0"
        }
        assert (store.root("system") / "opt/uid_map").read_text().split()[:2] == ["0", str(UID)]
        again = allow_apt(store.dir, "--config", host.config, "--socket", host.socket)
        assert "already allows" in again.stdout and not again.stderr


@pytest.mark.long
def test_a_minimal_image_from_a_source_at_an_address_installs_without_an_update(mirror, host_apt, store):
    (host_apt / "trusted.gpg.d/ours.gpg").write_bytes((mirror / "key.gpg").read_bytes())
    with serving_files(mirror) as port:
        (host_apt / "sources.list.d/a.sources").write_text(f"Types: deb\nURIs: http://127.0.0.1:{port}\nSuites: ./\n")
        store.refuses("Unable to locate package absent", "bootstrap", "small", "--minimal", "--include", "absent")
        store.refuses("more than 20 MiB", "bootstrap", "small", "--minimal", "--max-size", "20MiB")
        store.succeeds("bootstrap", "small", "--minimal", "--include", "jq,zip")
        assert [(store.root("small") / "usr/bin" / name).exists() for name in ("jq", "zip", "git")] == [
            True,
            True,
            False,
        ]
        with Host('[system]\nimage = "small"', store.config) as host:
            assert allow_apt(store.dir, "--config", host.config, "--socket", host.socket).stderr == ""
            command = "sudo apt-get install greeter >/dev/null && greeter && sudo apt-get update -qq --error-on=any"
            host.mcp().sh(command).prints("I am greeter\n")


@pytest.mark.long
def test_a_password_in_a_sources_url_or_a_proxys_or_a_token_in_a_path_stays_out_of_the_image(mirror, host_apt, store):
    token, asked = "t0ken" * 5, []

    class Proxy(Private):
        def do_GET(self):
            asked.append(self.headers["Proxy-Authorization"])
            self.path = self.path.partition(".test")[2].replace(f"/{token}", "")
            super().do_GET()

    with serving_files(mirror, Proxy) as port:
        urls = f"http://me:{PASSWORD}@one.test", f"http://me:{PASSWORD}@two.test/{token}"
        (host_apt / "sources.list").write_text("".join(f"deb [trusted=yes] {url} ./\n" for url in urls))
        (host_apt / "apt.conf").write_text(f'Acquire::http::Proxy "http://me:{PASSWORD}@127.0.0.1:{port}";')
        assert PASSWORD not in store.succeeds("bootstrap", "small", "--minimal")
    assert set(asked) == {f"Basic {LOGIN}"} and not holds(store.path, PASSWORD, LOGIN, token)
    assert {name.partition("_")[0] for name in os.listdir(store.root("small") / "var/lib/apt/lists")} == {
        *("one.test", "lock", "partial")
    }


@pytest.mark.long
def test_a_pulled_image_of_the_hosts_release_installs_from_the_hosts_source(images, host_apt, apt_repository, tmp_path):
    (host_apt / "sources.list").write_text(f"deb [trusted=yes] http://localhost:{apt_repository.port}/ ./")
    with Host('[system]\nimage = "debian"', images.config) as host:
        assert allow_apt(tmp_path, "--config", host.config, "--socket", host.socket).stderr == ""
        command = "(sudo apt-get update && sudo apt-get install greeter) >/dev/null && greeter && id -gn greeter"
        host.mcp().sh(command).prints("hello\ngreeter\n")


def test_under_strict_nothing_is_fetched_and_an_image_without_apt_is_refused(store, images):
    done = allow_apt(store.dir, "--config", store.dir / "jaild.toml", "--policy", "strict")
    assert "is isolated" in done.stderr and not store.path.exists()
    (policy := store.dir / "policy.toml").write_text('[system]\nimage = "busybox"')
    assert "has no apt" in allow_apt(store.dir, "--config", images.dir / "jaild.toml", "--policy", policy).stderr
    assert policy.read_text() == '[system]\nimage = "busybox"'


@pytest.mark.long
def test_another_release_keeps_its_own_sources_but_none_inside_the_hosts_network(store, host_apt):
    (host_apt / "sources.list").write_text("deb http://index.test/debian stable main")
    sources = (
        b"deb http://unknown.test/os one main\ndeb http://inside.test/os one main\ndeb http://127.0.0.1/os one main"
    )
    files = entry("usr/bin/dpkg"), entry("etc/os-release", b"ID=other"), entry("etc/apt/sources.list", sources)
    write_image(store.dir / "image", layer(*files))
    store.pull(f"oci:{store.dir}/image", "other")
    (policy := store.dir / "policy.toml").write_text('[system]\nimage = "other"')
    done = allow_apt(store.dir, "--config", store.dir / "jaild.toml", "--policy", policy)
    assert done.stderr.count("not on a public server") == 2
    written = tomllib.loads(policy.read_text())
    assert written["network"] == {"allow": ["unknown.test:80"]} and "Dir::" not in str(written["system"]["files"])


def test_only_what_the_image_lacks_of_the_hosts_sources_is_given(host_apt):
    (host_apt / "sources.list").write_text("deb http://mirror.test/debian/ one main contrib\ndeb file:/srv/debs ./")
    main, contrib = (Entry("http://mirror.test/debian", "one", each) for each in ("main", "contrib"))

    def given(listed, parts):
        registry = apt.ask(Apt(RELEASE, listed, parts), True)
        assert "/srv/debs was left out" in registry.warnings[0]
        sources = apt_sources.parse(".sources", registry.files.get(f"{apt.FOLDER}/host.sources", ""))
        return apt_sources.entries(sources), "SourceParts" in registry.files[f"{apt.FOLDER}/apt.conf"]

    assert given([contrib], [main]) == ([], False)
    assert given([], [main]) == ([contrib], False)
    assert given([], [main, Entry("http://other.test", "one", "main")]) == ([main, contrib], True)


@pytest.mark.parametrize("password", ["SEKRET#1", "SEKRET?1", "12#SEKRET", "SEKRET[1", "SEK@RET"])
def test_a_password_in_a_url_is_found_as_apt_finds_it(host_apt, password):
    source = f"Types: deb\nURIs: https://me:{password}@mirror.test/debian\nSuites: ./\n"
    (host_apt / "sources.list.d/a.sources").write_text(source)
    read = apt_host.read()
    assert [each.uri for each in read.sources] == ["https://mirror.test/debian"]
    assert read.logins == {"https://mirror.test/debian": ("me", password)}


def test_both_formats_are_read_as_apt_reads_them(host_apt):
    key = "-----BEGIN PGP PUBLIC KEY BLOCK-----\n\nAAAA\n-----END PGP PUBLIC KEY BLOCK-----"
    (host_apt / "mirrors").write_text("# near\nhttps://near.test/debian\tpriority:1\nhttps://far.test/debian\n")
    (host_apt / "sources.list.d/a.list").write_text(
        "# deb http://no.test a b\ndeb-src http://no.test a b\r\n"
        f"deb [ arch=amd64,arm64 ] http://me:p%40ss@one.test a b c\r\ndeb mirror+file:{host_apt}/mirrors a b\n"
    )
    (host_apt / "sources.list.d/a.list.save").write_text("deb http://no.test a b")
    (host_apt / "sources.list.d/b.sources").write_text(
        "Types: deb\nURIs: http://no.test\nSuites: a\nEnabled: no\n\n"
        "types: deb-src deb\n# why\nURIs: http://two.test\n http://three.test\nSuites: ./\nSigned-By:\n"
        + "".join(f" {line or '.'}\n" for line in key.splitlines())
    )
    found = apt_host.read()
    assert [source.uri.split("/")[2] for source in found.sources] == ["one.test", "near.test", "two.test", "three.test"]
    assert found.logins == {"http://one.test": ("me", "p@ss")}
    assert [source.options for source in found.sources[::3]] == [{"architectures": "amd64 arm64"}, {"signed-by": key}]
    assert apt_sources.parse("x.sources", apt_sources.as_text(found.sources)) == found.sources
