"""Servers on loopback for jails to talk to."""

import base64
import hashlib
import http.server
import io
import json
import select
import socket
import socketserver
import ssl
import subprocess
import tarfile
import threading
import zipfile
from contextlib import contextmanager, suppress
from functools import partial


@contextmanager
def _running(server):
    server.daemon_threads = True
    server.handle_error = lambda *_: None  # guests get killed in mid-request
    server.port, server.seen = server.server_address[1], []
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


def tcp_server(handle, address=("127.0.0.1", 0)):
    """Calls `handle(connection, server)` in a thread for each connection."""

    class Server(socketserver.ThreadingTCPServer):
        request_queue_size = 512

    return _running(Server(address, lambda connection, _, server: handle(connection, server)))


def echo(connection, server):
    server.seen.append(received := bytearray())
    while data := connection.recv(1 << 16):
        received += data[: 100 - len(received)]
        connection.sendall(data)


def silent(connection, _):
    while connection.recv(1 << 16):
        pass


def web_server(directory, certificate=None):
    """Serves a folder, and keeps each request's headers in `seen`."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            self.server.seen.append(f"{self.path}\n{self.headers}")

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory))
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    return _running(server)


def make_certificate(path, *names, ca=True):
    """Write a key and a self-signed certificate for `names` into one file."""
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", "-"]
    subject = ["-subj", f"/CN={names[0]}", "-addext", "subjectAltName=" + ",".join(f"DNS:{name}" for name in names)]
    subject += [] if ca else ["-addext", "basicConstraints=critical,CA:FALSE"]
    made = subprocess.run(["openssl", "req", "-x509", "-days", "2", *key, *subject], check=True, capture_output=True)
    path.write_bytes(made.stdout)
    return path


def proxy(credentials, ports):
    """A CONNECT proxy that leads each name in `ports` to that loopback port, and forbids the rest."""

    def handle(client, server):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := client.recv(1)):
            head += byte
        server.seen.append(target := head.split()[1].decode())
        if b"Proxy-Authorization: Basic " + base64.b64encode(credentials.encode()) not in head:
            client.sendall(b"HTTP/1.1 407 Who is it\r\n\r\n")
        elif target not in ports:
            client.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
        else:
            with socket.create_connection(("127.0.0.1", ports[target])) as far, suppress(OSError):
                # A server that speaks first gets its greeting into the same packet as the proxy's reply.
                greeting = far.recv(100) if select.select([far], [], [], 0.1)[0] else b""
                client.sendall(b"HTTP/1.1 200 OK\r\nVia: test\r\n\r\n" + greeting)
                while data := (source := select.select([client, far], [], [])[0][0]).recv(1 << 16):
                    (far if source is client else client).sendall(data)

    return tcp_server(handle)


def publish_wheel(index, files, files_url, name):
    """Add a package, whose module has `answer = 42`, to a folder that serves as a pip index."""
    wheel, info = f"{name}-1.0-py3-none-any.whl", f"{name}-1.0.dist-info"
    with zipfile.ZipFile(files / wheel, "w") as archive:
        archive.writestr(f"{name}.py", "answer = 42\n")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    (index / name).mkdir(parents=True)
    (index / name / "index.html").write_text(f'<!DOCTYPE html><a href="{files_url}/{wheel}">{wheel}</a>')


def publish_tarball(index, index_url, name):
    """Add a package, which exports 42, to a folder that serves as an npm registry."""
    manifest, tarball = {"name": name, "version": "1.0.0"}, index / f"{name}-1.0.0.tgz"
    tarball.parent.mkdir(parents=True, exist_ok=True)
    _pack(tarball, "package", {"package.json": json.dumps(manifest), "index.js": "module.exports = 42"})
    dist = {"tarball": f"{index_url}/{name}-1.0.0.tgz", "shasum": hashlib.sha1(tarball.read_bytes()).hexdigest()}
    page = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest | {"dist": dist}}}
    (index / name).write_text(json.dumps(page))


def publish_crate(index, index_url, name):
    """Add a crate, whose `ANSWER` is 42, to a folder that serves as a sparse index. Its name has four letters."""
    (folder := index / name[:2] / name[2:]).mkdir(parents=True)
    manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = index / f"{name}-1.0.0.crate"
    _pack(crate, f"{name}-1.0.0", {"Cargo.toml": manifest, "src/lib.rs": "pub const ANSWER: u8 = 42;"})
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
    (folder / name).write_text(json.dumps(entry | {"cksum": hashlib.sha256(crate.read_bytes()).hexdigest()}))
    settings = {"dl": f"{index_url}/{{crate}}-{{version}}.crate", "auth-required": True}
    (index / "config.json").write_text(json.dumps(settings))


def publish_module(index, path):
    """Add a Go module, whose `Answer` is 42, to a folder that serves as a proxy."""
    (folder := index / path / "@v").mkdir(parents=True)
    files = {"go.mod": f"module {path}\n", "a.go": f"package {path.rpartition('/')[2]}\nconst Answer = 42\n"}
    for name, text in {
        "list": "v1.0.0\n",
        "v1.0.0.info": '{"Version":"v1.0.0"}',
        "v1.0.0.mod": files["go.mod"],
    }.items():
        (folder / name).write_text(text)
    with zipfile.ZipFile(folder / "v1.0.0.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(f"{path}@v1.0.0/{name}", text)


def _pack(tarball, folder, files):
    with tarfile.open(tarball, "w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{folder}/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
