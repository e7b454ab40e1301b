"""The tests' plain ways to talk HTTP, for a port that something else keeps open."""

import http.client
import socket
from contextlib import nullcontext
from urllib.parse import urlsplit

from tests.frontend.http.service import Service


class Endpoint(Service):
    """A port on the loopback of `machine`, or else of this one. No cut reaches a machine's own loopback."""

    def __init__(self, port, machine=None, timeout=60):
        self.port, self.url, self.machine, self.timeout = port, f"http://127.0.0.1:{port}", machine, timeout

    def impatient(self, timeout):
        return Endpoint(self.port, self.machine, timeout)

    def connect(self):
        with self.machine.inside() if self.machine else nullcontext():
            connection = socket.create_connection(("127.0.0.1", self.port), self.timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each body would wait 40 ms for an ACK
        return connection

    def begin(self, method, target, headers=None, body=None):
        """Only the path and query of `target` count."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.sock = self.connect()
        try:
            connection.request(method, urlsplit(target)._replace(scheme="", netloc="").geturl(), body, headers or {})
        except BaseException:
            connection.close()
            raise
        return connection

    def is_healthy(self):
        try:
            return self.request("GET", "/healthz").status == 200
        except OSError:
            return False
