"""Checkpoints, drains and fail-overs, one at a time. The chaos test mixes them."""

import os
import subprocess
import time
from contextlib import contextmanager

import pytest

from jaild.cluster.base.credentials import Credentials
from jaild.frontend.timestamps import timestamp
from jaild.frontend.token_spelling import for_e2b
from jaild.policy.config import load_config
from tests.cluster.helpers import (
    checkpointed,
    described,
    exported,
    owner_of,
    refusal,
    status_of,
    stored,
    user_on,
)
from tests.cluster.rig.cluster import Cluster
from tests.frontend.e2b.sdks import PINS, Driver, PythonSdk, variables
from tests.frontend.http.service import Reply
from tests.support import pids_of, unique_sleep, until

LEASE = 5


@pytest.fixture(scope="module")
def running():
    """With this interval, only the end of a session makes a checkpoint."""
    with Cluster(
        2, lease=LEASE, checkpoint_interval=3600, checkpoints=2, config="[host]\ndrain_timeout = 5"
    ) as cluster:
        yield cluster


@pytest.fixture
def cluster(running):
    running.wait_until_serving()
    return running


@pytest.fixture
def root(cluster):
    """On the host that stays."""
    with cluster["b"].sync_client() as client:
        yield client


@pytest.fixture
def user(cluster):
    return user_on(cluster, cluster["a"])


@contextmanager
def dead(cluster, host):
    host.kill()
    try:
        yield
    finally:
        host.start()
        cluster.wait_until_serving(host)


@contextmanager
def stopped(service):
    service.stop()
    try:
        yield
    finally:
        service.start()


def aside_of(host, user):
    return [each for each in status_of(host).aside if each.user == user]


def test_a_drain_moves_all_that_a_user_has_and_lets_a_running_call_finish(cluster, root, user):
    a, b = cluster
    token, job = cluster.token(user), unique_sleep()
    root.run("echo one > file; ln -s file link; chmod 751 file", user=user)
    root.create_snapshot("early", user=user)
    root.restore_snapshot("early", into="fork", user=user)
    root.write_file("file", "forked\n", user=user, workspace="fork")
    sandbox = root.create_sandbox(600, user=user)
    root.start_job(job, user=user)
    command = "touch begun; until [ -e go ]; do sleep 0.1; done; sleep 3; echo two >> file"
    call = a.http.begin_call(token, "run_shell_command", command=command)
    until(lambda: "begun" in [each.path for each in root.list_files(user=user).entries], "the call")
    root.write_file("go", "", user=user)
    try:
        assert "drained" in b.succeed("cluster", "drain", "a")
        Reply.read(call).result.has(status="ok")
        assert (owner_of(b, user), pids_of(job), a.loop_devices()) == ("b", [], [])
        assert not list(a.state.glob("workspaces/*.img"))
        result = a.http.call(token, "run_shell_command", command="cat link; stat -c '%a %U' file")
        result.prints("one\ntwo\n751 sandbox\n").notes("moved to another host")
        a.http.call(token, "run_shell_command", command="cat file", workspace="fork").prints("forked\n").has(notes=[])
        root.restore_snapshot("early", user=user)
        assert root.read_file("file", user=user).data == b"one\n"
        with a.sync_client() as there, there.connect_sandbox(sandbox.name, sandbox.key) as (info, _):
            assert info.ends == sandbox.ends
        assert owner_of(b, user_on(cluster, b)) == "b"
        assert "No other host" in b.cli("cluster", "drain").stderr
    finally:
        a.join()
    root.purge_user(user)


def test_a_dead_hosts_user_is_told_of_the_checkpoint_and_the_later_writes_are_kept_aside(cluster, root, user):
    a, b = cluster
    token = cluster.token(user)
    root.write_file("file", "saved", user=user)
    root.create_snapshot("early", user=user)
    root.restore_snapshot("early", into="fork", user=user)
    checkpoint = timestamp(checkpointed(b, user))
    root.write_file("file", "later", user=user)
    with dead(cluster, a):
        b.http.call(token, "read_file", filepath="file").has(content="saved").notes(f"checkpoint of {checkpoint}")
        assert "host failed" not in b.http.call(token, "read_file", filepath="file").text
        error = refusal(root.write_file, "file", "unseen", user=user, workspace="fork")
        assert (error.code, checkpoint in error.message) == ("rolled_back", True)
        assert root.read_file("file", user=user, workspace="fork").data == b"saved"
        assert "entries of the host a are missing" in b.cli("audit", "-n", "1").stderr
        assert [each.state for each in status_of(b).hosts] == ["down", "serving"]
    (aside,) = until(lambda: aside_of(b, user), "the copy to be set aside")
    assert exported(b, user, "file", aside.kept_as) == b"later"
    a.http.call(token, "read_file", filepath="file").has(content="saved")

    a.succeed("user", "purge", user)
    assert not stored(cluster, user, "data") | stored(cluster, user, "snapshots")
    assert user not in {each.user for each in root.workspaces()}
    b.http.post(token, "list_files").refused(401)


@pytest.mark.long
def test_a_user_with_no_checkpoint_comes_back_empty_and_is_told_even_by_a_refusal(cluster, root, user):
    root.write_file("file", "new", user=user)
    with dead(cluster, cluster["a"]):
        result = cluster["b"].http.call(cluster.token(user), "read_file", filepath="file")
        result.refused("before their first checkpoint", "not_found")
    (aside,) = until(lambda: aside_of(cluster["b"], user), "the copy to be set aside")
    cluster["b"].succeed("user", "purge", user, "--tenant", aside.kept_as)
    until(lambda: not aside_of(cluster["b"], user), "its record to go", 5)


@pytest.mark.long
def test_a_sandbox_is_found_after_its_host_died_and_its_sdk_is_told(cluster, root, user):
    a, b = cluster
    create = 'box = await Sandbox.create(); await box.files.write("file", "saved"); result = box.sandbox_id'
    with Driver(PINS["newest"]) as driver:
        sdk = PythonSdk(driver, "newest", True, variables(cluster.url, for_e2b(cluster.token(user))))
        name, began = sdk(create), time.time()
        root.stop_session(user=user, workspace=name)
        until(lambda: (described(b, user).checkpoint or 0) > began, "a checkpoint")
        key = root.sandbox(name, user=user).key
        root.run("echo later > /workspace/file", user=user, workspace=name)
        with dead(cluster, a):
            headers = {"E2b-Sandbox-Id": name, "X-Access-Token": key}
            b.http.request("GET", "/files?path=file", headers).refused(412, "host failed")
            assert b.http.request("GET", "/files?path=file", headers).body == b"saved"
            script = """
                try:
                    await Sandbox.create()
                except Exception as error:
                    result = str(error)
            """
            assert "host failed" in sdk(script)
    (aside,) = until(lambda: aside_of(b, user), "the copy to be set aside")
    with b.sync_client(tenant=aside.kept_as) as operator:
        (kept,) = operator.sandboxes(user=user)
        assert (kept.name.partition(".")[0], kept.ends, kept.key != key) == (name, None, True)
        assert operator.run("cat /workspace/file", user=user, workspace=kept.name).stdout.text == "later\n"
    root.purge_user(user)


@pytest.mark.long
def test_a_purge_while_the_owner_is_down_reaches_its_copy_when_it_returns(cluster, root, user):
    a, b = cluster
    root.write_file("file", "private", user=user)
    checkpointed(b, user)
    with dead(cluster, a):
        assert "but for a copy on a" in b.cli("user", "purge", user).stderr
        assert not stored(cluster, user, "data")
    until(lambda: user not in {each.user for each in root.workspaces()}, "the old copy to go")
    assert (root.list_files(user=user).entries, aside_of(b, user)) == ([], [])


@pytest.mark.long
def test_a_host_that_returns_before_its_user_calls_has_lost_nothing(cluster, root, user):
    root.write_file("file", "kept", user=user)
    with dead(cluster, cluster["a"]):
        until(lambda: status_of(cluster["b"]).hosts[0].state == "down", "its lease to end")
    assert root.read_file("file", user=user).data == b"kept"


@pytest.mark.long
def test_a_paused_host_acknowledges_nothing_and_publishes_nothing_when_it_wakes(cluster, root, user):
    a, b = cluster
    token, job = cluster.token(user), unique_sleep()
    root.write_file("file", "saved", user=user)
    checkpointed(b, user)
    root.start_job(job, user=user)
    call = a.http.begin_call(token, "run_shell_command", command="echo stale > file; sleep 1.987")
    until(lambda: pids_of("sleep 1.987"), "the call")
    a.pause()
    try:
        b.http.call(token, "write_file", filepath="file", content="newer").notes("host failed")
        newest = checkpointed(b, user)
    finally:
        a.resume()
    Reply.read(call).result.refused("cut this off")
    until(lambda: aside_of(b, user) and not pids_of(job), "the copy to be set aside")
    assert described(b, user).checkpoint == newest
    cluster.wait_until_serving()
    with dead(cluster, b):
        a.http.call(token, "read_file", filepath="file").has(content="newer")


def test_a_damaged_checkpoint_is_never_mounted_and_an_older_one_serves(cluster, root, user):
    a, b = cluster
    root.write_file("file", "older", user=user)
    older, sound = timestamp(checkpointed(b, user)), stored(cluster, user, "data")
    time.sleep(1)
    root.write_file("file", "newer", user=user)
    checkpointed(b, user)
    for key in stored(cluster, user, "data") - sound:
        cluster.store.damage(key)
    with dead(cluster, a):
        result = b.http.call(cluster.token(user), "read_file", filepath="file")
        result.has(content="older").notes(f"checkpoint of {older}")
    assert "is damaged, and was not used" in b.agent.log.read_text()


@pytest.mark.long
def test_with_every_checkpoint_damaged_the_user_waits_for_their_host_and_a_drain_mends_the_store(cluster, root, user):
    a, b = cluster
    root.write_file("file", "kept", user=user)
    checkpointed(b, user)
    for key in stored(cluster, user, "data"):
        cluster.store.damage(key)
    with dead(cluster, a):
        assert "every checkpoint of the files is damaged" in refusal(root.read_file, "file", user=user).message
    try:
        a.succeed("cluster", "drain")
    finally:
        a.join()
    assert (root.read_file("file", user=user).data, owner_of(b, user)) == (b"kept", "b")


@pytest.mark.long
def test_without_the_store_calls_go_on_moves_are_refused_by_name_and_all_resumes(cluster, root, user):
    a, b = cluster
    root.write_file("file", "first", user=user)
    checkpointed(b, user)
    with stopped(cluster.store):
        job = root.start_job(unique_sleep(), user=user)
        assert "checkpoint store" in a.cli("cluster", "drain").stderr
        a.join()
        assert root.read_job(job.id, user=user).job.status == "running"
        with dead(cluster, a):
            assert "checkpoint store" in refusal(root.read_file, "file", user=user).message
        root.write_file("file", "second", user=user)
        root.stop_session(user=user)
        until(lambda: "checkpoint store" in status_of(b).hosts[0].problem, "the status to say so")
        began = time.time()
    until(lambda: described(b, user).checkpoint > began, "a checkpoint", 90)
    assert (root.read_file("file", user=user).data, owner_of(b, user)) == (b"second", "a")


def test_without_etcd_sessions_stop_refusals_name_it_and_nothing_is_lost(cluster, root, user):
    token, job = cluster.token(user), unique_sleep()
    root.write_file("file", "kept", user=user)
    root.start_job(job, user=user)
    until(lambda: pids_of(job), "the job")
    with stopped(cluster.etcd):
        until(lambda: not pids_of(job), "the job to be stopped", LEASE + 10)
        until(lambda: not cluster.balancer.healthy(), "HAProxy to notice")
        cluster.http.post(token, "list_files").refused(503, "etcd")
        assert "etcd" in refusal(root.create_token, user).message
        assert "etcd" in cluster["a"].succeed("cluster", "status")
    cluster.wait_until_serving()
    assert (root.read_file("file", user=user).data, owner_of(cluster["b"], user)) == (b"kept", "a")


@pytest.mark.long
def test_a_revocation_waits_until_a_host_that_is_cut_off_has_stopped_serving(cluster, root, user):
    a, token = cluster["a"], cluster.token(user)
    a.http.call(token, "list_files").has(files=[])
    cluster.cut(a)
    try:
        root.revoke_token(token)
        assert a.http.post(token, "list_files").status == 503
    finally:
        cluster.heal(a)
    cluster.wait_until_serving()
    a.http.post(token, "list_files").refused(401)


@pytest.mark.long
def test_an_agent_that_is_stopped_makes_a_last_checkpoint(cluster, root, user):
    root.write_file("file", "kept", user=user)
    with stopped(cluster["a"].agent):
        assert described(cluster["b"], user).checkpoint
        assert "agent is not running" in cluster["a"].cli("run", "--user", user, "-c", "true").stderr
    assert root.read_file("file", user=user).data == b"kept"


@pytest.mark.long
def test_old_checkpoints_are_pruned(cluster, root, user):
    for _ in range(6):
        root.write_file("file", os.urandom(4 << 20), user=user)
        checkpointed(cluster["b"], user)
    until(lambda: len(stored(cluster, user, "snapshots")) == 2 and not status_of(cluster["a"]).hosts[0].unsaved)
    sizes = cluster.store.objects()
    assert 8 << 20 < sum(sizes[key] for key in stored(cluster, user, "data")) < 14 << 20


@pytest.mark.long
def test_an_owner_whose_pruning_misses_a_pack_makes_a_whole_checkpoint_again(cluster, root, user):
    a, b = cluster
    root.write_file("first", first := os.urandom(6 << 20), user=user)
    checkpointed(b, user)
    sizes = cluster.store.objects()
    cluster.store.delete(lost := max(stored(cluster, user, "data"), key=sizes.get))
    for number in range(3):  # the fourth checkpoint prunes
        root.write_file("later", str(number), user=user)
        checkpointed(b, user)
    repository = lost.partition("/data/")[0]
    until(lambda: any(repository not in key for key in stored(cluster, user, "snapshots")), "a new repository", 90)
    until(lambda: not status_of(a).hosts[0].unsaved)
    with dead(cluster, a):
        b.http.call(cluster.token(user), "read_file", filepath="later").has(content="2")
        assert exported(b, user, "first") == first


@pytest.mark.long
def test_a_lock_that_a_killed_restic_left_stops_no_checkpoint(cluster, root, user):
    root.write_file("file", os.urandom(1 << 20), user=user)
    checkpointed(cluster["b"], user)
    repository = f"{cluster.store.url}/{min(stored(cluster, user, 'data')).partition('/data/')[0]}"
    env = Credentials(load_config(str(cluster["a"].config)).cluster).store_environment | {"PATH": os.defpath}
    with cluster["a"].machine.inside():
        restic = subprocess.Popen(
            ["restic", "--no-cache", "-r", repository, "check", "--read-data", "--limit-download=1"], env=env
        )
    with restic:
        try:
            until(lambda: stored(cluster, user, "locks"), "its lock")
        finally:
            restic.kill()
    root.write_file("file", "changed", user=user)
    checkpointed(cluster["b"], user)
    assert not stored(cluster, user, "locks")
