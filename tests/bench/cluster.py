"""Three hosts on this machine: what forwarding costs, how users spread, how long a fail-over takes, and etcd's load.

Arguments pick rows by function name. The exit code is 1 if a target is missed.
"""

import http.client
import itertools
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

from rich.console import Console
from rich.table import Table

from jaild.client import SyncClient
from tests.cluster.helpers import checkpointed
from tests.cluster.rig.cluster import Cluster
from tests.cluster.rig.endpoint import Endpoint
from tests.frontend.http.service import Reply, Service, bearer, tool_call
from tests.support import Host, new_user, until

LEASE = 15
ROUNDS, USERS, MEGABYTES, SECONDS = 200, 300, 100, 20
FORWARDED, SPREAD, FAIL_OVER = 1.5, 0.2, LEASE + 10
PAGE = "x" * 4096


class KeptConnection:
    """MCP calls over one HTTP connection, so that connecting does not water the ratio down."""

    def __init__(self, endpoint, token):
        self._connection, self._token = http.client.HTTPConnection("127.0.0.1", endpoint.port), token
        self._connection.sock = endpoint.connect()
        self.close = self._connection.close

    def call(self, tool, **arguments):
        headers, body = tool_call(tool, **arguments)
        self._connection.request("POST", "/mcp", body, headers | bearer(self._token))
        response = self._connection.getresponse()
        return Reply(response.status, response.headers, response.read()).result


def medians(call, ways, expected):
    """Milliseconds for each way. They take turns in every order, and each call gets the same pause before it."""
    times = {name: [] for name in ways}
    for order in itertools.islice(itertools.cycle(itertools.permutations(ways)), ROUNDS):
        for name in order:
            time.sleep(0.04)
            start = time.perf_counter()
            output = call(ways[name])
            times[name].append((time.perf_counter() - start) * 1000)
            assert output == expected, (name, output)
    return {name: statistics.median(samples[2:]) for name, samples in times.items()}


def compared(title, ms, target=None):
    ratio = ms["forwarded"] / ms["local"]
    figures = ", ".join(f"{name} {each:.2f} ms" for name, each in ms.items())
    return title, f"{ratio:.2f}× ({figures})", target and f"≤ {target}×", target and ratio <= target


def forwarding(cluster):
    token = cluster.token(user := new_user())
    cluster.http.call(token, "write_file", filepath="page", content=PAGE).has(bytes=len(PAGE))
    owner = cluster.owner(user)
    other = next(host for host in cluster if host is not owner)
    with Host() as alone, Service(alone.socket) as service, ExitStack() as stack:
        root = stack.enter_context(SyncClient(alone.socket))
        root.write_file("page", PAGE, user=user)
        ways = {
            "forwarded": (other, other.http, token),
            "local": (owner, owner.http, token),
            "no cluster": (alone, Endpoint(service.port), root.create_token(user)),
        }
        mcp = {name: stack.enter_context(closing(KeptConnection(*way))) for name, (_, *way) in ways.items()}
        times = medians(lambda way: way.call("run_shell_command", command="echo 42")["stdout"], mcp, "42\n")
        yield compared("echo, MCP over HTTP", times, FORWARDED)
        times = medians(lambda way: way.call("read_file", filepath="page")["content"], mcp, PAGE)
        yield compared("read_file of 4 KiB, MCP over HTTP", times)
        clients = {name: stack.enter_context(SyncClient(host.socket)) for name, (host, *_) in ways.items()}
        times = medians(lambda way: way.run("echo 42", user=user).stdout.text, clients, "42\n")
        yield compared("echo, jaild.client", times, FORWARDED)
        times = medians(lambda way: way.read_file("page", user=user).data, clients, PAGE.encode())
        yield compared("read_file of 4 KiB, jaild.client", times)


def etcd_requests(cluster):
    tokens = [cluster.token(new_user()) for _ in cluster]

    def call(token):
        cluster.http.call(token, "run_shell_command", command="echo 42").prints("42\n")

    def during(step):
        before, deadline, steps = cluster.etcd.requests(), time.monotonic() + SECONDS, 0
        while time.monotonic() < deadline:
            step(tokens[steps // len(cluster.hosts) % len(tokens)])  # each user in turn, through each front end
            steps += 1
        return {method: count - before.get(method, 0) for method, count in cluster.etcd.requests().items()}, steps

    for token in tokens:
        call(token)
    time.sleep(LEASE)  # until the hosts have told etcd of their new users
    (idle, _), (busy, calls) = during(lambda _: time.sleep(0.01)), during(call)
    extra = {method: count - idle.get(method, 0) for method, count in busy.items()}
    met = max(extra.values()) <= len(cluster.hosts)  # each host's timers may fire once more in one of the periods
    figures = f"{sum(busy.values())} in {SECONDS} s with {calls} calls, {sum(idle.values())} with none"
    yield "requests to etcd for each call", f"{max(0, sum(extra.values())) / calls:.3f} ({figures})", "0", met


def fail_over(cluster):
    token = cluster.token(user := new_user())

    def shell(command):
        with suppress(OSError, http.client.HTTPException):
            reply = cluster.http.post(token, "run_shell_command", command=command)
            return reply.status == 200 and not reply.result.is_error and reply.result["stdout"]

    def is_saved():
        time.sleep(1)
        status = cluster.status()
        (record,) = status["users"]
        return record["checkpoint"] and not any(host["unsaved"] for host in status["hosts"])

    digest = shell(f"head -c {MEGABYTES}000000 /dev/urandom >data && sha256sum data")
    cluster.http.call(token, "stop_session").has(stopped=True)
    until(is_saved, "the checkpoint", 120)
    owner = cluster.owner(user)
    start = time.perf_counter()
    cluster.cut(owner)
    owner.kill()
    until(lambda: shell("echo 42"), "the fail-over", 180)
    seconds = time.perf_counter() - start
    assert digest and shell("sha256sum data") == digest
    title = f"from a host's death to a result, {MEGABYTES} MB, lease of {LEASE} s"
    yield title, f"{seconds:.1f} s", f"≤ {FAIL_OVER} s", seconds <= FAIL_OVER


def checkpoints(cluster):
    host, user = cluster["a"], new_user()
    with host.sync_client() as root:
        steps = (
            (f"a first checkpoint, of {MEGABYTES} MB", f"head -c {MEGABYTES}000000 /dev/urandom >small"),
            ("the next, after a small edit", "echo 1 >>note"),
            ("the next, with 900 MB more", "head -c 900000000 /dev/urandom >large"),
            ("the next, after a small edit", "echo 2 >>note"),
        )
        for title, command in steps:
            assert root.run(command, user=user, timeout=120).status == "ok"
            start = time.perf_counter()
            checkpointed(host, user)
            yield title, f"{time.perf_counter() - start:.1f} s", None, None


def spread(cluster):
    token = cluster.token()

    def first_call(_):
        cluster.http.call(token, "run_shell_command", command="echo 42", user_id=new_user()).prints("42\n")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(first_call, range(USERS)))
    owners = [each["host"] for each in cluster.status()["users"]]
    assert len(owners) == USERS
    shares = [owners.count(host.name) for host in cluster]
    worst = max(abs(share * len(shares) / USERS - 1) for share in shares)
    figures = f"{worst:.0%} ({', '.join(map(str, shares))})"
    yield f"{USERS} new users, six at a time: furthest from even", figures, f"≤ {SPREAD:.0%}", worst <= SPREAD


ROWS = (forwarding, etcd_requests, fail_over, checkpoints, spread)


def main(names):
    table = Table("Three hosts", "Measured", "Target", "", box=None)
    missed = False
    for row in ROWS:
        if not names or row.__name__ in names:
            print(f"measuring {row.__name__}", file=sys.stderr)
            with Cluster(lease=LEASE) as cluster:
                for title, figures, target, met in row(cluster):
                    table.add_row(title, figures, *((target, "met" if met else "MISSED") if target else ()))
                    missed |= bool(target) and not met
    Console(width=160).print(table)
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
