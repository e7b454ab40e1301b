"""An HTTPS API on loopback that wants a key, and repeats what it was sent in every way that it can."""

import base64
import gzip
import hashlib
import http.server
import json
import os
import ssl
import subprocess
import threading
import time
from functools import partial
from urllib.parse import quote

from tests.egress.servers import _running


def key_in(authorization):
    scheme, _, rest = (authorization or "").partition(" ")
    return base64.b64decode(rest).decode().partition(":")[2] if scheme == "Basic" else rest or scheme


class Handler(http.server.SimpleHTTPRequestHandler):
    """A path that begins with a method's name is answered by it. Any other is a file, for whoever has the key."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def finish(self):
        super().finish()
        self.server.ended.append(getattr(self, "path", ""))

    def do_GET(self):
        self.server.seen.append(f"{self.requestline}\n{self.headers}")
        self.said = self.headers.get("Authorization", "").encode()
        name, _, self.rest = self.path[1:].partition("/")
        if answer := getattr(self, f"at_{name.partition('?')[0]}", None):
            answer()
        elif key_in(self.headers["Authorization"]) != self.server.key:
            self.read_body()
            self.reply(b"no\n", 401, {"WWW-Authenticate": 'Basic realm="test"'})
        elif name == "check":
            self.reply(b"yes\n")
        elif name.endswith(".git"):
            self.git()
        else:
            super().do_GET()

    do_POST = do_PUT = do_GET

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def begin(self, status=200, headers=None, reason=None):
        self.send_response(status, reason)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body, status=200, headers=None, reason=None):
        self.begin(status, {"Content-Length": len(body)} | (headers or {}), reason)
        self.wfile.write(body)

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def at_echo(self):
        self.read_body()
        self.reply(self.said)

    def at_digest(self):
        self.reply(hashlib.sha256(self.read_body()).hexdigest().encode())

    def at_port(self):
        self.read_body()
        self.reply(b"%d" % self.client_address[1])

    def at_encoded(self):
        key = key_in(self.said.decode())
        forms = [key, quote(key, safe=""), json.dumps(key), key.upper(), key.encode().hex()]
        self.reply(
            "\n".join([*forms, *(base64.b64encode(b"x" * n + key.encode()).decode() for n in range(3))]).encode()
        )

    def at_head(self):
        said = self.said.decode()
        self.reply(b"", 302, {"Location": f"/?{quote(said)}", "Set-Cookie": f"a={said}"}, said)

    def at_gzip(self):
        self.reply(gzip.compress(self.said), headers={"Content-Encoding": "gzip"})

    def at_brotli(self):
        self.reply(self.said[::-1], headers={"Content-Encoding": "br"})

    def at_split(self):
        self.begin(headers={"Transfer-Encoding": "chunked"})
        for piece in (self.said[:9], self.said[9:20], self.said[20:]):
            self.chunk(piece)
            time.sleep(0.04)
        self.wfile.write(b"0\r\nX-Said: %s\r\n\r\n" % self.said)

    def at_long(self):
        self.reply((b"." * 1000 + self.said) * 2000)

    def at_unframed(self):
        self.begin(headers={"Connection": "close"})
        self.wfile.write(self.said)

    def at_malformed(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n%s\r\n\r\n" % self.said)

    def at_cut(self):
        self.begin(headers={"Transfer-Encoding": "chunked"})
        self.chunk(b"half\n")
        self.close_connection = True

    def at_redirect(self):
        self.reply(b"", 302, {"Location": f"https://{self.rest}"})

    def at_events(self):
        """Each piece is sent only once the client has asked for /next."""
        self.begin(headers={"Transfer-Encoding": "chunked", "Content-Type": "text/event-stream"})
        for piece in (b"data: one\n\n", b"no line end " + self.server.key[:1].encode()):
            self.chunk(piece)
            assert self.server.next.acquire(timeout=20)
        self.chunk(b"")

    def at_held(self):
        """Answered once the test lets it be."""
        assert self.server.next.acquire(timeout=20)
        self.reply(b"")

    def at_next(self):
        self.server.next.release()
        self.reply(b"")

    def at_socket(self):
        """Says what it was sent in two fragments, and then echoes one short frame."""
        digest = hashlib.sha1(f"{self.headers['Sec-WebSocket-Key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode())
        accept = base64.b64encode(digest.digest()).decode()
        self.begin(101, {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": accept})
        for first, piece in ((0x01, self.said[:15]), (0x80, self.said[15:])):
            self.wfile.write(bytes([first, len(piece)]) + piece)
        size, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
        text = bytes(byte ^ mask[n % 4] for n, byte in enumerate(self.rfile.read(size)))
        self.wfile.write(bytes([0x81, size]) + text + b"\x88\x02\x03\xe8")
        self.close_connection = True

    def git(self):
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "REMOTE_USER": "me",
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=self.read_body(), env=env, capture_output=True, timeout=60)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        self.reply(body, headers=dict(line.split(": ", 1) for line in head.decode().splitlines()))


def api(directory, certificate, key):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory))
    server.key, server.next, server.ended = key, threading.Semaphore(0), []
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    return _running(server)


def write_secret(path, value):
    path.touch(0o600)
    path.write_text(f"{value}\n")
    return path


def policy(certificate, file, with_secret, without=(), extra=""):
    """TOKEN goes to each `name:port` of `with_secret`."""
    allowed = [*with_secret, *without]
    hosts = ", ".join(f'"{name}" = "127.0.0.1"' for name in {entry.split(":")[0] for entry in allowed})
    return (
        f'{extra}\n[network]\nallow = {json.dumps(allowed)}\nhosts = {{ {hosts} }}\nca_bundle = "{certificate}"\n'
        f'[secrets.TOKEN]\nfile = "{file}"\nhosts = {json.dumps(list(with_secret))}\n'
    )
