"""The cluster's rules that need no cluster."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaild.cluster.owning.placement import Load, choose
from jaild.cluster.routing.table import Router
from jaild.errors import JaildError
from jaild.policy.config import load_config
from jaild.supervisor.api.table import TABLE

SETTINGS = """
[cluster]
address = "10.0.0.1:7443"
etcd = ["https://10.0.0.9:2379"]
ca = "ca.pem"
certificate = "/etc/host.pem"
key = "host.key"
store = "s3:https://s3.example.net/bucket/jaild"
secrets = "secrets.toml"
"""


@settings(max_examples=15)
@given(st.lists(st.integers(32, 1024), min_size=1, max_size=8), st.text(max_size=8))
def test_users_are_spread_in_proportion_to_capacity(capacities, salt):
    loads = {f"host{at}": Load(0, capacity) for at, capacity in enumerate(capacities)}
    for user in range(300):
        host = choose(f"{salt!r}{user}", loads)
        loads[host] = loads[host]._replace(users=loads[host].users + 1)
    assert all(load.users < 1.05 * 300 * load.capacity / sum(capacities) + 1 for load in loads.values())


def test_an_empty_host_takes_the_new_users_and_no_host_takes_none():
    loads = {"a": Load(100, 256), "b": Load(100, 256), "new": Load(0, 256)}
    assert {choose(str(user), loads) for user in range(50)} == {"new"}
    assert choose("alice", {}) is None


def test_every_operation_of_the_supervisors_has_a_route():
    class Anything:
        def __getattr__(self, name):
            return name

    assert Router(*[Anything()] * 7).table().keys() >= {kind.__name__ for kind in TABLE}


def test_a_file_with_a_bom_and_crlf_gives_paths_beside_it(tmp_path):
    (tmp_path / "jaild.toml").write_bytes(b"\xef\xbb\xbf" + SETTINGS.replace("\n", "\r\n").encode())
    cluster = load_config(str(tmp_path / "jaild.toml")).cluster
    assert (cluster.ca, cluster.certificate, cluster.lease) == (str(tmp_path / "ca.pem"), "/etc/host.pem", 15)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("10.0.0.1:7443", "10.0.0.1", "HOST:PORT"),
        ("10.0.0.1:7443", "0.0.0.0:7443", "other hosts dial"),
        ("10.0.0.1:7443", "10.0.0.1:74430", "HOST:PORT"),
        ("https://10.0.0.9", "http://10.0.0.9", "like https://"),
        ('["https://10.0.0.9:2379"]', "[]", "cluster.etcd"),
        ("s3:https://s3", "/srv/s3", "like s3:https://"),
        ("/bucket/jaild", "", "BUCKET"),
        ("/bucket/jaild", "/bucket/../other", "BUCKET"),
        ("https://s3", "https://id:hunter2@s3", "no password"),
        ("key =", "kye =", "did you mean 'key'"),
        ('ca = "ca.pem"', "", "missing required field `ca`"),
        ("[cluster]", "[cluster]\nlease = 1", "cluster.lease"),
        ("[cluster]", '[cluster]\nname = "two words"', "letters"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(tmp_path, old, new, words):
    (tmp_path / "jaild.toml").write_text(SETTINGS.replace(old, new))
    with pytest.raises(JaildError) as caught:
        load_config(str(tmp_path / "jaild.toml"))
    assert words in caught.value.message and "hunter2" not in caught.value.message


def test_no_jail_may_be_shown_the_clusters_secrets(tmp_path):
    (tmp_path / "policy.toml").write_text(f'[mounts]\n"/data" = "{tmp_path}/keys"\n')
    (tmp_path / "keys").mkdir()
    (tmp_path / "jaild.toml").write_text('policy = "policy.toml"\n' + SETTINGS.replace("host.key", "keys/host.key"))
    with pytest.raises(JaildError, match="no jail may see"):
        load_config(str(tmp_path / "jaild.toml"))
