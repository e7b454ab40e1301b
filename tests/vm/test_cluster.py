"""A cluster of one host, set up by the very commands of docs/cluster.md. The tests are its life, in order."""

import json
import re
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pytest

from tests.cluster.rig import network
from tests.cluster.rig.store import Store
from tests.cluster.rig.sweeper import Sweeper
from tests.vm.machine import CHECKOUT, FrontEnd, Machine, printed, tool_result, until

pytestmark = pytest.mark.vm

UNIT = "jaild-cluster.service"
PAGE = Path(__file__).parents[2] / "docs/cluster.md"
FOLDER = "/root/cluster"
ADDRESS = "10.0.0.1/32 dev lo"
ETCDCTL = (
    f"etcdctl --endpoints https://10.0.0.1:2379 --cacert {FOLDER}/ca.pem --cert {FOLDER}/a.pem --key {FOLDER}/a.key"
)


@pytest.fixture(scope="module")
def store(vm: Machine) -> Iterator[Store]:
    """It runs on the host, which is quicker, and the VM finds it on loopback."""
    with ExitStack() as stack:
        machine = stack.enter_context(closing(network.Machine("127.0.0.1")))
        store = Store(stack.enter_context(closing(Sweeper())), machine)
        stack.callback(store.backend.kill)
        stack.callback(store.kill)
        store.start()
        # The shared connection is a Unix socket, and so the only way out of the store's network namespace.
        way_out = shlex.join([*vm.ssh, "-W", "127.0.0.1:22", "default"])
        ssh = ["ssh", "-F", vm.config, "-o", f"ProxyCommand={way_out}", "-NR", "8333:127.0.0.1:8333", "default"]
        with machine.inside():
            tunnel = stack.enter_context(subprocess.Popen(ssh, stdin=subprocess.DEVNULL))
        stack.callback(tunnel.terminate)
        until(lambda: vm.succeeds("curl -s http://127.0.0.1:8333/"), "the way to the store")
        yield store


def steps(store: Store) -> list[str]:
    section = PAGE.read_text().partition("## From one host to three")[2].partition("\n## ")[0]
    for theirs, ours in {
        "scripts/jaild": f"{CHECKOUT}/scripts/jaild",
        "docs/haproxy.cfg": f"{CHECKOUT}/docs/haproxy.cfg",
        "apt-get install": "apt-get install -y",
        ",b=https://10.0.0.2:2380,c=https://10.0.0.3:2380": "",
        '\nname = "a"\n': '\nname = "a"\nlease = 120\n',  # an emulated machine on a busy host stalls for seconds
        "THE STORE'S KEY": store.access_key_id,
        "AND ITS SECRET": store.secret_access_key,
        "s3:https://s3.example.com/BUCKET/jaild": store.url,
    }.items():
        assert theirs in section
        section = section.replace(theirs, ours)
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


@pytest.fixture(scope="module")
def member(vm: Machine, installed_once: None, store: Store) -> Iterator[Machine]:
    """The state directory is a new one, so that the checkpoints are only of these tests' users."""
    vm("systemctl stop jaild.socket jaild.service; mv /var/lib/jaild /var/lib/jaild.aside")
    vm(f"cp /etc/jaild/jaild.toml /root; mkdir {FOLDER}")
    try:
        vm(f"systemctl start jaild.service; ip address add {ADDRESS}")
        vm("jaild run -c 'echo kept >before-join'", "alice")
        certificate = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=jaild.example.com"
        vm(f"cd {FOLDER}; {certificate} -keyout privkey.pem -out fullchain.pem")
        for step in steps(store):
            vm(f"cd {FOLDER}; {step}")
        yield vm
    finally:
        vm(f"{CHECKOUT}/scripts/jaild uninstall; apt-get purge -y etcd-server haproxy restic")
        vm(f"rm -rf {FOLDER} /etc/etcd /etc/default/etcd /etc/haproxy /etc/jaild/cluster /etc/jaild/http.env")
        vm("rm -rf /var/lib/etcd /var/lib/jaild; mv /var/lib/jaild.aside /var/lib/jaild")
        vm("mv /root/jaild.toml /etc/jaild")
        vm(f"ip address delete {ADDRESS}; {CHECKOUT}/scripts/jaild install --for alice")


def status(vm: Machine) -> dict[str, Any]:
    return dict(json.loads(vm("jaild cluster status --users --json")))


def checkpoint(vm: Machine) -> float:
    """When alice's newest was made, or 0."""
    return max((user["checkpoint"] or 0 for user in status(vm)["users"] if user["tenant"] == "alice"), default=0)


def serving(vm: Machine) -> bool:
    return vm.succeeds("curl -fs http://10.0.0.1:8080/healthz")


def test_a_member_keeps_its_files_and_serves_them_through_the_agent(member: Machine, alice: FrontEnd) -> None:
    assert [(host["name"], host["state"]) for host in status(member)["hosts"]] == [("a", "serving")]
    assert member.show(UNIT, "ActiveState", "UnitFileState") == {"ActiveState": "active", "UnitFileState": "enabled"}
    assert printed(alice.sh("cat before-join")) == "kept\n"
    pid = member.show(UNIT, "MainPID")["MainPID"]
    assert member(f"ps -o user:32= -p {pid}") == "jaild-cluster"
    fields = dict(line.split(":\t", 1) for line in member(f"cat /proc/{pid}/status").splitlines())
    assert (int(fields["CapBnd"], 16), fields["NoNewPrivs"], fields["Seccomp"]) == (0, "1", "2")


def test_debians_haproxy_carries_a_call(member: Machine) -> None:
    token = member("jaild token create --user carol")
    params = {"name": "run_shell_command", "arguments": {"command": "pwd"}}
    headers = ["Content-Type: application/json", "Accept: application/json, text/event-stream"]
    headers += ["MCP-Protocol-Version: 2025-11-25", f"Authorization: Bearer {token}"]
    curl = ["curl", "-fsS", "--cacert", f"{FOLDER}/fullchain.pem", "--resolve", "jaild.example.com:443:127.0.0.1"]
    curl += [*(f"-H{header}" for header in headers), "https://jaild.example.com/mcp"]
    curl += ["-d", json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})]
    body = until(lambda: member.run(shlex.join(curl), check=False).stdout.strip(), "an answer through HAProxy")
    reply = body.splitlines()[-1].removeprefix("data:")
    assert printed(tool_result(json.loads(reply))) == "/workspaces/carol\n"
    assert "POST" in member("journalctl --sync; journalctl -q -u haproxy")


def test_restic_makes_a_checkpoint_under_the_units_hardening(member: Machine, alice: FrontEnd, store: Store) -> None:
    printed(alice.sh("echo saved >note"))
    before = checkpoint(member)
    alice.call("stop_session")
    until(lambda: checkpoint(member) > before, "a checkpoint")
    assert any("/snapshots/" in key for key in store.objects())


def test_stopping_the_unit_makes_a_last_checkpoint(member: Machine, alice: FrontEnd) -> None:
    until(lambda: status(member)["hosts"][0]["unsaved"] == 0, "the checkpoints that are due")
    written = float(printed(alice.sh("date +%s.%N | tee last")))
    member(f"systemctl stop {UNIT}")
    stopped = float(member("date +%s.%N"))
    try:
        assert member.show(UNIT, "Result") == {"Result": "success"}
        assert UNIT in alice.sh("true")["refusal"]
    finally:
        member(f"systemctl start {UNIT}")
        until(lambda: serving(member), "the agent")
    assert written < checkpoint(member) < stopped


def test_the_agent_outlives_a_restart_of_the_supervisor(member: Machine, alice: FrontEnd) -> None:
    before = member.show(UNIT, "MainPID")
    member("systemctl restart jaild")
    until(lambda: serving(member), "the agent")
    assert printed(alice.sh("cat before-join")) == "kept\n"
    assert member.show(UNIT, "MainPID") == before


def test_an_upgrade_returns_once_the_new_agent_serves(member: Machine, alice: FrontEnd) -> None:
    before = member.show(UNIT, "MainPID")
    member(f"{CHECKOUT}/scripts/jaild install")
    assert printed(alice.sh("cat before-join")) == "kept\n"
    assert member.show(UNIT, "MainPID") != before


def test_an_upgrade_whose_agent_does_not_start_is_undone(member: Machine, alice: FrontEnd) -> None:
    before = member("readlink /opt/jaild/current")
    member(f"cp -a {CHECKOUT} {FOLDER}/clone; sed -i 's/cluster agent$/cluster absent/' {FOLDER}/clone/systemd/{UNIT}")
    done = member.run(f"{FOLDER}/clone/scripts/jaild install", check=False)
    assert f"{UNIT} did not start" in done.stderr and "No such command" in done.stderr
    assert member("readlink /opt/jaild/current") == before
    until(lambda: serving(member), "the previous agent")
    assert printed(alice.sh("cat before-join")) == "kept\n"


def test_doctor_passes_on_a_member(member: Machine) -> None:
    member("jaild doctor", "alice")


def test_the_last_host_leaves_with_its_files_and_uninstalls_without_a_trace(member: Machine, alice: FrontEnd) -> None:
    assert member(f"{ETCDCTL} get --prefix --keys-only /jaild")
    member("jaild cluster leave")
    assert member.show(UNIT, "ActiveState", "UnitFileState") == {"ActiveState": "inactive", "UnitFileState": "disabled"}
    assert member(f"{ETCDCTL} get --prefix --keys-only /jaild") == ""
    assert printed(alice.sh("cat before-join")) == "kept\n"
    assert "Traceback" not in member(f"journalctl --sync; journalctl -q -u {UNIT}")

    member("jaild uninstall")
    assert member("find /etc/systemd /etc/sysusers.d /run/jaild -mindepth 1 -name 'jaild*'") == ""
    assert not member.succeeds("pgrep -u jaild-cluster")
