"""SeaweedFS as the S3 store. Only its S3 port is reachable from other machines."""

import fcntl
import http.client
import json
import os
import secrets
import shutil
import socket
import tempfile
from pathlib import Path

from jaild.admin.toolchains import conda
from tests.cluster.rig.process import Process, with_own_folder
from tests.frontend.http.service import Reply

_VERSION = "4.09"  # 4.18 refuses writes until it is 15 s old
_S3_PORT, _FILER_PORT = 8333, 8888
_BUCKET = "/buckets/jaild"
_BACKEND = """
    server -dir=/tmp -ip=127.0.0.1 -master.peers=none -master.telemetry=false -master.volumeSizeLimitMB=256
    -volume.max=200 -volume.preStopSeconds=0 -filer
"""
_GATEWAY = "s3 -filer=127.0.0.1:8888 -config=/tmp/identities.json -iam=false -port.iceberg=0"


def installed():
    """The program's path."""
    prefix = Path(f"/opt/jaild/seaweedfs-{_VERSION}")
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "ready").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            with tempfile.TemporaryDirectory() as scratch:
                conda.install([f"seaweedfs={_VERSION}"], False, str(prefix), scratch)
            (prefix / "ready").touch()
    return prefix / "bin" / "weed"


class Store(Process):
    """The process is the S3 gateway, which restarts at once. The `backend` behind it runs throughout.

    Objects are reached through the backend, which needs no signature. A key is a path below `url`.
    """

    def __init__(self, sweeper, machine):
        self.url, folder = f"s3:http://{machine.address}:{_S3_PORT}/jaild/checkpoints", sweeper.dir / "s3"
        self.access_key_id, self.secret_access_key = secrets.token_hex(8), secrets.token_hex(16)
        folder.mkdir(0o700)
        keys = {"accessKey": self.access_key_id, "secretKey": self.secret_access_key}
        identity = {"name": "jaild", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
        weed, options = with_own_folder("/tmp", folder, [installed()]), {"cwd": folder, "env": {"PATH": os.defpath}}
        backend, gateway = [*weed, *_BACKEND.split()], [*weed, *_GATEWAY.split(), f"-ip.bind={machine.address}"]
        self.backend = Process(sweeper, machine, sweeper.dir / "seaweedfs.log", backend, self._takes_writes, **options)
        super().__init__(sweeper, machine, sweeper.dir / "s3.log", gateway, self._listens, **options)

    def start(self):
        self.backend.start()
        super().start()

    def stop(self):
        """On SIGTERM it would wait for its clients."""
        self.kill()

    def objects(self, below=""):
        """Each key, with the object's size."""
        path = f"{_BUCKET}/checkpoints/{below}?limit=100000"
        reply = self._request("GET", path, headers={"Accept": "application/json"})
        found = {}
        for entry in (json.loads(reply.body)["Entries"] or []) if reply.status != 404 else []:
            key = entry["FullPath"].removeprefix(f"{_BUCKET}/checkpoints/")
            is_folder = entry["Mode"] >> 31
            found |= self.objects(f"{key}/") if is_folder else {key: entry["FileSize"]}
        return found

    def read(self, key):
        return self._succeed("GET", key)

    def write(self, key, data):
        self._succeed("PUT", key, data)

    def delete(self, key):
        self._succeed("DELETE", key)

    def damage(self, key):
        """Inverts a byte in every KiB, and keeps the size."""
        data = bytearray(self.read(key))
        data[::1024] = bytes(byte ^ 0xFF for byte in data[::1024])
        self.write(key, data)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.machine.address, _S3_PORT)) == 0

    def _takes_writes(self):
        """The first also makes the bucket and its volumes."""
        return self._request("PUT", f"{_BUCKET}/ready", b"x" * 4096).status < 300

    def _succeed(self, method, key, body=None):
        reply = self._request(method, f"{_BUCKET}/checkpoints/{key}", body)
        assert reply.status < 300, (key, reply.status, reply.body)
        return reply.body

    def _request(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", _FILER_PORT, timeout=30)
        with self.machine.inside():
            connection.request(method, path, body, headers or {})
        return Reply.read(connection)
