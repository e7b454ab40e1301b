"""What each of the service's root processes loads. A new name here is more for an auditor to read."""

import importlib.metadata
import socket
import subprocess
from collections import defaultdict

import pytest

from tests.egress.api import write_secret
from tests.security.harness import Blocking, Edit, altered_jaild
from tests.support import Host

TRIO = {"trio", "attrs", "idna", "outcome", "sniffio", "sortedcontainers"}
SHARED = {"errors", "locations", "protocol", "linux"}
# The module whose `main` it runs: its libraries, and the parts of jaild that it may load.
PINNED = {
    "jaild.supervisor.main": ({"msgspec", "pyseccomp", *TRIO}, {"supervisor", "accounts", "policy", *SHARED}),
    "jaild.supervisor.launcher.process": ({"msgspec", "python-prctl"}, {"supervisor", "guest", *SHARED}),
    "jaild.supervisor.storage.guard": ({"msgspec"}, {"supervisor", *SHARED}),
    "jaild.supervisor.cgroups.scope_agent": ({"msgspec", "pystemd", "lxml"}, {"supervisor", *SHARED}),
    "jaild.egress.relay": ({"msgspec", "python-prctl", *TRIO}, {"egress", "policy", *SHARED}),
    "jaild.egress.issuer": ({"msgspec", "python-prctl"}, {"egress", "policy", *SHARED}),
}
RECORDER = """
import os, sys

def _record(event, arguments, entry=sys.orig_argv[3].split("from ")[1].split()[0]):
    if event == "import" and os.geteuid() == 0:
        with open({log!r}, "a") as log:
            print(entry, arguments[0], file=log)

sys.addaudithook(_record)
__version__"""


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """Every import that each process makes as root, in a service that is put to use."""
    folder = tmp_path_factory.mktemp("recorded")
    command = altered_jaild(folder, [Edit("__init__.py", "\n__version__", RECORDER.format(log=str(folder / "log")))])
    secret = f'secrets.KEY = {{ file = "{write_secret(folder / "key", "a value")}", hosts = ["b.test:443"] }}'
    with Host(f'network.allow = ["b.test:443"]\n{secret}', command=command) as host, Blocking(host) as client:
        assert "blocked" in client.run("getent hosts a.test").notes[0]
        assert client.languages() and client.audit() and client.metrics()
        assert host.cli("backup", folder / "backup").returncode == host.cli("policy", "reload").returncode == 0
    ours, theirs = socket.socketpair()
    ours.close()
    with theirs:  # no systemd is here to need the agent
        agent = [word.replace("jaild.cli", "jaild.supervisor.cgroups.scope_agent") for word in command]
        subprocess.run([*agent, str(theirs.fileno())], pass_fds=[theirs.fileno()], check=True, timeout=60)
    modules = defaultdict(set)
    for entry, module in map(str.split, (folder / "log").read_text().splitlines()):
        modules[entry].add(module)
    return modules


def test_no_other_process_of_the_service_starts_as_root(loaded):
    assert loaded.keys() - {"jaild.cli"} == PINNED.keys()  # `jaild serve` only parses its flags


@pytest.mark.parametrize("entry", PINNED)
def test_a_root_process_loads_only_what_is_pinned_for_it(loaded, entry):
    libraries, parts = PINNED[entry]
    providers = importlib.metadata.packages_distributions()
    found = {name for module in loaded[entry] for name in providers.get(module.partition(".")[0], ())}
    assert found - {"jaild", "typing_extensions"} == libraries  # libraries take that one if they find it
    assert {module.split(".")[1] for module in loaded[entry] if module.startswith("jaild.")} <= parts
