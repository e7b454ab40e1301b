"""The server that the preview tests run in a sandbox: plain on port 8000, and with TLS on 8443."""

import base64
import hashlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

released = threading.Semaphore(0)
dropped = threading.Event()
abandoned = threading.Event()
RAW = {
    "/junk": b"not HTTP\r\n\r\n",
    "/nothing": b"",
    "/huge-head": b"HTTP/1.1 200 OK\r\nA: " + b"a" * 200_000 + b"\r\n\r\n",
    "/uninvited": b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
    "/hints": b"HTTP/1.1 102 \r\n\r\n" * 100 + b"HTTP/1.0 200 OK\r\n\r\n",
    "/short": b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nshort",
    "/two": b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\noneHTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\ntwo",
    "/both": b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n0\r\n\r\n",
    "/hinted": b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.0 200 OK\r\n\r\none",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path in RAW:
            self.wfile.write(RAW[self.path])
        elif self.path == "/socket":
            self.websocket()
        elif self.path == "/events":
            self.head()
            self.wfile.write(b"first\n")
            released.acquire(timeout=60)
            self.wfile.write(b"second\n")
        elif self.path == "/flood":
            self.head()
            try:
                for _ in range(1024):
                    self.wfile.write(bytes(1 << 20))
            except OSError:
                dropped.set()
        elif self.path == "/silent":
            self.connection.settimeout(60)
            self.rfile.read()
            abandoned.set()
        elif self.path == "/early":
            self.head(413)
        else:
            if self.path == "/release":
                released.release()
            seen = {"method": self.command, "path": self.path, "body": hashlib.sha256(self.body()).hexdigest()}
            seen |= {"headers": {name.lower(): value for name, value in self.headers.items()}}
            self.head()
            self.wfile.write(json.dumps(seen | {"dropped": dropped.is_set(), "abandoned": abandoned.is_set()}).encode())

    do_POST = do_PUT = do_HEAD = do_GET

    def head(self, status=200):
        self.send_response(status)
        self.send_header("Set-Cookie", "a=1")
        self.send_header("Set-Cookie", "b=2")
        self.end_headers()

    def body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def websocket(self):
        """Greets along with its handshake, and then echoes short frames."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
        head = b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Protocol: echo\r\n"
        self.wfile.write(head + b"Sec-WebSocket-Accept: " + accept + b"\r\n\r\n\x81\x05hello")
        while start := self.rfile.read(6):
            data = bytes(byte ^ start[2 + n % 4] for n, byte in enumerate(self.rfile.read(start[1] & 127)))
            self.wfile.write(bytes([start[0], len(data)]) + data)
            if start[0] & 15 == 8:
                return

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    plain, secure = (ThreadingHTTPServer(("127.0.0.1", port), Handler) for port in (8000, 8443))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("site.pem")
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    threading.Thread(target=secure.serve_forever, daemon=True).start()
    print("ready", flush=True)
    plain.serve_forever()
