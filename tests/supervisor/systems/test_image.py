"""A container image as a jail's system, read-only."""

import json

import pytest

from jaild.client import SyncClient
from jaild.policy.load import load_policy
from tests.images import busybox_layer, entry, folder, layer, link, write_image
from tests.supervisor.helpers import SMALL, refused, tar_of
from tests.support import Host, new_user, until


@pytest.fixture(scope="module")
def debian(images, apt_repository):
    with Host(f'{SMALL}[system]\nimage = "debian"\n{apt_repository.policy}', images.config) as running:
        yield running


@pytest.fixture(scope="module")
def busybox(images, apt_repository):
    with Host(f'{SMALL}[system]\nimage = "busybox"\n{apt_repository.policy}', images.config) as running:
        yield running


@pytest.fixture(scope="module")
def front_ends(debian, busybox):
    return {"debian": debian.mcp(), "busybox": busybox.mcp()}


@pytest.fixture(params=["debian", "busybox"])
def image(request):
    return request.param


@pytest.fixture
def mcp(front_ends, image):
    front_ends[image].user = new_user()
    return front_ends[image]


def test_a_command_sees_the_image_with_its_variables_and_nothing_of_the_hosts_system(mcp, image):
    for _ in range(3):  # cold, and then started ahead
        mcp.sh('echo "$IMAGE $(id -un) $(pwd)"').prints(f"{image} sandbox /workspaces/{mcp.user}\n")
    assert "/opt/tools/bin:/usr/local/sbin:" in mcp.sh("echo $PATH")["stdout"]
    mcp.sh("ls /usr/bin/gcc /opt/jaild /etc/jaild 2>/dev/null; ls /root /home /run | wc -w").prints("3\n")
    mcp.sh("touch /usr/a || touch /etc/a || touch /var/a || touch /a || touch /var/tmp/a && ls /tmp").prints("a\n")
    mcp.call("get_session_info").has(system={"image": image, "writable": False})
    mcp.call("eval_code", language="sh", code="echo $IMAGE").prints(f"{image}\n")
    mcp.sh("sudo id").notes("`jaild policy allow-registry apt`")


def test_files_jobs_terminals_and_the_network_work(mcp, apt_repository, image):
    mcp.write("a", "one\n")
    mcp.sh("cat a >b").has(filesChanged=["b"])
    mcp.read("b").has(content="one\n")
    job = mcp.call("start_job", command="read -r word; tty; echo got $word", pty=True)["jobId"]
    mcp.call("write_job", job_id=job, input="it\n")
    until(lambda: "/dev/pts/0\ngot it" in mcp.call("read_job", job_id=job)["screen"], "the job's answer")
    url = f"http://apt.test:{apt_repository.port}/Release"
    fetch = {
        "busybox": f"wget -qO- {url}",
        "debian": f"python3 -c 'import urllib.request as u; print(u.urlopen(\"{url}\").read().decode())'",
    }[image]
    assert mcp.sh(fetch)["stdout"].startswith("Date:")
    mcp.sh(fetch.replace("apt.test", "other.test")).notes("other.test is blocked")


def test_the_list_of_languages_is_the_images_own(mcp, image):
    listed = {each["name"]: each for each in mcp.call("list_languages")["languages"]}
    expected = {"debian": {"awk", "bash", "perl", "python", "sh", "sql"}, "busybox": {"awk", "sh", "sql"}}[image]
    assert {name for name, each in listed.items() if each["available"]} == expected
    for name, code in {"awk": "BEGIN { print 42 }", "perl": 'print "42\n"', "python": "print(42)"}.items():
        result = mcp.code(name, code)
        result.prints("42\n") if name in expected else result.refused("is missing", "language_unavailable")
    assert "42" in mcp.code("sql", "select 42")["stdout"]
    mcp.code("node", "1").refused("node is missing in this jail's image", "language_unavailable")
    mcp.code("kotlin", "1").refused("not offered in an image", "language_unavailable")
    if image == "debian":
        assert listed["python"]["version"].startswith("3.") and listed["python"]["libraries"] == {}
    else:
        mcp.code("bash", "echo").refused("bash is missing", "language_unavailable")
        mcp.sh("echo", context="c").refused("bash is missing", "language_unavailable")


def test_the_images_python_and_bash_have_contexts(debian, name):
    with SyncClient(debian.socket) as client:
        client.run("x = 6", "python", context="p", user=name)
        assert client.run("x * 7", "python", context="p", user=name).stdout.text == "42\n"
        client.run("cd /etc", context="b", user=name)
        assert client.run("pwd", context="b", user=name).stdout.text == "/etc\n"


def test_a_project_and_an_export_need_nothing_of_the_image(busybox, tmp_path, name):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/a").write_text("mine\n")
    assert busybox.cli("project", "push", tmp_path / "app", "--user", name).returncode == 0
    assert busybox.cli("run", "--user", name, "-c", "cat app/a").stdout == "mine\n"
    assert busybox.cli("workspace", "export", name, tmp_path / "a.tar").returncode == 0


def test_an_images_links_lead_root_nowhere(images, tmp_path, name):
    """Each is where root makes a file or a mount point, and leads to the host's own."""
    (canary := tmp_path / "canary").mkdir()
    (canary / "secret").write_text("the host's")
    places = ("proc", "dev", "code", "jaild", "output", "workspaces", "home", "data", "opt", "loose")
    files = ("etc/passwd", "etc/group", "etc/hosts", "etc/resolv.conf")
    hostile = layer(
        *(link(place, str(canary)) for place in places),
        *(link(file, str(canary / "secret")) for file in files),
        entry("start.sh", b"echo top\n"),
        folder("app"),
        folder("workspace"),
    )
    write_image(tmp_path / "oci", busybox_layer(), hostile)
    images.pull(f"oci:{tmp_path}/oci:latest", "links")
    (shared := tmp_path / "shared").mkdir(0o755)
    (shared / "f").write_text("shared\n")
    for writable in (False, True):
        policy = (
            f'{SMALL}[system]\nimage = "links"\nwritable = {json.dumps(writable)}\n[mounts]\n"/data/x" = "{shared}"'
        )
        with Host(policy, images.config) as host, SyncClient(host.socket) as client:
            script = "sh /start.sh; cat /data/x/f; grep -rs host.s /etc /loose/ /opt/ /home/; ls -d /app /proc/self"
            assert client.run(script, user=name).stdout.text == "top\nshared\n/app\n/proc/self\n"
            sandbox = client.create_sandbox(60, user=name)
            assert client.run(": >/workspace/a && pwd", user=name, workspace=sandbox.name).stdout.text == "/home/user\n"
    assert [path.name for path in canary.iterdir()] == ["secret"] and (canary / "secret").read_text() == "the host's"


def test_a_sandbox_and_its_copies_keep_the_image_that_it_chose(debian, name):
    with SyncClient(debian.socket) as client:
        chosen = client.create_sandbox(60, user=name, image="busybox")
        client.import_workspace([tar_of(("a", b""))], user=name, workspace=chosen.name, replace=True)
        client.create_snapshot("s", user=name, workspace=chosen.name)
        made = [chosen, client.create_sandbox(60, user=name, snapshot="s"), client.create_sandbox(60, user=name)]
        seen = [client.run("echo $IMAGE $(id -un)", user=name, workspace=each.name).stdout.text for each in made]
        assert seen == ["busybox user\n", "busybox user\n", "debian user\n"]


def test_a_reload_takes_a_new_image_and_refuses_a_missing_one(images, name):
    with Host(SMALL, images.config) as host, SyncClient(host.socket) as client:
        for image in ("busybox", "debian", ""):
            host.policy.write_text(f'{SMALL}[system]\nimage = "{image}"')
            client.reload()
            assert [client.run("echo $IMAGE", user=name).stdout.text for _ in range(2)] == [f"{image}\n"] * 2
        host.policy.write_text('[system]\nimage = "absent"')
        with refused("invalid_config", "jaild image pull REF --name absent"):
            client.reload()


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ('extends = "strict"\n[system]\nimage = "debian"\nwritable = true', "system.writable: the strict policy"),
        ("[system]\nwritable = true", "needs system.image"),
        ('[system]\nimage = "../x"', "image"),
        ('[system]\nimage = "debian"\n[mounts]\n"/opt/data" = "/srv"', "would hide the image's /opt"),
    ],
)
def test_a_policy_that_cannot_work_is_refused_by_name(tmp_path, policy, words):
    (tmp_path / "p.toml").write_text(policy)
    with refused("invalid_config", words):
        load_policy(str(tmp_path / "p.toml"))
