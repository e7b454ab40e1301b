"""Debian's etcd, as one member that demands a client certificate."""

import base64
import http.client
import json
import os

from prometheus_client.parser import text_string_to_metric_families

from tests.cluster.rig.certificates import client_context
from tests.cluster.rig.process import Process
from tests.frontend.http.service import Reply

_PORT = 2379


class Etcd(Process):
    def __init__(self, sweeper, machine, authority):
        self.url, folder = f"https://{machine.address}:{_PORT}", sweeper.dir / "etcd"
        folder.mkdir(0o700)
        authority.issue(folder, "etcd", machine.address)
        self._tls = client_context(folder, "etcd")
        # It shares its disk with every host, and nothing here cuts the power.
        command = f"""
            etcd --unsafe-no-fsync --data-dir data --logger zap
            --listen-client-urls {self.url} --advertise-client-urls {self.url}
            --client-cert-auth --trusted-ca-file ca.pem --cert-file etcd.pem --key-file etcd.key
        """
        env = {"PATH": os.defpath, "ETCD_UNSUPPORTED_ARCH": "arm64"}
        super().__init__(
            sweeper, machine, sweeper.dir / "etcd.log", command.split(), self._serves, nice=-10, cwd=folder, env=env
        )

    def contents(self):
        """Every key and its value, as bytes."""
        found = json.loads(self._range().body).get("kvs", [])
        return {base64.b64decode(each["key"]): base64.b64decode(each.get("value", "")) for each in found}

    def requests(self):
        """How many messages it has received since it started, by method."""
        families = text_string_to_metric_families(self._request("GET", "/metrics").body.decode())
        samples = next(family.samples for family in families if family.name == "grpc_server_msg_received")
        return {sample.labels["grpc_method"]: int(sample.value) for sample in samples if sample.value}

    def _serves(self):
        return self._range().status == 200

    def _range(self):
        return self._request("POST", "/v3/kv/range", json.dumps({"key": "AA==", "range_end": "AA=="}))

    def _request(self, method, path, body=None):
        connection = http.client.HTTPSConnection(self.machine.address, _PORT, timeout=10, context=self._tls)
        with self.machine.inside():
            connection.request(method, path, body)
        return Reply.read(connection)
