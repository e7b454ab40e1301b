"""Machines that are network namespaces, joined by a router that is one too. None has a name or a route out."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

from jaild.linux import syscalls as linux

_SUBNET, _GATEWAY = "10.0.0.0/24", "10.0.0.254"


class Machine:
    """Its namespace lasts only while this object or a process holds it."""

    def __init__(self, address):
        self.address = address
        with _coming_back():
            linux.unshare(linux.CLONE_NEWNET)
            self._namespace = _current_namespace()
        self.path = f"/proc/{os.getpid()}/fd/{self._namespace}"
        self.ip("link set lo up")

    def close(self):
        os.close(self._namespace)

    @contextmanager
    def inside(self):
        """The sockets and processes that this thread makes in the block are the machine's, and stay so."""
        with _coming_back():
            linux.setns(self._namespace, linux.CLONE_NEWNET)
            yield

    def ip(self, *commands):
        with self.inside():
            subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        self._router, self._count, self._cuts = Machine(_GATEWAY), 0, set()
        self.callback(self._router.close)
        with self._router.inside(), open("/proc/sys/net/ipv4/ip_forward", "w") as forwarding:
            forwarding.write("1")

    def new_machine(self):
        self._count += 1
        machine, port = Machine(f"10.0.0.{self._count}"), f"port{self._count}"
        self.callback(machine.close)
        self._router.ip(
            f"link add name {port} type veth peer name eth0 netns {machine.path}",
            f"address add {_GATEWAY} peer {machine.address} dev {port}",
            f"link set {port} up",
        )
        machine.ip(
            f"address add {machine.address} peer {_GATEWAY} dev eth0",
            "link set eth0 up",
            f"route add {_SUBNET} via {_GATEWAY}",
        )
        return machine

    def cut(self, machine, others):
        """Packets between them vanish, with no reset or error to tell the sender."""
        pairs = {frozenset((machine.address, other.address)) for other in others if other is not machine}
        self._rules("add", pairs - self._cuts)
        self._cuts |= pairs

    def heal(self, machine):
        pairs = {pair for pair in self._cuts if machine.address in pair}
        self._rules("delete", pairs)
        self._cuts -= pairs

    def _rules(self, verb, pairs):
        both_ways = [way for one, other in pairs for way in ((one, other), (other, one))]
        self._router.ip(*(f"rule {verb} from {source} to {to} priority 1 blackhole" for source, to in both_ways))


def _current_namespace():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextmanager
def _coming_back():
    home = _current_namespace()
    try:
        yield
    finally:
        linux.setns(home, linux.CLONE_NEWNET)
        os.close(home)
