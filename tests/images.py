"""Container images, a registry and an apt repository for the tests, all made here and served on loopback.

The `images` fixture is a store that holds "busybox" and "debian": pass `Host(config=images.config)`.
"""

import contextlib
import functools
import gzip
import hashlib
import http.server
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import JAILD, until

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NEEDLESS = re.compile(r"/usr/share/(doc|info|lintian|locale|man)/|/usr/lib/[^/]+/gconv/")


def run(*argv, **options):
    done = subprocess.run([*map(str, argv)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def entry(name, data=b"", kind=tarfile.REGTYPE, **fields):
    """A member of a layer. `fields` are TarInfo's."""
    member = tarfile.TarInfo(name)
    member.type, member.size, member.mode = kind, len(data), 0o755 if kind == tarfile.DIRTYPE else 0o644
    for key, value in fields.items():
        setattr(member, key, value)
    return member, data


def folder(name, **fields):
    return entry(name, kind=tarfile.DIRTYPE, **fields)


def link(name, target):
    return entry(name, kind=tarfile.SYMTYPE, linkname=target)


def layer(*entries):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for member, data in entries:
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def write_image(path, *layers, env=(f"PATH={PATH}",), pack=("gzip", gzip.compress), **settings):
    """Write an OCI layout with the tag `latest`, and return its digest. `settings` go into its configuration."""
    (path / "blobs/sha256").mkdir(parents=True)

    def blob(data, kind):
        (path / "blobs/sha256" / (digest := hashlib.sha256(data).hexdigest())).write_bytes(data)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(each).hexdigest()}" for each in layers]}
    config = {"os": "linux", "architecture": ARCHITECTURE, "config": {"Env": env}, "rootfs": rootfs} | settings
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": blob(json.dumps(config).encode(), "config.v1+json"),
        "layers": [blob(pack[1](each), f"layer.v1.tar+{pack[0]}") for each in layers],
    }
    listed = blob(json.dumps(manifest).encode(), "manifest.v1+json")
    listed["annotations"] = {"org.opencontainers.image.ref.name": "latest"}
    (path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [listed]}))
    (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return listed["digest"]


def busybox_layer():
    program = shutil.which("busybox")
    return layer(
        *map(folder, ("bin", "etc", "root", "tmp", "usr", "var")),
        entry("bin/busybox", Path(program).read_bytes(), mode=0o755),
        *(link(f"bin/{name}", "busybox") for name in run(program, "--list").split() if name != "busybox"),
        entry("etc/passwd", b"root:x:0:0:root:/root:/bin/sh\n"),
        entry("etc/group", b"root:x:0:\n"),
    )


@functools.cache
def installed():
    """The host's packages: each one's stanza in dpkg's status, by name."""
    stanzas = Path("/var/lib/dpkg/status").read_text().strip().split("\n\n")
    own = [each for each in stanzas if " ok installed" in each and field(each, "Architecture") in (ARCHITECTURE, "all")]
    return {field(stanza, "Package"): stanza for stanza in own}


def field(stanza, name):
    return (re.findall(rf"(?m)^{name}: (.*)", stanza) or [""])[0]


def base_packages(*extra):
    """The host's essential packages, apt and `extra`, with all that they depend on."""
    known, found = installed(), set()
    providers = {
        name: each for each in known for name in re.findall(r"(?:^|, )([^ ,]+)", field(known[each], "Provides"))
    }
    providers |= {"awk": "mawk"} | {name: name for name in known}
    ahead = ["apt", *extra, *(name for name in known if field(known[name], "Essential") == "yes")]
    while ahead:
        if (name := ahead.pop()) not in found:
            found.add(name)
            for need in f"{field(known[name], 'Pre-Depends')},{field(known[name], 'Depends')}".split(","):
                choices = re.findall(r"(?:^|\|)\s*([^\s:]+)", need)
                ahead += [providers[choice] for choice in choices if choice in providers][:1]
    return sorted(found)


@functools.cache
def _info():
    return os.listdir("/var/lib/dpkg/info")


def control_files(package):
    stems = package, f"{package}:{ARCHITECTURE}"
    return [Path("/var/lib/dpkg/info", name) for name in _info() if name.rpartition(".")[0] in stems]


def files_of(package):
    (listing,) = (path for path in control_files(package) if path.suffix == ".list")
    paths = listing.read_text().splitlines()
    return [path for path in paths if path != "/." and not _NEEDLESS.match(path) and os.path.lexists(path)]


def in_real_folder(path):
    """dpkg lists /bin/ls, although /bin is a link."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def debian_layer():
    """A Debian with apt, adduser and python3, and no source, out of the files of the host's own packages."""
    packages = base_packages("adduser", "python3")
    paths = [path for package in packages for path in (*files_of(package), *map(str, control_files(package)))]
    paths += [str(each) for path in paths if os.path.isdir(path) for each in Path(path).glob("__pycache__/*[0-9].pyc")]
    paths += [*map(str, Path("/etc/pam.d").glob("common-*")), "/var/lib/dpkg/info/format", "/etc/profile"]
    real = set(map(in_real_folder, paths))
    members = [
        entry("var/lib/dpkg/status", "".join(f"{installed()[name]}\n\n" for name in packages).encode()),
        entry("etc/passwd", Path("/usr/share/base-passwd/passwd.master").read_bytes()),
        entry("etc/group", Path("/usr/share/base-passwd/group.master").read_bytes()),
        link("usr/bin/awk", "mawk"),
        *map(folder, ("opt", "srv", "usr/local/bin", "usr/local/lib", "usr/local/sbin", "var/lib/dpkg/triggers")),
    ]
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for path in sorted(real):
            archive.add(path, recursive=False)
        for member, data in members:
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


@dataclass
class Registry:
    address: str
    storage: Path

    def push(self, path, name, *options):
        """Push an OCI layout, and return its bare reference."""
        reference = f"{self.address}/{name}"
        run("skopeo", "copy", "--dest-tls-verify=false", *options, f"oci:{path}:latest", f"docker://{reference}")
        return reference

    def blob(self, digest):
        digits = digest.removeprefix("sha256:")
        return self.storage / f"docker/registry/v2/blobs/sha256/{digits[:2]}/{digits}/data"


@contextlib.contextmanager
def serving_images(tls=None, **settings):
    """Debian's docker-registry on a free port. `settings` go into its configuration."""
    with tempfile.TemporaryDirectory(prefix="jaild-registry-") as name:
        config, log, storage = Path(name, "config.yml"), Path(name, "log"), Path(name, "storage")
        settings |= {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(storage)}}}
        config.write_text(json.dumps(settings | {"http": {"addr": "127.0.0.1:0"} | ({"tls": tls} if tls else {})}))
        with (
            log.open("w") as output,
            subprocess.Popen(["docker-registry", "serve", config], stdout=output, stderr=output) as server,
        ):
            try:
                listening = until(lambda: re.search(r"listening on (127.0.0.1:\d+)", log.read_text()), "the registry")
                yield Registry(listening[1], storage)
            finally:
                server.kill()


@dataclass
class Store:
    """An image store, with a jaild.toml of its own in `dir`."""

    dir: Path

    def __post_init__(self):
        self.path = self.dir / "images"
        self.config = f'images = "{self.path}"\n'
        self.configure("")

    def configure(self, text):
        (self.dir / "jaild.toml").write_text(f'{self.config}socket = "jaild.sock"\n{text}')

    def argv(self, *arguments):
        return [*JAILD, "image", *map(str, arguments), "--config", str(self.dir / "jaild.toml")]

    def cli(self, *arguments, **options):
        return subprocess.run(self.argv(*arguments), capture_output=True, text=True, timeout=240, **options)

    def pull(self, reference, name):
        run(*self.argv("pull", reference, "--name", name))

    def root(self, name):
        return (self.path / "names" / name).resolve() / "root"


@pytest.fixture(scope="session")
def image_registry():
    with serving_images() as running:
        yield running


@pytest.fixture(scope="session")
def images(image_registry):
    with tempfile.TemporaryDirectory(prefix="jaild-images-") as name:
        store, stored = Store(Path(name)), ("gzip", functools.partial(gzip.compress, compresslevel=0))
        for image, data in (("busybox", busybox_layer()), ("debian", debian_layer())):
            write_image(store.dir / image, data, env=[f"PATH=/opt/tools/bin:{PATH}", f"IMAGE={image}"], pack=stored)
            store.pull(image_registry.push(store.dir / image, image), image)
            shutil.rmtree(store.dir / image)
        yield store


def write_package(repository, name, files, postinst=""):
    """`files` are programs, by their paths."""
    control = f"Package: {name}\nVersion: 1.0\nArchitecture: all\nMaintainer: Tests <tests@example.invalid>\n"
    files = files | {
        "DEBIAN/control": f"{control}Description: for tests\n",
        "DEBIAN/postinst": f"#!/bin/sh -e\n{postinst}\n",
    }
    with tempfile.TemporaryDirectory() as tree:
        for path, text in files.items():
            (file := Path(tree, path)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
            file.chmod(0o755)
        os.chmod(tree, 0o755)
        run("dpkg-deb", "--build", "-Zgzip", tree, repository / f"{name}.deb")


def write_index(repository):
    """Make a folder of packages a flat repository, as `deb [trusted=yes] URL ./` reads it."""

    def stanza(path):
        data = path.read_bytes()
        place = f"Filename: ./{path.name}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"
        return f"{run('dpkg-deb', '--field', path)}{place}\n"

    (repository / "Packages").write_bytes(index := "".join(map(stanza, repository.glob("*.deb"))).encode())
    checksum = f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n"
    (repository / "Release").write_text(f"Date: Sat, 01 Jan 2000 00:00:00 UTC\n{checksum}")


class Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving_files(path, handler=Files, tls=None):
    """Yields the port."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=path)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@dataclass
class AptRepository:
    """Holds the package `greeter`, which adds the user and the program of that name. The program prints "hello"."""

    dir: Path
    port: int

    @property
    def policy(self):
        """The [network] table with which jails reach it."""
        return f'[network]\nallow = ["apt.test:{self.port}"]\nhosts = {{ "apt.test" = "127.0.0.1" }}\n'

    @property
    def add_source(self):
        """A command that makes it a source in a jail."""
        line = f"deb [trusted=yes] http://apt.test:{self.port} ./"
        return f"echo '{line}' | sudo tee /etc/apt/sources.list.d/test.list >/dev/null"


@pytest.fixture(scope="session")
def apt_repository():
    with tempfile.TemporaryDirectory(prefix="jaild-apt-") as name, serving_files(name) as port:
        postinst = (
            "adduser --system --group --quiet greeter\ninstall -d /var/lib/greeter\nchown greeter: /var/lib/greeter"
        )
        write_package(Path(name), "greeter", {"usr/bin/greeter": "#!/bin/sh\necho hello\n"}, postinst)
        write_index(Path(name))
        yield AptRepository(Path(name), port)
