"""The supervisor's part in a cluster. The tests play the agent, so nothing that [cluster] names need exist."""

import pwd
import time

import msgspec
import pytest

from jaild import accounts
from jaild.protocol import cluster as many
from jaild.protocol import envelope, files
from jaild.protocol import operations as op
from jaild.protocol import sandboxes as box
from jaild.protocol.framing import BlockingChannel
from jaild.protocol.results import PackedImage, SavedWorkspace
from tests.supervisor.helpers import SMALL, ask, ask_on, connect, refused
from tests.support import Host, until

CLUSTER = """[cluster]
address = "127.0.0.1:1"
etcd = ["https://127.0.0.1:1"]
store = "s3:https://127.0.0.1:1/unused"
ca = "unused"
certificate = "unused"
key = "unused"
secrets = "unused"
"""
NEWS = msgspec.msgpack.Decoder(many.Handed | many.Ended | envelope.Refusal)
CLOCK_WRITER = b"""exec python3 -c "
import os, time
file = os.open('clock', os.O_WRONLY | os.O_CREAT)
write = lambda: os.pwrite(file, b'%20d' % time.time_ns(), 0)
write()
print(flush=True)
while True: write()"
"""


def as_the_agent(host):
    return connect(host, pwd.getpwnam(accounts.CLUSTER).pw_uid)


def introduced(host):
    BlockingChannel(sock := as_the_agent(host)).send(envelope.Peer(0, "root"))
    return sock


def begin(sock, operation):
    channel = BlockingChannel(sock)
    channel.send(envelope.Request(envelope.VERSION, msgspec.Raw(msgspec.msgpack.encode(operation))))
    return channel


def lease(seconds):
    return many.ExtendLease(time.clock_gettime(time.CLOCK_BOOTTIME) + seconds)


@pytest.fixture(scope="module")
def member():
    with Host(SMALL, CLUSTER) as running:
        ask(running, many.SetMembership("0" * 16))
        yield running


@pytest.fixture
def agent(member):
    with introduced(member) as sock:
        ask_on(sock, lease(100))
        yield lambda operation, **options: ask_on(sock, operation, **options)[0]


def test_without_a_cluster_the_agents_account_is_refused_unheard(service):
    with as_the_agent(service) as sock:
        sock.settimeout(5)
        assert b"no [cluster]" in sock.recv(4096) and not sock.recv(1)


def test_a_reload_that_drops_the_cluster_takes_the_agents_authority_and_its_clients(member, agent):
    settings = member.config.read_text()
    with introduced(member) as sock:
        (attachment := begin(sock, many.Attach())).receive(NEWS)
        member.config.write_text(settings.replace(CLUSTER, ""))
        try:
            agent(op.Reload())
            with refused("invalid_config", "no [cluster]"):
                agent(op.ListTokens())
            assert attachment.receive(NEWS).code == "invalid_config"
        finally:
            sock.close()
            member.config.write_text(settings)
            until(lambda: not ask(member, many.GetStanding())[0]["attached"])
            ask(member, op.Reload())


def test_a_host_without_its_agent_or_a_lease_calls_no_sandbox_gone_and_no_token_wrong(member, agent):
    agent(lease(0))
    for operation, options in (box.FindSandbox(name="elsewhere", key="k"), {}), (op.Identify(), {"token": "newer"}):
        with refused("unavailable", "agent is not running"):
            ask(member, operation, **options)
        with refused("unavailable", "no lease"):
            agent(operation, **options)


def test_only_root_in_a_hosts_own_tenant_runs_code_without_a_lease(member, agent):
    agent(lease(0))
    assert agent(op.Run(code=b"true", scratch=True), tenant="jaild:doctor")["status"] == "ok"
    for options in {}, {"uid": 64101, "tenant": "jaild:doctor"}, {"token": "t", "tenant": "jaild:doctor"}:
        with refused("unavailable"):
            ask(member, op.Run(code=b"true", scratch=True), **options)


def test_no_sandbox_times_out_while_another_host_may_have_extended_it(agent, name):
    sandbox = agent(box.CreateSandbox(user=name, seconds=600))["name"]
    ends = agent(box.ResumeSandbox(user=name, name=sandbox, seconds=3, shorten=True))["ends"]
    agent(lease(0))
    time.sleep(max(0, ends - time.time()) + 0.5)
    renewed = time.monotonic()
    agent(lease(100))
    until(lambda: not agent(box.ListSandboxes(user=name)), "its time-out")
    assert time.monotonic() - renewed >= 2  # which the agent has, to set aside the users that it has lost


def stamp_of(agent, user):
    return agent(many.ListHoldings(user=user))[0]["stamp"]


def test_a_stamp_changes_with_each_kind_of_write_and_rests_otherwise(agent, name):
    job, seen = agent(op.StartJob(user=name, command=b"read; echo 3 >file; echo done; read"))["id"], set()
    for steps in (
        [op.Run(user=name, code=b"echo 1 >file")],
        [op.WriteFiles(user=name, request=files.WriteFile("file", b"2"))],
        [op.WriteJob(user=name, job_id=job, data=b"\n"), op.ReadJob(user=name, job_id=job, wait=30)],
        [op.StopSession(user=name)],
        [op.Run(user=name, code=b"echo 4 >file"), op.StopSession(user=name)],
    ):
        seen.add(stamp_of(agent, name))
        for step in steps:
            agent(step)
        assert stamp_of(agent, name) not in seen, steps
    assert stamp_of(agent, name) == stamp_of(agent, name)


def test_a_stamp_does_not_rest_before_a_cancelled_calls_last_write(member, agent, name):
    with introduced(member) as sock:
        begin(sock, op.Run(user=name, code=CLOCK_WRITER, stream=True)).receive(msgspec.msgpack.Decoder(envelope.Chunk))
    stamp, at_rest = stamp_of(agent, name), time.time_ns()
    while True:
        asked = time.time_ns()
        if (newer := stamp_of(agent, name)) != stamp:
            stamp, at_rest = newer, time.time_ns()
        elif asked > at_rest + 0.3e9:
            break
    clock = msgspec.msgpack.decode(agent(op.ReadFiles(user=name, request=files.ReadFile("clock"))))["data"]
    assert int(clock) < at_rest


def adoption_of_a_copy(agent, member, user):
    """The operation for a user who has been deleted, and the image that goes with it."""
    agent(op.Run(user=user, code=b"echo kept >file"))
    saved = msgspec.convert(agent(many.ListHoldings(user=user))[0]["saved"], SavedWorkspace)
    with introduced(member) as sock:
        packed, image = ask_on(sock, op.BackUpImage(user=user, uid=saved.uid))
    saved.image = msgspec.convert(packed, PackedImage)
    agent(many.RetireUser(user=user, into=None))
    return many.AdoptUser(user=user, workspaces=[saved]), image


def test_an_adoption_answers_with_the_damage_that_it_found_and_takes_nothing(member, agent, name):
    adoption, image = adoption_of_a_copy(agent, member, name)
    assert "checksum" in agent(adoption, upload=image[:-1] + bytes([image[-1] ^ 1]))
    assert not agent(many.ListHoldings(user=name))
    assert agent(adoption, upload=image) is None
    assert agent(many.ListHoldings(user=name))


@pytest.mark.long
def test_an_adoption_whose_images_stall_is_refused_and_not_called_damaged(member, agent, name):
    adoption, _ = adoption_of_a_copy(agent, member, name)
    agent(lease(200))
    with refused("invalid_argument", "No data moved"):
        agent(adoption)
