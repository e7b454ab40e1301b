"""A real `jaild mcp --transport http` on a free loopback port, and plain ways to talk to it."""

import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import trio

from tests.support import JAILD, Result, until

LEGACY, MODERN = "2025-11-25", "2026-07-28"
PUBLIC_URL, SHARED_TOKEN = "https://tools.example/sandbox", "a-shared-secret"
JSON_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


def ask(host, method, *arguments, tenant=None, **options):
    """Calls a method of root's client. It is quicker than the command line."""

    async def main():
        async with host.client(tenant=tenant) as client:
            return await getattr(client, method)(*arguments, **options)

    return trio.run(main)


def new_token(host, user, **options):
    return ask(host, "create_token", user, **options)


def bearer(token):
    return {} if token is None else {"Authorization": f"Bearer {token}"}


def tool_call(tool, era=LEGACY, request_id=1, **arguments):
    """The headers and body of one call."""
    headers = JSON_HEADERS | {"MCP-Protocol-Version": era}
    params = {"name": tool, "arguments": arguments}
    if era == MODERN:
        headers |= {"Mcp-Method": "tools/call", "Mcp-Name": tool}
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": era,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
    return headers, json.dumps({"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params}).encode()


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def read(cls, connection):
        try:
            with connection.getresponse() as response:
                return cls(response.status, response.headers, response.read())
        finally:
            connection.close()

    @property
    def message(self):
        events = re.findall(rb"^data: (.*)$", self.body, re.MULTILINE)
        return json.loads(events[-1] if events else self.body)

    @property
    def result(self):
        assert self.status == 200, self.body
        return Result(self.message["result"])

    def refused(self, status, words=""):
        assert (self.status, words in self.body.decode()) == (status, True), self.body[:500]
        return self


class Service:
    """Leaving the block checks that it stops cleanly, and that nothing made it log a traceback."""

    def __init__(self, socket_path, *flags, env=None, tls=None, command=JAILD):
        self.tls = tls
        self._command = [*command, "mcp", "--socket", socket_path, "--allow-execution", *map(str, flags)]
        self._env = os.environ | {"MCP_TRANSPORT": "http", "MCP_BIND": "127.0.0.1:0"} | (env or {})

    def __enter__(self):
        self._log = tempfile.NamedTemporaryFile("ab", prefix="jaild-test-http-")
        self.process = subprocess.Popen(self._command, env=self._env, stdin=subprocess.DEVNULL, stderr=self._log)
        try:
            self.url = until(self._announced, "the HTTP front end", 90)[1]
        except BaseException:
            self.__exit__(BaseException)
            raise
        self.port = urlsplit(self.url).port
        return self

    def _announced(self):
        assert self.process.poll() is None, self.log
        return re.search(r"serving MCP at (\S+)\n", self.log)

    def __exit__(self, kind, *_):
        with self._log:
            self.process.terminate()
            try:
                self.process.wait(30)
            finally:
                self.process.kill()
            assert kind or (self.process.returncode == 0 and "Traceback" not in self.log), self.log[-4000:]

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def status(self, field):
        return re.search(rf"^{field}:\s*(\S+)", Path(f"/proc/{self.process.pid}/status").read_text(), re.MULTILINE)[1]

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def begin(self, method, target, headers=None, body=None):
        """Only the path of `target` counts: the request always goes to this service."""
        if self.tls:
            connection = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=60, context=self.tls)
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, urlsplit(target).path, body, headers or {})
        except BaseException:
            connection.close()
            raise
        return connection

    def request(self, method, target, headers=None, body=None):
        return Reply.read(self.begin(method, target, headers, body))

    def begin_call(self, token, tool, headers=None, **arguments):
        usual, body = tool_call(tool, **arguments)
        return self.begin("POST", "/mcp", usual | bearer(token) | (headers or {}), body)

    def post(self, token, tool, headers=None, **arguments):
        return Reply.read(self.begin_call(token, tool, headers, **arguments))

    def call(self, token, tool, headers=None, **arguments):
        return self.post(token, tool, headers, **arguments).result

    def rpc(self, token, message, headers=None):
        body = json.dumps({"jsonrpc": "2.0", **message})
        return self.request("POST", "/mcp", JSON_HEADERS | bearer(token) | (headers or {}), body)

    def tools(self, token, headers=None):
        listed = self.rpc(token, {"id": 1, "method": "tools/list"}, headers).message["result"]["tools"]
        return {tool["name"]: tool for tool in listed}
