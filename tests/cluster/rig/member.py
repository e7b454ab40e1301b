"""One host of the rig: a supervisor, a cluster agent and an HTTP front end, on a machine of their own."""

import shutil
import socket
import tomllib

import tomlkit

from jaild.client import SyncClient
from tests.cluster.rig.balancer import FRONT_END_PORT
from tests.cluster.rig.clock import Clock
from tests.cluster.rig.endpoint import Endpoint
from tests.cluster.rig.process import Process
from tests.support import JAILD, Host

_AGENT_PORT, _AGENT_ACCOUNT = 7443, "jaild-cluster"


class Member(Host):
    """`supervisor`, `agent` and `front_end` can each be stopped alone. `http` leads straight to the front end.

    A jail finds the name of the host that it runs on in $RIG_HOST.
    """

    def __init__(self, sweeper, machine, name, policy, flags, fake_clock):
        policy = tomllib.loads(policy)
        policy.setdefault("env", {})["RIG_HOST"] = name
        super().__init__(tomlkit.dumps(policy), folder=sweeper.dir / f"{sweeper.dir.name}-{name}")
        self.name, self.machine, self.http = name, machine, Endpoint(FRONT_END_PORT, machine)
        self.clock = Clock(self.dir / "clock") if fake_clock else None

        def program(title, arguments, *is_ready, nice=0):
            command = [*JAILD, *arguments, "--socket", self.socket]
            command = self.clock.shown_to(command) if self.clock else command
            return Process(sweeper, machine, sweeper.dir / f"{name}-{title}.log", command, *is_ready, nice=nice)

        serve = ["serve", "--config", self.config, "--state-dir", self.state]
        mcp = ["mcp", "--transport", "http", "--bind", f"0.0.0.0:{FRONT_END_PORT}", "--allow-execution", "--e2b"]
        self.supervisor = program("supervisor", serve, self._accepting, nice=-10)
        self.agent = program("agent", ["cluster", "agent"], nice=-5)
        self.front_end = program("front-end", [*mcp, *flags], lambda: self.http.request("GET", "/healthz"))
        self.processes, self.log = (self.supervisor, self.agent, self.front_end), self.supervisor.log

    def configure(self, authority, secrets, settings, config):
        authority.issue(self.dir, self.name, self.machine.address)
        (self.dir / "secrets.toml").touch(0o600)
        (self.dir / "secrets.toml").write_text(tomlkit.dumps(secrets))
        own = {"name": self.name, "address": f"{self.machine.address}:{_AGENT_PORT}", "secrets": "secrets.toml"}
        own |= {"ca": "ca.pem", "certificate": f"{self.name}.pem", "key": f"{self.name}.key"}
        for private in (self.dir / own["key"], self.dir / own["secrets"]):
            shutil.chown(private, group=_AGENT_ACCOUNT)
            private.chmod(0o640)
        self.config.write_text(f"{self.config.read_text()}{config}\n{tomlkit.dumps({'cluster': own | settings})}")

    def start(self):
        """Starts whichever of the three is not running. The host may not have its lease yet."""
        self.supervisor.start()
        self.agent.launch()
        self.front_end.start()

    def stop(self):
        for process in reversed(self.processes):
            process.stop()

    def kill(self):
        """Like a crash of the whole machine, except that its kernel keeps its page cache and resets connections."""
        self.pause()  # so that none sees another die
        for process in self.processes:
            process.kill(family=True)

    def pause(self):
        """Its jails stop too. Its kernel still accepts connections, unless the host is also cut off."""
        for process in self.processes:
            process.pause(family=True)

    def resume(self):
        for process in self.processes:
            process.resume()

    def cli(self, *arguments, **options):
        with self.machine.inside():
            return super().cli(*arguments, **options)

    def succeed(self, *arguments, **options):
        """The output of a command that must work."""
        done = self.cli(*arguments, **options)
        assert done.returncode == 0, f"jaild {' '.join(map(str, arguments))} on {self.name}: {done.stderr}"
        return done.stdout

    def join(self, *flags):
        self.succeed("cluster", "join", *flags)

    def sync_client(self, **options):
        return SyncClient(self.socket, **options)

    def _accepting(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.socket) == 0
