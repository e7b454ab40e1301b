"""The relay's throughput, and what an allow-list adds to a call that uses no network.

The exit code is 1 if a target is missed.
"""

import random
import statistics
import subprocess
import sys
import time

from rich.console import Console
from rich.table import Table

from tests.egress.servers import tcp_server
from tests.support import Host

GIB = 1 << 30
TRANSFER = """
import socket, time
buffer, total, start = bytearray(1 << 20), 0, time.perf_counter()
s = socket.create_connection(({host!r}, {port}))
s.send({direction!r})
if {direction!r} == b"d":
    while size := s.recv_into(buffer):
        total += size
else:
    for _ in range(1024):
        s.sendall(buffer)
    s.shutdown(socket.SHUT_WR)
    total = int(s.recv(20))
print(total, time.perf_counter() - start)
"""


def serve(connection, _):
    buffer, total = bytearray(1 << 20), 0
    if connection.recv(1) == b"d":
        for _ in range(GIB // len(buffer)):
            connection.sendall(buffer)
        return
    while size := connection.recv_into(buffer):
        total += size
    connection.send(b"%d" % total)


def medians(contestants, rounds):
    """Each one's median, without the first round. The order changes, so that none always follows the heaviest."""
    samples, chance = {contestant: [] for contestant in contestants}, random.Random(0)
    for _ in range(rounds + 1):
        for contestant in chance.sample(contestants, len(contestants)):
            samples[contestant].append(contestant())
    return [statistics.median(each[1:]) for each in samples.values()]


def throughput(mcp, port, direction):
    def speed(output):
        total, seconds = output.split()
        assert int(total) == GIB
        return 1 / float(seconds)

    def program(host):
        return TRANSFER.format(host=host, port=port, direction=direction[:1].encode())

    relayed, plain = medians(
        [
            lambda: speed(mcp.python(program("api.test"), user_id="allowed")["stdout"]),
            lambda: speed(subprocess.check_output(["/usr/bin/python3", "-c", program("127.0.0.1")])),
        ],
        7,
    )
    cells = f"{relayed:.2f} GiB/s", f"{plain:.2f} GiB/s on plain loopback", f"{relayed / plain:.2f}", "≥ 0.33"
    return f"1 GiB {direction}", *cells, relayed >= plain / 3


def overhead(mcp, title, language, code, pause):
    def call(user):
        time.sleep(pause)
        start = time.perf_counter()
        mcp.code(language, code, user_id=user).prints("42\n")
        return (time.perf_counter() - start) * 1000

    allowed, closed = medians([lambda: call("allowed"), lambda: call("closed")], 150 if pause else 600)
    cells = f"{allowed:.2f} ms", f"{closed:.2f} ms with no allowed host", f"{allowed / closed:.2f}", "≤ 1.10"
    return title, *cells, allowed <= closed * 1.1


def main():
    with tcp_server(serve) as server:
        policy = f'network.allow = ["api.test:{server.port}"]\nnetwork.hosts = {{ "api.test" = "127.0.0.1" }}'
        with Host(policy, '[tenants.jaild-mcp.users]\nclosed = "default"') as host:
            mcp = host.mcp()
            rows = [
                throughput(mcp, server.port, "download"),
                throughput(mcp, server.port, "upload"),
                overhead(mcp, "bash, no network used", "bash", "echo 42", 0.04),
                overhead(mcp, "bash, back to back", "bash", "echo 42", 0),
                overhead(mcp, "python, no network used", "python", "print(42)", 0.08),
            ]
    table = Table("Case", "With an allow-list", "Against", "Ratio", "Target", "")
    for *cells, met in rows:
        table.add_row(*cells, "ok" if met else "MISSED")
    Console(width=120).print(table)
    sys.exit(not all(row[-1] for row in rows))


if __name__ == "__main__":
    main()
