"""A healthy cluster looks like one host, through any of its front ends and sockets."""

import json
import os
import pwd
import socket
import ssl
from contextlib import suppress
from pathlib import Path

import pytest

from jaild.cluster.state.records import ASIDE_TENANTS
from jaild.cluster.wire.messages import Drain, GetStatus, Knock, Leave
from jaild.frontend.token_spelling import for_e2b
from jaild.protocol import cluster as many
from jaild.protocol import framing
from jaild.protocol import operations as op
from jaild.protocol.envelope import Peer
from tests.cluster.helpers import checkpointed, folder_of, others, refusal, user_on
from tests.cluster.rig.certificates import client_context
from tests.cluster.rig.cluster import Cluster
from tests.frontend.e2b.sdks import PINS, Driver, PythonSdk, variables
from tests.frontend.http.service import Reply
from tests.supervisor.helpers import ask, refused
from tests.support import new_user, pids_of, unique_sleep, until

ACCOUNT = 64103  # a uid with no name
SERVER = """
import os, socket, struct
listener = socket.create_server(("127.0.0.1", 8000))
os.write(1, b"ready\\n")  # in one piece, which print does not promise
while True:
    with listener.accept()[0] as connection:
        data = connection.makefile("rb").read()
        connection.sendall(data[::-1])
        if data == b"reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
"""


@pytest.fixture(scope="module")
def cluster():
    with Cluster(lease=30, flags=["--preview-domain", "previews.localhost"]) as running:
        yield running


@pytest.fixture
def user(cluster):
    return user_on(cluster, cluster["a"])


@pytest.fixture
def remote(cluster):
    """Root, on a host that does not own `user`."""
    with cluster["b"].sync_client() as client:
        yield client


def test_every_front_end_reaches_the_same_workspace_and_context(cluster, user):
    token, before = cluster.token(user), {host: set(host.loop_devices()) for host in cluster}
    for count, host in enumerate([*cluster, cluster], 1):
        host.http.call(token, "run_shell_command", command="echo x >> log; wc -l < log").prints(f"{count}\n")
        code = "n = globals().get('n', 0) + 1; n"
        host.http.call(token, "execute_code", language="python", code=code, context="kept").prints(f"{count}\n")
    assert [bool(set(host.loop_devices()) - before[host]) for host in cluster] == [True, False, False]


def test_a_user_who_first_calls_everywhere_at_once_gets_one_owner(cluster):
    token, user = cluster.token(), new_user()
    calls = [
        host.http.begin_call(token, "run_shell_command", user_id=user, command="echo x >> log")
        for host in [*cluster] * 3
    ]
    for connection in calls:
        Reply.read(connection).result.has(status="ok")
    cluster.http.call(token, "run_shell_command", user_id=user, command="wc -l < log").prints("9\n")


def test_input_output_and_large_files_pass_through_another_host(remote, user):
    data, seen = os.urandom(12 << 20), bytearray()
    pieces = [data[at : at + (1 << 20)] for at in range(0, len(data), 1 << 20)]
    remote.run("cat", user=user, stdin=iter(pieces), on_output=lambda _, piece: seen.extend(piece))
    assert seen == data
    remote.upload("large", iter(pieces), user=user)
    assert b"".join(remote.download("large", user=user)) == data


def test_hanging_up_cancels_a_call_on_another_host(cluster, user):
    command = unique_sleep()
    connection = cluster["b"].http.begin_call(cluster.token(user), "run_shell_command", command=command)
    until(lambda: pids_of(command), "the call")
    connection.close()
    until(lambda: not pids_of(command), "its end")


@pytest.mark.parametrize("name", "ab")
def test_a_jobs_port_is_reached_from_any_host_with_its_half_close_and_its_reset(cluster, user, name):
    with cluster[name].sync_client() as root:
        root.write_file("server.py", SERVER, user=user)
        job = root.start_job("python3 server.py", user=user)
        assert root.read_job(job.id, user=user, wait=20).data == b"ready\n"
        with root.connect_port(8000, user=user) as connection:
            connection.sendall(data := os.urandom(3 << 20))
            connection.shutdown(socket.SHUT_WR)
            assert connection.makefile("rb").read() == data[::-1]
        with root.connect_port(8000, user=user) as connection, pytest.raises(ConnectionResetError):
            connection.sendall(b"reset")
            connection.shutdown(socket.SHUT_WR)
            connection.makefile("rb").read()
        assert refusal(root.connect_port(8001, user=user).__enter__).code == "not_found"
        assert root.stop_job(job.id, user=user).status == "cancelled"


def test_a_link_that_one_front_end_made_opens_at_the_others(cluster, user):
    token, a, b, c = cluster.token(user), *cluster
    upload = b.http.call(token, "file_link", filepath="report", upload=True)["url"]
    assert c.http.request("PUT", upload, body=b"figures").status == 200
    download = c.http.call(token, "file_link", filepath="report")["url"]
    assert [host.http.request("GET", download).body for host in (a, b, cluster)] == [b"figures"] * 3
    a.succeed("token", "revoke", token)
    b.http.request("GET", download).refused(403, "has ended")


def test_e2bs_sdk_works_though_each_request_meets_another_front_end(cluster, user):
    script = """
        box = await Interpreter.create()
        await box.files.write("/home/user/index.html", "hello")
        assert (await box.commands.run("cat index.html")).stdout == "hello"
        await box.run_code("x = 41")
        assert (await box.run_code("x + 1")).text == "42"
        await box.pause()
        box = await Interpreter.connect(box.sandbox_id)
        await box.commands.run("python3 -m http.server 8000", background=True)
        result = box.sandbox_id, box.download_url("/home/user/index.html")
    """
    with Driver(PINS["newest"]) as driver:
        sdk = PythonSdk(driver, "newest", True, variables(cluster.url, for_e2b(cluster.token(user))))
        name, signed = sdk(script)
        for host in cluster:
            site = {"Host": f"8000-{name}.previews.localhost"}
            until(lambda host=host, site=site: host.http.request("GET", "/", site).body == b"hello", "the preview")
            assert host.http.request("GET", signed).body == b"hello"
        sdk("assert await Sandbox.kill(name)", name=name)


def test_a_token_works_on_every_host_at_once_and_so_does_revoking_it(cluster, user):
    for host in cluster:
        with host.sync_client() as root, others(cluster, host)[0].sync_client() as other:
            token = root.create_token(user)
            for each in cluster:
                each.http.call(token, "list_files").has(files=[])
            other.revoke_token(token)
        for each in cluster:
            each.http.post(token, "list_files").refused(401)


def test_disabling_a_user_on_one_host_ends_their_work_on_another(cluster, remote, user):
    token, command = cluster.token(), unique_sleep()
    remote.start_job(command, user=user)
    until(lambda: pids_of(command), "the job")
    remote.disable_user(user)
    assert not pids_of(command)
    for host in cluster:
        host.http.call(token, "list_files", user_id=user).refused("disabled")
    assert [(row.host, row.disabled) for row in remote.workspaces() if row.user == user] == [("a", True)]
    cluster["c"].succeed("user", "enable", user)
    cluster.http.call(token, "list_files", user_id=user).has(files=[])


def test_ps_kill_and_audit_cover_the_cluster(cluster, remote):
    users = {host.name: user_on(cluster, host) for host in cluster}
    jobs = {name: remote.start_job(unique_sleep(), user=user).id for name, user in users.items()}
    listed = json.loads(cluster["c"].succeed("ps", "--json"))
    assert {row["host"]: row["id"] for row in listed if row["id"] in jobs.values()} == jobs
    for job in jobs.values():
        remote.kill(job)
    assert refusal(remote.kill, jobs["a"]).code == "not_found"
    assert [(each["host"], each["id"]) for each in remote.audit(event="kill", limit=3)] == list(jobs.items())
    times = [each["time"] for each in remote.audit(limit=None)]
    assert times == sorted(times)
    with cluster["c"].sync_client(token=cluster.token(users["a"])) as own:
        assert {each["user"] for each in own.audit()} == {users["a"]}


def test_a_sessions_id_alone_stops_it_on_any_host(remote, user):
    session = remote.session(user=user).id
    assert remote.stop_session(session_id=session).session_id == session


def test_an_account_keeps_its_own_tenant_on_every_host_and_gains_nothing(cluster, remote, user):
    remote.write_file("secret", "kept", user=user)
    for count, host in enumerate(cluster, 1):
        result = ask(host, op.Run(user=user, code=b"echo x >> log; ls; wc -l < log"), uid=ACCOUNT)[0]
        assert result["stdout"]["head"] == b"log\n%d\n" % count
    roots = (op.PurgeUser(user=user), op.DisableUser(user=user), op.CreateToken(None), op.ListTokens(), op.Reload())
    roots += (Drain(), Leave(), GetStatus(), many.SetMembership(None), many.RetireUser(user=user, into=None))
    for operation in roots:
        for caller in ({"uid": ACCOUNT}, {"token": cluster.token()}):
            with refused("not_allowed"):
                ask(cluster["b"], operation, **caller)
    with refused("not_allowed", "Only root"):
        ask(cluster["b"], op.ExportWorkspace(user=user), uid=ACCOUNT, tenant=f"{ASIDE_TENANTS}0")
    with refused("not_allowed", "another user"):
        ask(cluster["b"], op.Run(user=user, code=b"cat secret"), token=cluster.token(new_user()))
    assert remote.read_file("secret", user=user).data == b"kept"


@pytest.mark.parametrize("certificate", [None, "etcd"])
def test_an_agent_hears_only_the_certificates_of_hosts(cluster, certificate):
    context, address = client_context(cluster.dir / "etcd", certificate), cluster["a"].machine.address
    with cluster["b"].machine.inside():
        plain = socket.create_connection((address, 7443), 10)
    with plain, context.wrap_socket(plain, server_hostname=address) as secure:
        try:
            secure.sendall(framing.encode(Knock(Peer(0, "root"), None)))
            answer = secure.recv(100)
        except (ssl.SSLError, ConnectionError):
            answer = b""
    assert answer == b""


def test_neither_etcd_nor_the_store_can_read_what_they_hold(cluster, remote, user):
    token = remote.create_token(user)
    remote.write_file("notes", secret := os.urandom(32).hex(), user=user)
    checkpointed(cluster["b"], user)
    objects = {key.encode(): cluster.store.read(key) for key in cluster.store.objects(f"{folder_of(cluster, user)}/")}
    assert any(b"/data/" in key for key in objects)
    held = b"".join(key + value for key, value in (cluster.etcd.contents() | objects).items())
    assert not [word for word in (user, secret, token.split("_")[2], "jaild-mcp") if word.encode() in held]


def test_the_agent_has_no_privilege_and_root_no_network_socket(cluster):
    for host in cluster:
        status = dict(
            line.split(":\t", 1)
            for line in Path(f"/proc/{host.agent.pid}/status").read_text().splitlines()
            if ":\t" in line
        )
        assert set(status["Uid"].split()) == {str(pwd.getpwnam("jaild-cluster").pw_uid)}
        assert (int(status["CapPrm"], 16), status["NoNewPrivs"]) == (0, "1")
        process = Path(f"/proc/{host.supervisor.pid}")
        tcp = {f"socket:[{line.split()[9]}]" for line in (process / "net/tcp").read_text().splitlines()[1:]}
        assert tcp
        for fd in (process / "fd").iterdir():
            with suppress(FileNotFoundError):
                assert os.readlink(fd) not in tcp


def test_calls_go_on_while_etcd_is_paused_for_less_than_the_lease(cluster, user):
    token = cluster.token(user)
    cluster.etcd.pause()
    try:
        for host in cluster:
            host.http.call(token, "run_shell_command", command="echo fine").prints("fine\n")
    finally:
        cluster.etcd.resume()


def test_a_backup_is_not_restored_into_a_cluster(cluster, remote):
    error = refusal(remote.restore, remote.back_up_index(), iter(()), replace=True)
    assert "jaild cluster join" in error.message


@pytest.mark.long
def test_doctor_examines_its_own_host(cluster):
    for host in cluster:
        host.succeed("doctor")
        assert host.name in {
            each["host"] for each in json.loads(host.succeed("audit", "--json", "--user", "jaild-doctor"))
        }


def test_a_sandbox_whose_host_does_not_answer_is_not_said_to_be_gone(cluster, remote, user):
    sandbox = remote.create_sandbox(60, user=user)
    headers = {"E2b-Sandbox-Id": sandbox.name, "X-Access-Token": sandbox.key}
    cluster["a"].agent.pause()
    try:
        cluster["c"].http.request("GET", "/health", headers).refused(503, "may be there")
    finally:
        cluster["a"].agent.resume()
