"""What a secret adds to a request, and that it adds nothing for other hosts.

The exit code is 1 if a target is missed.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.table import Table

from tests.bench.network import medians
from tests.egress.api import api, policy, write_secret
from tests.egress.servers import make_certificate
from tests.support import Host

KEY = "sk-Zq7w3Lm9Xv2Rt5Bn8Kd4Hs6"
ROUNDS = 31
# Prints the median milliseconds of a request. A wrong key would get 401.
REQUESTS = """
import http.client, os, socket, ssl, statistics, time
context = ssl.create_default_context(cafile={ca!r} or os.environ["SSL_CERT_FILE"])
headers, times = {{"Authorization": "Bearer " + ({key!r} or os.environ["TOKEN"])}}, []
connection = http.client.HTTPSConnection({name!r}, {port}, context=context)
if {direct}:
    connection._create_connection = lambda *_: socket.create_connection(("127.0.0.1", {port}))
for _ in range({count}):
    start = time.perf_counter()
    connection.request("GET", {path!r}, headers=headers)
    response = connection.getresponse()
    assert response.status == 200
    while response.read(1 << 20):
        pass
    times.append(time.perf_counter() - start)
    if not {kept}:
        connection.close()
print(statistics.median(times) * 1000)
"""
CASES = {
    "Kept connection": {"path": "/check", "count": 150, "kept": True},
    "Kept connection, 16 KiB": {"path": "/page", "count": 75, "kept": True},
    "New connection": {"path": "/check", "count": 10, "kept": False},
    "16 MiB download": {"path": "/large", "count": 1, "kept": True},
}


def measure(mcp, port, certificate, case):
    """To the secret's host; to another host; to that one under a policy with no secret; and with no jail."""
    program = partial(REQUESTS.format, port=port, **case)

    def jailed(user, name, key):
        code = program(name=name, key=key, ca="", direct=False)
        return float(mcp.python(code, user_id=user).has(status="ok", notes=[])["stdout"])

    def bare():
        code = program(name="files.test", key=KEY, ca=str(certificate), direct=True)
        return float(subprocess.check_output(["/usr/bin/python3", "-c", code]))

    routes = ("keyed", "api.test", ""), ("keyed", "files.test", KEY), ("plain", "files.test", KEY)
    return medians([*(partial(jailed, *route) for route in routes), bare], ROUNDS)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        certificate = make_certificate(folder / "server.pem", "api.test", "files.test")
        line = b'{"id": 1234567, "name": "some text", "url": "/items/1234567"}, \n'
        for name, size in (("page", 16 << 10), ("large", 16 << 20)):
            (folder / name).write_bytes(line * (size // len(line)))
        with api(folder, certificate, KEY) as server:
            hosts = [f"api.test:{server.port}"], [f"files.test:{server.port}"]
            keyed = policy(certificate, write_secret(folder / "key", KEY), *hosts)
            (folder / "plain.toml").write_text(keyed.partition("[secrets")[0])
            with Host(keyed, f'[tenants.jaild-mcp.users]\nplain = "{folder}/plain.toml"') as host:
                mcp = host.mcp()
                results = {title: measure(mcp, server.port, certificate, case) for title, case in CASES.items()}
    added = Table("To a secret's host", "With the secret", "Without", "With no jail", "Added to that", "Target", "")
    others = Table("To another host", "A policy with secrets", "A policy with none", "Ratio", "Target", "")
    missed = False

    def row(table, cells, target, met):
        nonlocal missed
        missed |= bool(target) and not met
        table.add_row(*cells, target, target and ("ok" if met else "MISSED"))

    for title, (secret, other, plain, bare) in results.items():
        cells = title, *(f"{each:.2f} ms" for each in (secret, plain, bare, secret - bare))
        row(added, cells, "≤ 2 ms" if title.startswith("Kept") else "", secret - bare <= 2)
        cells = title, f"{other:.2f} ms", f"{plain:.2f} ms", f"{other / plain:.2f}"
        row(others, cells, "≤ 1.10", other <= plain * 1.1)
    Console(width=120).print(added, others)
    sys.exit(missed)


if __name__ == "__main__":
    main()
