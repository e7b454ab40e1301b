"""A jail looks like an ordinary machine."""

from pathlib import Path

from jaild.client import SyncClient
from tests.supervisor.helpers import refused
from tests.support import JAILD, Host

LANGUAGE = """
name = "extra"
source = "main.x"
requires = ["/bin/cat"]
run = ["/bin/cat", "{{source}}"]
bin = ["{{home}}/extra/bin"]
[mounts]
"/etc/extra.conf" = "{0}/conf"
"/usr/share/doc*/bash" = "{0}/docs"
"/usr/no/such/folder" = "{0}/docs"
"/etc/not-built" = "{0}/missing"
"""


def test_root_has_a_name(mcp):
    mcp.sh("stat -c %U .; id root; id -un").prints("sandbox\nuid=0(root) gid=0(root) groups=0(root)\nsandbox\n")


def test_programs_see_the_jails_memory_limit(mcp):
    mcp.sh("free -m | awk '/^Mem/ { print $2 }'").prints("1024\n")
    mcp.code("js", "console.log(require('os').totalmem() / 2 ** 20)").prints("1024\n")


def test_a_tools_cache_lasts(mcp):
    mcp.sh("d=${XDG_CACHE_HOME:-~/.cache}/tool; mkdir -p $d; echo x >$d/f").has(filesChanged=[])
    mcp.sh("cat ${XDG_CACHE_HOME:-~/.cache}/tool/f").prints("x\n")


def test_a_languages_mounts_stand_in_unless_the_policy_keeps_the_hosts(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/ours").touch()
    (tmp_path / "conf").write_text("set\n")
    (tmp_path / "extra.toml").write_text(LANGUAGE.format(tmp_path))
    look = "cat /etc/extra.conf /etc/not-built; ls /usr/share/doc/bash | grep ours; echo ${PATH##*:$HOME}"
    with Host(config=f'languages = "{tmp_path}"') as host:
        mcp = host.mcp()
        assert mcp.sh(look)["stdout"].startswith("set\nours\n/")
        assert "Read-only" in mcp.sh("touch /usr/share/doc/bash/new")["stderr"]
        mcp.sh("mkdir -p extra/bin; ln -s /bin/echo extra/bin/say; say hi").prints("hi\n")
        host.policy.write_text('[system]\nhost_packages = ["extra"]')
        host.cli("policy", "reload", check=True)
        assert mcp.sh(look)["stdout"].startswith("/")
        host.policy.write_text('[system]\nhost_packages = ["pyhton"]')
        for command in (["reload"], ["check", host.policy]):
            assert "did you mean 'python'?" in host.cli("policy", *command).stderr


def test_a_state_directory_in_usr_shows_in_no_jail(tmp_path):
    in_usr = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /usr/games && exec "$@"', tmp_path, *JAILD]
    tmp_path.chmod(0o755)
    (tmp_path / "state").mkdir(0o755)
    host = Host(command=in_usr)
    host.state = Path("/usr/games/state")
    with host, SyncClient(host.socket) as client:
        client.run("true", user="other")
        client.reload()  # the next root is assembled while that workspace is mounted
        seen = client.run(f"ls -A {host.state}; grep {host.state}/ /proc/mounts | grep ext4", scratch=True)
        assert (seen.stdout.text, seen.stderr.text) == ("", "")


def test_a_sandbox_is_refused_a_folder_or_file_that_its_own_folders_would_hide():
    with Host() as host, SyncClient(host.socket) as client:
        for table, path in (("mounts", "/home/user/data"), ("mounts", "/workspace"), ("system.files", "/home/a")):
            host.policy.write_text(f'{table}."{path}" = "/usr/share"')
            client.reload()
            with refused("invalid_config", f"'{path}' overlaps"):
                client.create_sandbox(60)
            assert client.run(f"test -e {path}", scratch=True).status == "ok"
        assert client.sandboxes() == []
