"""A supervisor whose policy each test sets, and whose host resolves only the names below."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import trio

from tests.egress.servers import make_certificate
from tests.support import JAILD, Host, children_of, new_user, until

HOST_NAMES = """
127.0.0.1 localhost inside.test index.test files.test
::ffff:127.0.0.1 mapped.test
11.0.0.1 own.test
11.0.0.2 public.test www.public.test
"""


def sealed(directory, *unshare):
    """A command prefix under which no look-up leaves the machine: it sees HOST_NAMES, and no DNS."""
    (directory / "hosts").write_text(HOST_NAMES)
    (directory / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    script = 'for f in hosts nsswitch.conf; do mount --bind "$0/$f" "/etc/$f" || exit; done; exec "$@"'
    return ["unshare", "--mount", *unshare, "sh", "-c", script, str(directory)]


class Service:
    def __init__(self, host):
        self.host, self.mcp = host, host.mcp()

    def use_policy(self, text):
        async def reload():
            async with self.host.client() as client:
                await client.reload()

        self.host.policy.write_text(text)
        trio.run(reload)

    def allow(self, *entries, extra=""):
        """Allow each `name:port`, and lead the names to loopback."""
        hosts = ", ".join(f'"{name}" = "127.0.0.1"' for name in {entry.split(":")[0] for entry in entries})
        self.use_policy(f"[network]\nallow = {json.dumps(entries)}\nhosts = {{ {hosts} }}\n{extra}")

    def relays(self):
        found = []
        for pid in children_of(self.host.process.pid):
            with suppress(OSError):
                found += [pid] * (b"egress.relay" in Path(f"/proc/{pid}/cmdline").read_bytes())
        return found

    def relay(self):
        return until(self.relays, "the relay")[0]


@pytest.fixture(scope="package")
def _service(tmp_path_factory):
    with Host(command=[*sealed(tmp_path_factory.mktemp("etc")), *JAILD]) as host:
        yield Service(host)


@pytest.fixture
def service(_service):
    _service.mcp.user = new_user()
    yield _service
    _service.mcp.call("stop_session")


@pytest.fixture
def mcp(service):
    return service.mcp


@pytest.fixture(scope="package")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls") / "server.pem", "api.test", "index.test", "files.test")


@pytest.fixture
def allow_registry(tmp_path):
    """Runs the command on a host whose tools have no settings but the given variables."""

    def run(tool, *flags, **variables):
        env = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
        env |= {"npm_config_globalconfig": os.devnull} | variables
        command = [*sealed(tmp_path), *JAILD, "policy", "allow-registry", tool, *map(str, flags)]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)

    return run


@pytest.fixture
def offline(tmp_path):
    """Flags that name no running supervisor, and settings that don't exist yet."""
    return "--config", tmp_path / "etc/jaild.toml", "--socket", tmp_path / "none.sock"
