"""E2B's API in plain HTTP, for what no SDK would send."""

import http.client
import json

from tests.frontend.http.service import Reply

DOMAIN = "previews.localhost"


class Api:
    def __init__(self, service, key):
        self.service, self.key, self.url = service, key, f"http://127.0.0.1:{service.port}"

    def begin(self, method, target, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.service.port, timeout=60)
        connection.request(method, target, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        return connection

    def __call__(self, method, target, body=None, headers=None):
        """To the control plane, with the key."""
        return Reply.read(self.begin(method, target, body, {"X-API-Key": self.key} | (headers or {})))

    def create(self, **options):
        reply = self("POST", "/v2/sandboxes", options)
        assert reply.status == 201, reply.body
        return reply.message

    def names(self):
        return [each["sandboxID"] for each in self("GET", "/v2/sandboxes").message]
