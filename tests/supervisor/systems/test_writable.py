"""A workspace's own layer over an image: sudo, apt-get, and what becomes of the layer."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaild.client import SyncClient
from jaild.protocol import operations as op
from jaild.protocol import sandboxes as box
from tests.images import Store, busybox_layer, entry, layer, write_image
from tests.supervisor.helpers import SMALL, refused, tar_of
from tests.supervisor.owner import Owner
from tests.support import Host, until


def policy(image, more=""):
    return f'{SMALL}[system]\nimage = "{image}"\nwritable = true\n{more}'


@pytest.fixture(scope="module")
def debian(images, apt_repository):
    with Host(policy("debian", apt_repository.policy), images.config) as running:
        yield running


@pytest.fixture
def owner(debian):
    return Owner(debian)


def has(owner, program, workspace=None, **fields):
    return owner.run(f"command -v {program}", workspace, **fields).status == "ok"


def reset(owner, workspace=None):
    with SyncClient(owner.host.socket) as client:
        client.stop_session(user=owner.user, workspace=workspace, reset_system=True)


def test_an_installed_package_lasts_in_its_workspace_and_its_copies_alone(debian, owner, apt_repository, tmp_path):
    owner.sh("echo mine >file")
    owner.snapshot("bare")
    install = f"{apt_repository.add_source} && sudo apt-get update && sudo apt-get install -y greeter"
    owner.sh(install, timeout=120)
    assert owner.sh("greeter; id -u; sudo id -u; getent passwd greeter | wc -l") == "hello\n1000\n0\n1\n"
    assert not has(Owner(debian), "greeter") and not has(owner, "greeter", scratch=True)

    owner.fork("side")
    assert owner.sh("greeter; sudo apt-get purge -qy greeter >/dev/null; sudo mkdir /opt/side", "side") == "hello\n"
    assert owner.sh("ls /opt", "side") == "side\n" and not has(owner, "greeter", "side")
    assert debian.cli("backup", tmp_path / "backup").returncode == 0
    debian.kill()
    debian.start()
    assert owner.sh("greeter; ls /opt") == "hello\n"

    owner.restore("bare")
    assert not has(owner, "greeter")
    assert debian.cli("restore", tmp_path / "backup", "--replace").returncode == 0
    assert owner.sh("greeter; cat file") == "hello\nmine\n" and owner.sh("ls /opt", "side") == "side\n"


def test_sudo_shows_uid_0_and_grants_nothing(owner):
    status = "grep -E '^(Cap|NoNewPrivs)' /proc/self/status; cat /proc/self/uid_map"
    assert owner.sh(f'sudo sh -c "{status}"') == owner.sh(status)
    assert owner.sh("sudo whoami; sudo sh -c ': >/etc/f; chown 5:5 /etc/f; stat -c %u /etc/f'") == "root\n1000\n"
    owner.sh("sudo mknod /opt/disk b 254 0; ! test -e /opt/disk")
    for attempt in ("mount -t tmpfs x /opt", "unshare -U true", "chroot / true", "mkdir /new", "touch /jaild/x"):
        assert owner.run(f"sudo {attempt}").status == "error"


def test_notes_lead_a_model_to_a_working_install(debian, apt_repository):
    mcp = debian.mcp()
    mcp.sh("greeter").notes("Install it with sudo")
    mcp.sh(f"{apt_repository.add_source}; sudo apt-get install -y greeter").notes("`sudo apt-get update` first")
    mcp.sh("sudo apt-get update -qq; apt-get install -y greeter").notes("Run that with sudo")
    mcp.sh("sleep 5; sudo apt-get install -y greeter", timeout_seconds=0.2).notes("sudo dpkg --configure -a")
    mcp.sh("sudo mkdir -p /app/a /data/a && sudo mkdir /new").notes("/app, /opt or /srv")
    mcp.call("eval_code", language="bash", code="sudo id").notes("eval_code has no workspace")
    assert mcp.sh("sudo apt-get install -qy greeter 2>/dev/null | tail -1").has(status="ok")["notes"] == []


def test_a_running_job_and_the_next_call_see_each_others_changes(owner):
    job = owner.job("until [ -e /opt/go ]; do sleep 0.05; done; echo seen >/srv/done", timeout=60)
    owner.sh("touch /opt/go; until [ -s /srv/done ]; do sleep 0.05; done")
    until(lambda: owner.read_job(job).job.status == "ok", "the job")


def test_a_language_that_is_installed_is_listed_and_runs_and_none_starts_ahead(debian, owner):
    script = '#!/bin/sh\necho "Lua 5.4.1"; echo >>~/starts'
    with SyncClient(debian.socket) as client:
        with refused("language_unavailable", "Install it with sudo"):
            client.run("1", "lua", user=owner.user)
        owner.sh(f"echo '{script}' >/usr/local/bin/lua; chmod +x /usr/local/bin/lua")
        assert next(each.version for each in client.languages(user=owner.user) if each.name == "lua") == "5.4.1"
        assert client.run("1", "lua", user=owner.user).stdout.text == "Lua 5.4.1\n"
        owner.sh("rm ~/starts; cp /usr/local/bin/lua /usr/local/bin/python3")
        client.run("", "python", user=owner.user)
        until(lambda: any(each.kind == "standby" and each.user == owner.user for each in client.jails()), "a standby")
        assert owner.sh("sleep 0.3; wc -l <starts") == "1\n"


def test_the_layer_counts_against_the_quota_and_a_full_workspace_can_be_reset(debian, owner):
    owner.sh("echo mine >file")
    full = owner.run(
        "head -c 100M /dev/zero >/usr/big; for n in $(seq 900); do echo >/usr/$n && sync /usr/$n || exit; done"
    )
    assert full.status == "error" and "The workspace is full" in " ".join(full.notes)
    assert owner.info().disk_used > 50 << 20
    with SyncClient(debian.socket) as client:
        client.stop_session(user=owner.user)
    assert owner.sh("cat file; rm /usr/big; sync -f .; touch /usr/small") == "mine\n"
    owner.run("head -c 100M /dev/zero >/usr/big; for n in $(seq 300); do echo >/usr/$n; done")
    reset(owner)
    assert owner.info().disk_used < 8 << 20 and owner.sh("cat file; touch /usr/small; ls /usr/big || :") == "mine\n"


def test_a_guest_that_wrecks_its_system_harms_only_itself(debian, owner, images, tmp_path):
    (canary := tmp_path / "canary").mkdir()
    (canary / "f").write_text("the host's")
    before = sorted(os.listdir(images.root("debian") / "usr/bin"))
    swaps = "; ".join(f"rm -rf {path}; ln -s {canary} {path}" for path in ("/etc/passwd", "/var/lib", "/home/user"))
    owner.sh(f"echo mine >file; {swaps}; mkdir -p /opt/a/b; chmod 0 /opt/a/b /opt/a /opt")
    for top in ("/etc", "/usr", "/opt", "/home", "/proc", "/workspaces"):
        assert (
            owner.run(f'python3 -c \'import os; os.rename("{top}", "{top}2")\'').status
            == owner.run(f"rmdir {top}").status
            == "error"
        )
    owner.run("rm -rf /usr/* /etc/*")
    mcp = debian.mcp()
    mcp.user = owner.user
    mcp.call("stop_session")
    mcp.sh("echo").refused("reset_system=true", "language_unavailable")
    mcp.read("file").has(content="mine\n")
    owner.fork("side")
    exported = debian.cli("workspace", "export", owner.user, tmp_path / "a.tar")
    assert exported.returncode == 0 and "leaves out what was installed" in exported.stderr
    assert Owner(debian).sh("python3 -c 'print(1)'") == "1\n"

    mcp.call("stop_session", reset_system=True)
    mcp.sh("cat file; ls /opt; python3 -c 'print(1)'").prints("mine\n1\n")
    assert debian.cli("workspace", "reset-system", "--user", owner.user, "--workspace", "side").returncode == 0
    assert owner.sh("cat file; touch /opt/new", "side") == "mine\n"
    assert os.listdir(canary) == ["f"] and sorted(os.listdir(images.root("debian") / "usr/bin")) == before


def test_a_reset_that_meets_other_calls_still_resets(owner):
    with ThreadPoolExecutor(1) as pool:
        for _ in range(8):
            owner.sh("touch /opt/f")
            owner.ask(op.StopSession)
            other = pool.submit(owner.run, "true")
            reset(owner)
            other.result()
            assert owner.sh("ls /opt") == ""


def test_an_import_drops_a_layer_only_when_told_to(debian, owner):
    owner.sh("touch /opt/mine")
    with SyncClient(debian.socket) as client, refused("conflict", "not empty"):
        client.import_workspace([tar_of(("a", b""))], user=owner.user)
    assert owner.sh("ls /opt") == "mine\n"


def test_a_layer_is_never_put_on_another_image(tmp_path):
    (tmp_path / "store").mkdir()
    store, digests = Store(tmp_path / "store"), {}

    def pull(version, name):
        if version not in digests:
            digests[version] = write_image(tmp_path / version, busybox_layer(), layer(entry("v", version.encode())))
        store.pull(f"oci:{tmp_path / version}:latest", name)

    def use(text):
        host.policy.write_text(text)
        host.stop()
        host.start()

    pull("one", "base")
    with Host(policy("base"), store.config) as host, SyncClient(host.socket) as client:
        changed, untouched = Owner(host), Owner(host)
        assert changed.sh("echo kept >/etc/mine; echo file >file; cat /v") == untouched.sh("cat /v") == "one"
        pull("two", "base")
        client.reload()
        assert "has a newer version" in (result := changed.run("cat /v")).notes[0] and result.stdout.text == "one"
        assert "in use" in store.cli("remove", digests["one"]).stderr and "in use" in store.cli("remove", "base").stderr
        use(policy("base"))
        assert (changed.sh("cat /v /etc/mine"), untouched.sh("cat /v")) == ("onekept\n", "two")

        client.stop_session(user=changed.user)
        assert store.cli("remove", digests["one"]).returncode == 0
        with refused("conflict", digests["one"]):
            changed.run("true")
        pull("one", "old")
        assert changed.sh("cat /etc/mine") == "kept\n"

        pull("three", "other")
        host.policy.write_text(policy("other"))
        client.reload()
        with refused("conflict", "made from the image 'base', and its image is now 'other'"):
            changed.run("true")
        assert client.read_file("file", user=changed.user).data == b"file\n" and untouched.sh("cat /v") == "three"
        use(f'{SMALL}[system]\nimage = "base"')
        assert changed.sh("cat /v; cat /etc/mine || :") == "two"
        use(policy("other"))
        reset(changed)
        assert changed.sh("cat /v file; cat /etc/mine || :") == "threefile\n"


def test_doctor_proves_the_image_and_the_writable_system(images):
    small = 'memory = "128MiB"\ntasks = 32\n[system]\nimage = "busybox"\nwritable = true'
    with Host(SMALL + small, images.config) as host:
        done = host.cli("doctor")
    lines = [line.split() for line in done.stdout.splitlines()]
    assert done.returncode == 0 and {"image", "writable"} <= {word for line in lines for word in line[:2]}, done.stdout


@pytest.mark.parametrize(
    "name", ["home", "workspace", "image", "layer.json", "system", "system/work", "system/ballast", "system/upper/opt"]
)
def test_an_image_from_elsewhere_with_a_link_where_root_looks_is_refused_by_name(debian, owner, name, tmp_path):
    before = set(debian.state.glob("workspaces/*.img"))
    sandbox = owner.ask(box.CreateSandbox, seconds=60)["name"]
    owner.ask(op.StopSession, workspace=sandbox)
    (image,) = set(debian.state.glob("workspaces/*.img")) - before
    target = tmp_path / "file" if name in ("image", "layer.json", "system/ballast") else tmp_path
    script = f"unlink {name}\ncd /{os.path.dirname(name)}\nsymlink {os.path.basename(name)} {target}\n"
    command = ["flock", "-w30", image, "/sbin/debugfs", "-w", "-f-", image]
    subprocess.run(command, input=script, text=True, capture_output=True, check=True)
    with refused("sandbox_error", f"a link or a special file at {name!r}"):
        owner.ask(box.ResumeSandbox, name=sandbox, seconds=60)
    owner.ask(op.DeleteWorkspace, name=sandbox)
    assert not os.listdir(tmp_path) and tmp_path.stat().st_uid == 0
