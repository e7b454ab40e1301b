"""From one host to several and back, and what a wrong setting says."""

import time
from contextlib import contextmanager

import pytest

from jaild.protocol.cluster import GetStanding
from tests.cluster.helpers import checkpointed, described, exported, owner_of, refusal, status_of, user_on
from tests.cluster.rig.cluster import Cluster
from tests.supervisor.helpers import ask
from tests.support import pids_of, unique_sleep, until


@contextmanager
def edited(path, old, new):
    original = path.read_text()
    assert old in original
    path.write_text(original.replace(old, new))
    try:
        yield
    finally:
        path.write_text(original)


def wait_until_alone(host):
    until(lambda: not ask(host, GetStanding())[0]["attached"], "its agent to let go")


def test_hosts_join_with_their_users_and_tokens_and_the_last_to_leave_has_them_all():
    with (
        Cluster(2, unjoined="ab", lease=10) as cluster,
        cluster["a"].sync_client() as on_a,
        cluster["b"].sync_client() as on_b,
    ):
        a, b = cluster
        token, job = on_a.create_token("alice"), unique_sleep()
        a.http.call(token, "write_file", filepath="file", content="alice's")
        on_a.start_job(job, user="alice")
        on_a.write_file("file", "on a", user="both")
        on_b.write_file("file", "on b", user="both")
        on_b.write_file("file", "bob's", user="bob")
        on_b.disable_user("bob")
        assert "in no cluster" in a.cli("cluster", "status").stderr

        assert "users: 2, tokens: 1" in a.succeed("cluster", "join")
        assert pids_of(job)
        assert "'both'" in b.cli("cluster", "join").stderr
        assert on_b.read_file("file", user="both").data == b"on b"
        assert "set aside: 1" in b.succeed("cluster", "join", "--set-aside")
        cluster.wait_until_serving()
        b.http.call(token, "read_file", filepath="file").has(content="alice's")
        assert on_b.read_file("file", user="both").data == b"on a"
        assert "disabled" in refusal(on_a.read_file, "file", user="bob").message
        (aside,) = until(lambda: status_of(a).aside, "the copy to be set aside")
        assert exported(a, "both", "file", aside.kept_as) == b"on b"

        assert "set aside" in b.cli("cluster", "leave").stderr
        assert "did you mean 'a'" in b.cli("cluster", "leave", "aa").stderr
        b.succeed("cluster", "leave", "a")
        wait_until_alone(a)
        assert not on_a.identify().clustered
        a.http.post(token, "list_files").refused(401)
        assert "keeps every user" in b.succeed("cluster", "leave")
        wait_until_alone(b)
        assert not on_b.identify().clustered
        assert not any(cluster.etcd.contents().values())  # a change that was on its way may leave its empty mark
        cluster.etcd.stop()
        b.http.call(token, "read_file", filepath="file").has(content="alice's")
        assert exported(b, "bob", "file") == b"bob's"


@pytest.mark.long
def test_a_join_that_cannot_work_names_the_cause_and_changes_nothing():
    with Cluster(2, unjoined="b", lease=10) as cluster, cluster["b"].sync_client() as root:
        b, secrets = cluster["b"], cluster["b"].dir / "secrets.toml"

        def refused(words):
            done = b.cli("cluster", "join")
            assert (done.returncode, words in done.stderr) == (1, True), done.stderr
            assert root.run("echo alone", user="alice").stdout.text == "alone\n"

        for path, old, new, words in (
            (b.config, ":2379", ":2378", "cannot use its cluster's etcd"),
            (b.config, ":8333", ":8334", "cannot use the checkpoint store"),
            (b.config, 'name = "b"', 'name = "a"', "has this name"),
            (b.config, f"{b.machine.address}:7443", "10.9.9.9:7443", "cannot listen"),
            (b.config, "b.key", "b.kee", "cannot read"),
            (b.config, 'certificate = "b.pem"', 'certificate = "ca.pem"', "[cluster] cannot use"),
            (b.config, "/checkpoints", "/elsewhere", "not this cluster's"),
            (secrets, 'secret = "', 'secret = "x', "the same secret"),
            (secrets, 'secret_access_key = "', 'secret_access_key = "x', "checkpoint store"),
            (secrets, "access_key_id", "acces_key_id", "did you mean 'access_key_id'"),
        ):
            with edited(path, old, new):
                refused(words)
        secrets.chmod(0o644)
        refused("chmod 640")
        secrets.chmod(0o640)
        secrets.write_bytes(b"\xef\xbb\xbf" + secrets.read_bytes().replace(b"\n", b"\r\n"))
        b.join()


@pytest.mark.long
def test_a_user_who_has_just_joined_waits_for_their_host_until_it_is_given_up():
    with Cluster(2, unjoined="b", lease=3) as cluster, cluster["a"].sync_client() as root:
        a, b = cluster
        with b.sync_client() as alone:
            alone.write_file("file", "years of work", user="alice")
            token = alone.create_token("alice")
        b.agent.stop()
        assert "Now run `jaild cluster agent`" in b.succeed("cluster", "join")
        assert "has the only copy" in refusal(root.read_file, "file", user="alice").message
        assert "come back elsewhere" in a.succeed("cluster", "leave", "b")
        assert refusal(root.read_file, "file", user="alice").code == "rolled_back"
        root.revoke_token(token)
        b.start()
        b.join()
        b.http.post(token, "list_files").refused(401)
        (aside,) = until(lambda: status_of(a).aside, "the copy to be set aside")
        assert exported(a, "alice", "file", aside.kept_as) == b"years of work"


@pytest.mark.long
def test_a_host_leaves_by_force_when_etcd_is_gone_for_good():
    with Cluster(1, lease=3) as cluster, cluster["a"].sync_client() as root:
        token = cluster.token("alice")
        root.write_file("file", "kept", user="alice")
        cluster.etcd.kill()
        until(lambda: not cluster["a"].http.is_healthy(), "the lease to end")
        cluster["a"].succeed("cluster", "leave", "--force")
        until(cluster["a"].http.is_healthy, "the host to serve")
        cluster["a"].http.call(token, "read_file", filepath="file").has(content="kept")


@pytest.mark.long
def test_only_what_may_have_changed_is_checkpointed_and_an_empty_user_keeps_no_record():
    with Cluster(1, lease=10, checkpoint_interval=1) as cluster, cluster["a"].sync_client() as root:
        (host,) = cluster

        def settled(user):
            """The time of a checkpoint that no other follows for three intervals."""
            for _ in range(10):
                before = until(lambda: described(host, user).checkpoint, "a checkpoint")
                time.sleep(3)
                if described(host, user).checkpoint == before and not status_of(host).hosts[0].unsaved:
                    return before
            raise AssertionError("checkpoints go on though nothing runs")

        root.run("true", user="passer-by", scratch=True)
        root.run("true", user="alice")
        root.pause_sandbox(root.create_sandbox(600, user="alice").name, user="alice")
        quiet = settled("alice")
        root.list_files(user="alice")
        assert settled("alice") == quiet
        root.start_job("sleep 4; echo late > file; sleep 60", user="alice")
        written = time.time() + 4
        until(lambda: described(host, "alice").checkpoint > written, "a checkpoint of the job's write")
        assert described(host, "passer-by") is None


@pytest.mark.long
def test_a_host_that_left_by_force_brings_back_no_revoked_token():
    with Cluster(2, lease=3) as cluster, cluster["a"].sync_client() as root:
        a, b = cluster
        token = root.create_token("alice")
        b.succeed("cluster", "leave", "--force")
        root.revoke_token(token)
        until(lambda: status_of(a).hosts[1].state == "down", "its lease to end")
        a.succeed("cluster", "leave", "b")
        b.join()
        for host in cluster:
            host.http.post(token, "list_files").refused(401)


@pytest.mark.long
def test_a_copy_of_a_hosts_disk_cannot_pass_for_it():
    with Cluster(2, unjoined="b", lease=10) as cluster:
        a, b = cluster
        b.stop()
        (b.state / "cluster").write_text((a.state / "cluster").read_text())
        b.start()
        until(lambda: "if this is a copy" in b.agent.log.read_text(), "its agent to be refused")
        assert "has this one's id" in b.cli("cluster", "join").stderr
        assert (a.http.is_healthy(), b.http.is_healthy()) == (True, False)


@pytest.mark.long
def test_a_fail_over_passes_by_a_host_that_cannot_reach_the_store():
    with Cluster(3, lease=4) as cluster, cluster["c"].sync_client() as root:
        a, b, c = cluster
        users = [user_on(cluster, a) for _ in range(3)]
        for user in users:
            root.write_file("file", user, user=user)
            checkpointed(c, user)
        cluster.cut(b, cluster.store)
        a.kill()
        for user in users:
            assert root.with_notices(lambda _: None).read_file("file", user=user).data == user.encode()
            assert owner_of(c, user) == "c"
        a.start()
