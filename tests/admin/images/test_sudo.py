"""`sudo` in a jail with a writable system."""

import pytest

from tests.support import Host


@pytest.fixture(scope="module")
def jail(images):
    with Host('[system]\nimage = "debian"\nwritable = true', images.config) as host:
        yield host.mcp()


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("sudo id -u; sudo -n -S -k -g root -u '#0' -- id -g; sudo sudo --user=root id -un; id -u", "0 0 root 1000"),
        ("sudo -u nobody sh -c 'id -u; echo $USER'", "1000 nobody"),
        ("sudo printenv HOME USER LOGNAME SUDO_USER SUDO_UID SUDO_GID", "/root root root sandbox 1000 1000"),
        ("HOME=/h sudo -E printenv HOME; HOME=/h sudo --preserve-env -H printenv HOME", "/h /root"),
        ("A=1 sudo B='2=3' printenv A B", "1 2=3"),
        ("sudo printenv npm_config_prefix GEM_HOME; sudo printenv PATH | grep -c -e $HOME", "0"),
        ("PATH=/jaild/bin:/bin sudo sh -c 'command -v adduser'", "/usr/sbin/adduser"),
        ("sudo -i pwd; sudo -D /etc pwd; echo id -u | sudo -s", "/root /etc 0"),
        ("""sudo -s printf '<%s>' '$USER' 'a;"b' '`id`' '$(id)' ''""", """<root><a;"b><`id`><$(id)><>"""),
        ("sudo -v && sudo -k && sudo -l", "(ALL : ALL) NOPASSWD: ALL"),
        ("sudo -b sh -c 'sleep 0.1; echo late; exit 3' | cat; echo ${PIPESTATUS[0]}", "late 0"),
        (
            "sudo sh -c 'exit 7'; echo $?; sudo nothing 2>&1; sudo 2>/dev/null; echo $?",
            "7 sudo: nothing: command not found 1",
        ),
        ("touch f; sudo chown 5:5 f && stat -c %u f; chown 5 f 2>/dev/null || echo refused", "1000 refused"),
        ("sudo mknod disk b 8 0 && sudo mkfifo pipe && ls -dF disk pipe 2>/dev/null", "pipe|"),
        ("sudo grep -E 'CapEff|NoNewPrivs' /proc/self/status", "CapEff: 0000000000000000 NoNewPrivs: 1"),
    ],
)
def test_sudo_does_what_scripts_expect_and_grants_nothing(jail, command, output):
    assert " ".join(jail.sh(command)["stdout"].split()) == output
