"""A whole cluster on one machine: hosts, etcd, an S3 store and HAProxy."""

import json
import secrets
import socket
import string
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from jaild.admin.accounts import ensure_accounts
from tests.cluster.rig.balancer import Balancer
from tests.cluster.rig.certificates import Authority
from tests.cluster.rig.etcd import Etcd
from tests.cluster.rig.member import Member
from tests.cluster.rig.network import Network
from tests.cluster.rig.store import Store
from tests.cluster.rig.sweeper import Sweeper
from tests.support import until


class Cluster:
    """Use it as a block. Leaving that checks that jaild logged no traceback, and that nothing is left.

    The hosts are `cluster["a"]`, `cluster["b"]` and so on. Those named in `unjoined` start but do not join, and those
    in `fake_clocks` have a `clock` to set. `settings` go under [cluster], `config` is more of jaild.toml, and `flags`
    are the front ends'. `http` and `url` lead through HAProxy, from this machine's own loopback.
    """

    def __init__(self, hosts=3, *, unjoined="", fake_clocks="", policy="", config="", flags=(), port=0, **settings):
        self.settings = {"lease": 3} | settings
        self._names, self._unjoined, self._fake_clocks = string.ascii_lowercase[:hosts], unjoined, fake_clocks
        self._policy, self._config, self._flags, self._port = policy, config, flags, port

    def __enter__(self):
        with ExitStack() as stack:
            self._build(stack)
            self._start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind, *_):
        with self._stack:
            logs = [process.log.read_text() for host in self for process in host.processes]
            for host in self:
                for front_end in host._front_ends:
                    front_end.close()
            if kind:
                print(self.logs())
        if kind is None:
            for log in logs:
                assert "Traceback" not in log, log[log.find("Traceback") :][:6000]
            until(lambda: not any(host.loop_devices() for host in self), "the loop devices to go")
            assert not any(host.cgroups() for host in self)

    def __getitem__(self, name):
        return self.hosts[self._names.index(name)]

    def __iter__(self):
        return iter(self.hosts)

    def cut(self, host, *others):
        """From those hosts, `etcd`, `store` or `balancer`; with none named, from them all."""
        self._network.cut(host.machine, [each.machine for each in others or (*self._services, *self)])

    def heal(self, host):
        self._network.heal(host.machine)

    def token(self, user=None, **options):
        """For that user, or else for any."""
        with self._serving().sync_client() as root:
            return root.create_token(user, **options)

    def status(self, host=None):
        """As that host sees it, or else one that serves."""
        return json.loads((host or self._serving()).succeed("cluster", "status", "--json", "--users"))

    def owner(self, user):
        (name,) = (each["host"] for each in self.status()["users"] if each["user"] == user)
        return self[name]

    def wait_until_serving(self, *hosts):
        """Until they, or else all hosts, have their leases, and HAProxy knows it."""
        for host in hosts or self:
            until(host.http.is_healthy, f"{host.name} to serve", 60)
            until(lambda host=host: host.name in self.balancer.healthy(), f"HAProxy to use {host.name}")

    def logs(self, lines=40):
        """The end of each of jaild's logs."""
        logs = [process.log for host in self for process in host.processes if process.log.exists()]
        return "\n".join(f"{log.stem}: {line}" for log in logs for line in log.read_text().splitlines()[-lines:])

    def _serving(self):
        joined = sorted(self, key=lambda host: host.name in self._unjoined)
        return until(lambda: next((host for host in joined if host.http.impatient(1).is_healthy()), None), "any host")

    def _build(self, stack):
        ensure_accounts()
        self._processes = []
        stack.callback(lambda: [process.kill() for process in self._processes])  # the sweeper cannot reap them
        sweeper, self.authority = Sweeper(), Authority()
        stack.callback(sweeper.close)
        self.dir, self._network = sweeper.dir, stack.enter_context(Network())
        machine = self._network.new_machine
        self.hosts = [
            Member(sweeper, machine(), name, self._policy, self._flags, name in self._fake_clocks)
            for name in self._names
        ]
        self.etcd, self.store = Etcd(sweeper, machine(), self.authority), Store(sweeper, machine())
        listener = stack.enter_context(socket.create_server(("127.0.0.1", self._port), backlog=1024))
        addresses = {host.name: host.machine.address for host in self}
        self.balancer = Balancer(sweeper, machine(), self.authority, listener, addresses)
        self.http, self.url = self.balancer.http, self.balancer.http.url
        self._services = (self.etcd, self.store, self.balancer)
        self._processes += [*self._services, self.store.backend, *(each for host in self for each in host.processes)]
        keys = {"access_key_id": self.store.access_key_id, "secret_access_key": self.store.secret_access_key}
        keys["secret"] = secrets.token_hex(32)
        settings = {"etcd": [self.etcd.url], "store": self.store.url} | self.settings
        for host in self:
            host.configure(self.authority, keys, settings, self._config)

    def _start(self):
        joining = [host for host in self if host.name not in self._unjoined]
        with ThreadPoolExecutor(len(self.hosts) + len(self._services)) as pool:
            list(pool.map(lambda each: each.start(), (*self._services, *self)))
            list(pool.map(Member.join, joining))
        for host in joining:
            self.wait_until_serving(host)
