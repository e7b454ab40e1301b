from jaild.supervisor.cgroups.cgroupfs_tree import own_cgroups

V2 = "30 24 0:26 {root} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"


def test_v2_is_found_below_its_mount():
    assert own_cgroups("0::/a.slice/b.service\n", V2.format(root="/")) == {"": "/sys/fs/cgroup/a.slice/b.service"}


def test_a_container_that_mounts_only_its_own_subtree_finds_it_at_the_top():
    assert own_cgroups("0::/docker/abc\n", V2.format(root="/docker/abc")) == {"": "/sys/fs/cgroup"}


def test_a_mount_that_does_not_hold_our_cgroup_is_never_used():
    assert own_cgroups("0::/mine\n", V2.format(root="/theirs")) == {}
    assert own_cgroups("0::/../outside\n", V2.format(root="/")) == {}


def test_v1_controllers_that_share_a_hierarchy_share_a_directory():
    mountinfo = "31 24 0:27 / /my\\040cgroups/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    assert own_cgroups("4:cpu,cpuacct:/job\n", mountinfo) == dict.fromkeys(("cpu", "cpuacct"), "/my cgroups/cpu/job")
