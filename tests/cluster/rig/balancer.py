"""Debian's HAProxy on docs/haproxy.cfg, with the rig's addresses, certificate and pace of checks."""

import csv
import os
import re
import socket

from tests.cluster.rig.endpoint import Endpoint
from tests.cluster.rig.process import Process
from tests.support import ROOT

FRONT_END_PORT = 8080


class Balancer(Process):
    """Besides port 443 of its machine, it serves plain HTTP on `listener`, a socket from outside the rig."""

    def __init__(self, sweeper, machine, authority, listener, addresses):
        self.http, self.dir = Endpoint(listener.getsockname()[1]), sweeper.dir / "haproxy"
        self.dir.mkdir(0o700)
        authority.issue(self.dir, "jaild", machine.address)
        (self.dir / "both.pem").write_text((self.dir / "jaild.pem").read_text() + (self.dir / "jaild.key").read_text())
        (self.dir / "haproxy.cfg").write_text(_configuration(self.dir, listener.fileno(), addresses))
        command = ["/usr/sbin/haproxy", "-db", "-f", self.dir / "haproxy.cfg"]
        options = {"pass_fds": [listener.fileno()], "env": {"PATH": os.defpath}}
        super().__init__(sweeper, machine, sweeper.dir / "haproxy.log", command, self._servers, **options)

    def healthy(self):
        """The names of the hosts that pass its check."""
        return {each["svname"] for each in self._servers() if each["status"] == "UP" and each["check_status"]}

    def _servers(self):
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(str(self.dir / "admin.sock"))
            control.sendall(b"show stat\n")
            with control.makefile() as lines:
                return list(csv.DictReader(lines))


def _configuration(folder, listener, addresses):
    def for_each_host(match):
        lines = (f"    server {name}{match[1]} {at}:{FRONT_END_PORT}{match[2]}\n" for name, at in addresses.items())
        return "".join(lines)

    text = (ROOT / "docs" / "haproxy.cfg").read_text()
    for pattern, replacement in (
        (r"/run/haproxy/", f"{folder}/"),
        (r"/etc/haproxy/jaild\.pem", f"{folder}/both.pem\n    bind fd@{listener}"),
        (r"inter 2s", "inter 300ms"),
        (r"    server [bc]\b.*\n", ""),
        (r"    server a(\S*) \S+(.*)\n", for_each_host),
    ):
        text, count = re.subn(pattern, replacement, text)
        assert count, f"docs/haproxy.cfg no longer has {pattern}"
    return text
