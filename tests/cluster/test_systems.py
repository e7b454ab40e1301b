"""What sudo installed moves with its workspace."""

import pytest

from tests.cluster.helpers import owner_of, user_on
from tests.cluster.rig.cluster import Cluster


@pytest.mark.long
def test_a_writable_system_survives_moving_away_and_back_under_a_new_uid(images):
    policy = '[system]\nimage = "debian"\nwritable = true\n'
    with Cluster(2, lease=10, policy=policy, config=images.config) as cluster, cluster["a"].sync_client() as root:
        user = user_on(cluster, cluster["a"])
        assert root.run("sudo mkdir /opt/tool && echo start > file", user=user).status == "ok"
        for count, (old, new) in enumerate(("ab", "ba"), 1):
            cluster[old].succeed("cluster", "drain")
            cluster[old].join()
            assert owner_of(cluster[new], user) == new
            result = root.run(f"sudo touch /opt/tool/{new} && echo {new} >> file && ls /opt/tool | wc -l", user=user)
            assert result.stdout.text == f"{count}\n", result
        assert root.read_file("file", user=user).data == b"start\nb\na\n"
