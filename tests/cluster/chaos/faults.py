"""The rounds of a chaos run. Each breaks something, waits for what the cluster owes meanwhile, and mends it."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.cluster.chaos.history import Round
from tests.cluster.chaos.traffic import USERS

_PATIENCE = 60  # no speed target: only the line between slow and never
_SKEW = 400


class Faults:
    """The methods named in `ROUNDS` take the host that they are to strike."""

    def __init__(self, cluster, traffic, history, chance):
        self._cluster, self._traffic, self._history, self._chance = cluster, traffic, history, chance
        self._lease = history.lease
        self._outages = {
            each: itertools.cycle([(each.kill, each.start), (each.pause, each.resume)])
            for each in (cluster.etcd, cluster.store)
        }

    def play(self, name):
        self._traffic.do_chores()
        victim = self._traffic.owners()[self._chance.choice(USERS)]
        skewed = self._chance.choice([victim, self._chance.choice(self._cluster.hosts)])
        skew = self._chance.choice([0, 0, 0, 0, _SKEW, -_SKEW])
        title = f"{name}: {victim.name}" + f", with the clock of {skewed.name} at {skew:+} s" * bool(skew)
        self._round = Round(title, time.time(), skew=skew)
        self._history.rounds.append(self._round)
        skewed.clock.set(skew)
        self._linger(0, self._lease if skew else 1)
        getattr(self, name)(victim)
        skewed.clock.set(0)
        self._await("every host to serve again", lambda: [h.name for h in self._cluster if not h.http.is_healthy()])
        self._await_writes("once all was mended")
        self._round.end = time.time()
        return self._round

    def drain(self, host):
        with self._draining(host) as outcome:
            self._expect(outcome.result(), 0)
            self._await_writes("after the drain")

    def upgrade(self, host):
        with self._draining(host) as outcome:
            if not self._expect(outcome.result(), 0):
                return
            host.stop()
            self._await_writes("while a drained host was stopped")
            host.start()

    def kill(self, host):
        with self._failed(host, host.kill, host.start):
            self._await_fail_over("while a host was dead")

    def kill_and_restart_at_once(self, host):
        with self._failed(host, host.kill, host.start):
            pass

    def kill_the_agent(self, host):
        with self._failed(host, host.agent.kill, host.start):
            self._await_fail_over("while an agent was dead")

    def kill_the_supervisor(self, host):
        with self._failed(host, host.supervisor.kill, host.start):
            self._await_fail_over("while a supervisor was dead")

    def kill_the_heir_too(self, host):
        user = next(user for user, owner in self._traffic.owners().items() if owner is host)
        with self._failed(host, host.kill, host.start):
            self._await_fail_over("while a host was dead")
            heir = self._traffic.owners()[user]
            with self._failed(heir, heir.kill, heir.start):
                self._await_fail_over("while two hosts were dead")

    def kill_during_a_drain(self, host):
        other = self._chance.choice([each for each in self._cluster if each is not host])
        victim = self._chance.choice([host, host, other])
        with self._draining(host, other) as outcome:
            self._linger(0.5, 2.5)
            with self._failed(victim, victim.kill, victim.start):
                self._await_fail_over("after a kill during a drain")
            outcome.result()

    def kill_without_the_store(self, host):
        with self._failed(host, host.kill, host.start):
            with self._out(self._cluster.store):
                self._linger(self._lease + 1, self._lease + 3)
            self._await_writes("once the store was back, while a host was dead")

    def kill_without_etcd(self, host):
        with self._failed(host, host.kill, host.start):
            with self._out(self._cluster.etcd):
                self._linger(1, self._lease + 1)
            self._await_writes("once etcd was back, while a host was dead")

    def pause(self, host):
        with self._paused(host):
            self._await_fail_over("while a host was paused")

    def pause_for_about_a_lease(self, host):
        with self._paused(host):
            self._linger(self._lease / 2, self._lease + 1)

    def pause_the_agent(self, host):
        with self._failed(host, host.agent.pause, host.agent.resume):
            self._await_fail_over("while an agent was paused")

    def cut_off(self, host):
        with self._failed(host, lambda: self._cluster.cut(host), lambda: self._cluster.heal(host)):
            self._await_fail_over("while a host was cut off")

    def cut_from_etcd(self, host):
        cluster = self._cluster
        with self._failed(host, lambda: cluster.cut(host, cluster.etcd), lambda: cluster.heal(host)):
            self._await_fail_over("while a host was cut from etcd")

    def cut_from_the_other_hosts(self, host):
        self._cluster.cut(host, *self._cluster)
        self._linger(self._lease, self._lease + 2)
        self._cluster.heal(host)

    def cut_from_the_store(self, host):
        self._cluster.cut(host, self._cluster.store)
        self._linger(self._lease, self._lease + 2)
        self._await_writes("while a host was cut from the store")
        self._cluster.heal(host)

    def lose_etcd(self, _):
        with self._out(self._cluster.etcd):
            start = time.time()
            self._linger(self._lease + 2, self._lease + 4)
            self._round.without_etcd = (start, time.time())

    def lose_etcd_during_a_drain(self, host):
        with self._draining(host) as outcome:
            self._linger(0.5, 2.5)
            with self._out(self._cluster.etcd):
                self._linger(1, self._lease + 2)
            outcome.result()

    def lose_the_store(self, _):
        with self._out(self._cluster.store):
            self._linger(self._lease, self._lease + 2)
            self._await_writes("without the store")

    def lose_the_store_during_a_drain(self, host):
        with self._draining(host) as outcome:
            self._linger(0, 2)
            with self._out(self._cluster.store):
                self._linger(2, self._lease + 2)
            if outcome.result().returncode:
                self._expect(outcome.result(), 1, "checkpoint store")

    @contextmanager
    def _failed(self, host, fail, mend):
        self._round.failed.append(host.name)
        fail()
        yield
        mend()

    @contextmanager
    def _paused(self, host):
        with self._failed(host, host.pause, host.resume):
            yield
            self._round.resumed[host.name] = time.time()

    @contextmanager
    def _out(self, service):
        fail, mend = next(self._outages[service])
        self._round.name += f", by {fail.__name__}"
        fail()
        yield
        mend()

    @contextmanager
    def _draining(self, host, asker=None):
        self._round.drains += 1
        with ThreadPoolExecutor(1) as pool:
            yield pool.submit(self._drain, host, asker or host)
        self._await("a drained host to join", lambda: (done := host.cli("cluster", "join")).returncode and done.stderr)

    def _drain(self, host, asker):
        """A starved machine can cost a host its lease, and the refusal then says to retry."""
        done = asker.cli("cluster", "drain", host.name)
        if done.returncode and "lease" in done.stderr and not self._round.failed:
            self._round.name += ", asked twice"
            time.sleep(self._lease)
            return asker.cli("cluster", "drain", host.name)
        return done

    def _expect(self, done, code, words=""):
        if not (is_met := done.returncode == code and words in done.stderr):
            self._round.complaints.append(f"the drain gave {done.returncode}: {done.stderr}")
        return is_met

    def _linger(self, least, most):
        time.sleep(self._chance.uniform(least, most))

    def _await_fail_over(self, when):
        time.sleep(self._lease)  # until then, the host may still serve
        self._await_writes(when)

    def _await_writes(self, when):
        now = time.time()
        self._await(f"writes {when}", lambda: self._traffic.unwritten_since(now))

    def _await(self, what, missing):
        deadline = time.monotonic() + _PATIENCE
        while (still := missing()) and time.monotonic() < deadline:
            time.sleep(0.1)
        if still:
            self._round.complaints.append(f"waited {_PATIENCE} s for {what}: {still}")


ROUNDS = [name for name in vars(Faults) if not name.startswith("_") and name != "play"]
