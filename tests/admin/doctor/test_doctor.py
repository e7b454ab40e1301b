import json
import subprocess

import msgspec
import pytest

from jaild.admin.doctor import cures, isolation, probe
from jaild.errors import JaildError
from jaild.supervisor.base.steps import step
from tests.support import JAILD, Host

LAYERS = [
    "supervisor",
    "namespaces",
    "uid",
    "privileges",
    "seccomp",
    "filesystem",
    "network",
    "time",
    "workspace",
    "snapshots",
    "memory",
    "tasks",
    "cpu",
    "python",
]


def checks(done):
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return {check["name"]: check for check in report["checks"]}


def test_doctor_proves_each_layer_and_leaves_no_workspace():
    with Host('[limits]\nmemory = "64MiB"\ncpus = 0.5\ntasks = 32') as host:
        found = checks(host.cli("doctor", "--json"))
        assert {name: check["status"] for name, check in found.items()} == dict.fromkeys(LAYERS, "ok"), found
        assert "sparse copies" in found["snapshots"]["detail"]
        assert not list(host.state.glob("workspaces/*"))


def test_a_limit_too_large_to_reach_is_skipped_and_never_passed():
    with Host('[limits]\nmemory = "4096GiB"\ncpus = 4096\ntasks = 100000') as host:
        found = checks(host.cli("doctor", "--json"))
    assert [found[name]["status"] for name in ("memory", "tasks", "cpu")] == ["skipped"] * 3


def test_without_loop_devices_doctor_fails_with_the_cure():
    hide = ["unshare", "--mount", "sh", "-ec", 'mount --bind /dev/null /dev/loop-control; exec "$@"', "-"]
    with Host(command=[*hide, *JAILD]) as host:
        done = host.cli("doctor")
    assert done.returncode == 1
    assert "ok      seccomp" in done.stdout and "failed  workspace" in done.stdout and "modprobe loop" in done.stdout


def test_without_a_capability_doctor_names_the_layer_and_the_cure():
    with Host(command=["setpriv", "--bounding-set=-net_admin", *JAILD]) as host:
        finding = checks(host.cli("doctor", "--json"))["namespaces"]
    assert finding["status"] == "failed" and "needs full root" in finding["cure"]
    assert "jaild doctor" not in finding["detail"]


def test_without_a_supervisor_doctor_says_how_to_start_one(tmp_path):
    done = subprocess.run([*JAILD, "doctor", "--json", "--socket", tmp_path / "none"], capture_output=True)
    assert "jaild serve" in checks(done)["supervisor"]["cure"]


def test_the_probe_finds_the_layers_missing_outside_a_jail():
    with open(probe.__file__) as source:
        code = f"{source.read()}\nsurroundings({isolation.NAMESPACES}, {isolation.HOST_PATHS})"
    seen = msgspec.json.decode(subprocess.check_output(["/usr/bin/python3", "-c", code]), type=isolation.Surroundings)
    failed = {finding.name for finding in isolation.assess(seen) if finding.status == "failed" and finding.cure}
    assert failed >= {"namespaces", "uid", "privileges", "seccomp", "filesystem"}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"kernel.apparmor_restrict_unprivileged_userns": "1"}, "AppArmorProfile=jaild"),
        ({"user.max_user_namespaces": "0", "kernel.unprivileged_userns_clone": "1"}, "unprivileged_userns_clone=0"),
        ({"user.max_user_namespaces": "0"}, "other accounts get user namespaces too"),
    ],
)
def test_the_cure_for_user_namespaces_fits_the_host(settings, words):
    with pytest.raises(JaildError) as refusal, step("user namespace"):
        raise PermissionError
    finding = cures.diagnose("jail", refusal.value, settings.get)
    assert finding.name == "user namespace" and words in finding.cure
