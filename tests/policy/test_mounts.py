import json

import pytest

from jaild.errors import JaildError
from jaild.policy.config import load_config
from jaild.policy.languages import Languages


@pytest.fixture
def load(tmp_path):
    (tmp_path / "data").mkdir(mode=0o755)
    (tmp_path / "closed").mkdir(mode=0o700)
    for name in ("state/inner", "run"):
        (tmp_path / name).mkdir(mode=0o755, parents=True)
    (tmp_path / "link").symlink_to("state")

    def loading(mounts, top=""):
        lines = [f"{json.dumps(target)} = {json.dumps(source)}" for target, source in mounts.items()]
        (tmp_path / "p.toml").write_text("\n".join([top, "[mounts]", *lines]).replace("@", str(tmp_path)))
        places = {"socket": f"{tmp_path}/run/jaild.sock", "state_dir": f"{tmp_path}/state"}
        return load_config(None, str(tmp_path / "p.toml"), **places)

    return loading


def test_a_target_has_one_spelling(load, tmp_path):
    assert load({"//mnt/./data/": "@/data"}).policy.mounts == {"/mnt/data": f"{tmp_path}/data"}


@pytest.mark.parametrize(
    "target",
    [
        *("", "data", "/", "/a/../etc", "/a\nb", "/a\0b", "/" + "a" * 256),
        *("/usr/share/x", "//etc", "/tmp/data", "/var", "/opt", "/workspaces/a", "/output", "/code/", "/proc"),
    ],
)
def test_a_bad_target_is_refused_by_name(load, target):
    with pytest.raises(JaildError) as refusal:
        load({target: "@/data"})
    assert f"p.toml: mounts.{repr(target)[:20]}" in str(refusal.value)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (5, "Expected `str`"),
        ("data", "must be an absolute path"),
        ("@/missing", "missing' cannot be opened .*the installed service cannot see /tmp"),
        ("@/p.toml", "is not a folder"),
        ("@/closed", "chmod"),
        ("/", "overlaps"),
        ("/proc/sys", "overlaps /proc"),
        ("/etc", "overlaps /etc/jaild"),
        ("@/state", "the state directory"),
        ("@/state/inner", "the state directory"),
        ("@/link", "the state directory"),
        ("@/run", "the socket"),
    ],
)
def test_a_bad_source_is_refused_by_name(load, source, cause):
    with pytest.raises(JaildError, match=f"mounts.'/data': .*{cause}"):
        load({"/data": source})


def test_targets_may_overlap_neither_each_other_nor_what_a_language_needs(load, tmp_path):
    with pytest.raises(JaildError, match="'/data/more': it overlaps the mount at '/data'"):
        load({"/data": "@/data", "/data/more": "@/data"})
    with pytest.raises(JaildError, match="'/var/lib': it overlaps /var/lib/g"):
        load({"/var/lib": "@/data"}).check_names(Languages(str(tmp_path / "none")).all)


def test_the_strict_policy_refuses_mounts(load):
    with pytest.raises(JaildError, match="mounts: the strict policy"):
        load({"/data": "@/data"}, 'extends = "strict"')


def test_too_many_mounts_are_refused(load):
    with pytest.raises(JaildError, match="at most 16"):
        load({f"/data{number}": "@/data" for number in range(17)})
