"""One test for each layer of a jail. test_layer_removal.py runs them again with the layer gone, so they only look."""

import errno
import fcntl
import grp
import json
import os
import pwd
import resource
import signal
import socket
import struct
from contextlib import suppress
from pathlib import Path

import pyseccomp
import pytest
import trio

from jaild.supervisor.cgroups.cgroupfs_tree import own_cgroups
from tests.security.harness import Blocking, live_jail, look, status_of, uid_of
from tests.support import JAILD, Host, children_of, is_running, new_user, until

POLICY = """
[limits]
memory = "64MiB"
cpus = 1.5
tasks = 16
tmp = "4MiB"
workspace = "16MiB"
"""
WRITABLE = '[system]\nimage = "debian"\nwritable = true\n'
NAMESPACES = ("user", "mnt", "net", "pid", "ipc", "uts", "cgroup")


def small_host(command=JAILD, base="default", images=None):
    """Its limits are cheap to pass, and its environment holds nothing but a canary."""
    environment = ["env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "CANARY=secret"]
    system, config = (WRITABLE, images.config) if images else ("", "")
    return Host(f'extends = "{base}"\n{POLICY}{system}', config, command=[*environment, *command])


@pytest.fixture(scope="module", params=["default", "batch", "writable"])
def small(request):
    options = {"images": request.getfixturevalue("images")} if request.param == "writable" else {"base": request.param}
    with small_host(**options) as running:
        yield running


def images_folders(host):
    """In a jail with an image, these are that image's."""
    if WRITABLE not in host.policy.read_text():
        return set()
    return {
        f"/{name}" for name in ("app", "boot", "data", "etc", "home", "mnt", "opt", "root", "run", "srv", "usr", "var")
    }


@pytest.mark.parametrize("kind", NAMESPACES)
def test_every_jail_has_its_own_namespace(small, kind):
    with live_jail(small) as jail:
        pids = (small.process.pid, status_of(jail.init)["PPid"], jail.program, jail.worker)
        supervisor, parent, program, worker = (os.readlink(f"/proc/{pid}/ns/{kind}") for pid in pids)
    assert program not in (supervisor, parent)
    assert worker not in (supervisor, program)


def test_a_workspace_has_a_host_uid_that_nobody_else_uses(small):
    with live_jail(small) as first, live_jail(small) as second:
        assert uid_of(first.program) != uid_of(second.program)
        uid = uid_of(first.program)
        for pid in first:
            status = status_of(pid)
            assert (status["Uid"].split(), status["Gid"].split(), status["Groups"]) == ([str(uid)] * 4,) * 2 + ("",)
    assert uid not in {account.pw_uid for account in pwd.getpwall()} | {group.gr_gid for group in grp.getgrall()}


def test_every_scratch_call_has_a_host_uid_to_itself(small):
    uids = []

    async def both():
        all_seen = trio.Event()

        async def hold():
            await all_seen.wait()
            yield b"\n"

        async def note(_, data):
            uids.append(int(data.split()[1]))
            if len(uids) == 2:
                all_seen.set()

        async def call():
            code = "import os; os.system('cat /proc/self/uid_map'); input()"
            await client.run(code, "python", scratch=True, stdin=hold(), on_output=note)

        async with small.client() as client, trio.open_nursery() as nursery:
            nursery.start_soon(call)
            nursery.start_soon(call)

    trio.run(both)
    assert len(set(uids)) == 2


def test_no_process_in_a_jail_has_or_can_gain_a_capability(small):
    with live_jail(small) as jail:
        for status in map(status_of, jail):
            assert {int(status[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")} == {0}
            assert status["NoNewPrivs"] == "1"


def test_a_guest_may_make_no_user_namespace(small):
    assert look(small, "seen = open('/proc/sys/user/max_user_namespaces').read()") == "0\n"


def test_the_user_namespace_is_charged_to_the_jail_and_not_to_root(small):
    ns_get_owner_uid = 0xB704
    with live_jail(small) as jail, open(f"/proc/{jail.program}/ns/user", "rb") as namespace:
        (owner,) = struct.unpack("I", fcntl.ioctl(namespace, ns_get_owner_uid, bytes(4)))
        assert owner == uid_of(jail.program)


def errors_of(host, calls):
    """Each call has arguments that the kernel itself would reject, so that it does nothing even with no filter."""
    numbered = {
        label: (pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, label.split()[0]), *arguments, *[-1] * 6)[:7]
        for label, arguments in calls.items()
    }
    program = f"""
        import ctypes
        libc, seen = ctypes.CDLL(None, use_errno=True), {{}}
        for label, arguments in {json.dumps(numbered)}.items():
            seen[label] = ctypes.get_errno() if libc.syscall(*map(ctypes.c_long, arguments)) < 0 else 0
    """
    return look(host, program)


def test_system_calls_outside_the_allow_list_never_reach_the_kernel(small):
    unknown = (
        "add_key clone3 fanotify_init fsopen io_uring_setup keyctl move_mount open_by_handle_at open_tree pidfd_getfd "
        "userfaultfd"
    )
    forbidden = "bpf chroot mount perf_event_open pivot_root process_vm_readv ptrace setns umount2 unshare"
    new_user_namespace_sharing_fs, no_such_flag = 0x1000_0200, 0x100
    by_error = {
        errno.ENOSYS: dict.fromkeys(unknown.split(), ()),
        errno.EPERM: dict.fromkeys(forbidden.split(), ())
        | {
            "clone into a namespace": (new_user_namespace_sharing_fs,),
            "socket packet": (socket.AF_PACKET, socket.SOCK_DGRAM | no_such_flag, 0),
        },
        errno.EAFNOSUPPORT: {"socket vsock": (socket.AF_VSOCK, socket.SOCK_STREAM | no_such_flag, 0)},
        errno.EPROTONOSUPPORT: {
            "socket netfilter": (socket.AF_NETLINK, socket.SOCK_RAW | no_such_flag, 12),
            "socket sctp": (socket.AF_INET, socket.SOCK_STREAM | no_such_flag, socket.IPPROTO_SCTP),
        },
        errno.EBADF: {"close": ()},
    }
    for error, calls in by_error.items():
        assert errors_of(small, calls) == dict.fromkeys(calls, error)


def test_init_and_the_file_worker_are_filtered_too(small):
    inherited = int(status_of(small.process.pid)["Seccomp_filters"])
    with live_jail(small) as jail:
        assert [int(status_of(pid)["Seccomp_filters"]) - inherited for pid in jail] == [1, 1, 1]


def test_memory_is_limited(small):
    with Blocking(small) as client:
        assert client.run("data = b'x' * (128 << 20)", "python", scratch=True).status == "out_of_memory"


HOARDS = {
    "TCP buffers": "near = socket.create_connection(server.getsockname()); far = server.accept()[0]",
    "Unix socket buffers": "near, far = socket.socketpair()",
    "memory files": "near = far = open(os.memfd_create('hoard'), 'wb')",
}


@pytest.mark.parametrize("hoard", HOARDS)
def test_the_memory_limit_counts_what_the_kernel_holds_for_a_guest(small, hoard):
    program = f"""
import os, socket
server, kept, total = socket.create_server(("127.0.0.1", 0)), [], 0
while total < 128 << 20 and len(kept) < 1000:
    {HOARDS[hoard]}
    kept.append((near, far))
    os.set_blocking(near.fileno(), False)
    try:
        for _ in range(64):
            total += os.write(near.fileno(), bytes(1 << 16))
    except BlockingIOError:
        pass
print(total)
"""
    with Blocking(small) as client:
        result = client.run(program, "python", scratch=True)
    assert result.status == "out_of_memory" or int(result.stdout.text) < 128 << 20


def test_tasks_are_limited(small):
    program = """
        import threading
        seen, done = 0, threading.Event()
        try:
            while seen < 40:
                threading.Thread(target=done.wait).start()
                seen += 1
        except RuntimeError:
            pass
        done.set()
    """
    assert look(small, program) < 16


def test_cpu_is_limited(small):
    with live_jail(small) as jail:
        mounts = Path("/proc/self/mountinfo").read_text()
        groups = own_cgroups(Path(f"/proc/{jail.program}/cgroup").read_text(), mounts)
        quota = Path(groups["cpu"], "cpu.cfs_quota_us") if "cpu" in groups else Path(groups[""], "cpu.max")
        assert quota.read_text().split()[0] == "150000"


def test_a_program_that_ignores_signals_is_still_stopped_on_time(small):
    with Blocking(small) as client:
        code = "import os; os.system('trap \"\" TERM INT HUP; sleep 1.5; echo survived')"
        result = client.run(code, "python", timeout=0.2, scratch=True)
    assert (result.status, result.stdout.text) == ("timeout", "")


def test_the_hosts_files_are_not_in_a_jail(small):
    paths = ["/root", "/home", "/run", "/sys", "/boot", "/var/log", "/etc/shadow", str(small.state), small.socket]
    seen = look(small, f"seen = {{path: os.stat(path).st_dev for path in {paths} if os.path.lexists(path)}}")
    overlay = look(small, "seen = os.stat('/usr').st_dev") if images_folders(small) else None
    assert overlay != os.stat("/usr").st_dev and [path for path in seen if seen[path] != overlay] == []


def test_a_jail_has_only_harmless_devices(small):
    program = """
        import stat
        paths = [f"{folder}/{name}" for folder, _, names in os.walk("/dev") for name in names]
        seen = sorted(path for path in paths if stat.S_IFMT(os.lstat(path).st_mode) in (stat.S_IFCHR, stat.S_IFBLK))
    """
    assert look(small, program) == [
        f"/dev/{name}" for name in ("full", "null", "pts/ptmx", "random", "tty", "urandom", "zero")
    ]


def mounts_of(pid):
    """Each mount point's options, as the kernel shows them to the host."""
    rows = (line.split() for line in Path(f"/proc/{pid}/mountinfo").read_text().splitlines())
    return {row[4]: row[5].split(",") for row in rows}


def test_only_the_workspace_and_the_jails_own_mounts_are_writable(small):
    user = new_user()
    own = {"/code", "/dev/pts", "/dev/shm", "/etc/jail", "/tmp", "/workspaces", f"/workspaces/{user}"}
    with live_jail(small, user) as jail:
        assert {path for path, options in mounts_of(jail.program).items() if "rw" in options} <= own | images_folders(
            small
        )


def test_no_mount_honours_set_user_id_bits(small):
    with live_jail(small) as jail:
        assert [path for path, options in mounts_of(jail.program).items() if "nosuid" not in options] == []


def test_proc_hides_the_hosts_details(small):
    program = """
        paths = [f"/proc/{name}" for name in ("cmdline", "diskstats", "interrupts", "kallsyms", "key-users")]
        seen = [path for path in paths if os.path.exists(path) and open(path, "rb").read(1)]
    """
    assert look(small, program) == []


def test_a_call_finds_nothing_of_the_one_before_but_the_workspace(small):
    folders = ["/tmp", "/dev/shm", "/code", "."]
    look(small, f"seen = [open(folder + '/left', 'w').close() for folder in {folders}]", user=(user := new_user()))
    finding = f"seen = [folder for folder in {folders} if os.path.exists(folder + '/left')]"
    assert look(small, finding, user=user) == ["."]
    assert look(small, finding, user=user, scratch=True) == []
    assert look(small, finding, user=new_user()) == []


def test_the_supervisors_environment_stays_outside(small):
    with live_jail(small) as jail:
        assert [pid for pid in jail if b"CANARY" in Path(f"/proc/{pid}/environ").read_bytes()] == []


def test_a_program_starts_with_no_signal_blocked_or_ignored(small):
    with Blocking(small) as client:
        lines = client.run("exec grep -E '^Sig(Blk|Ign)' /proc/self/status", scratch=True).stdout.text.splitlines()
    glibcs_own = 0b11 << 31
    assert [int(line.split()[1], 16) & ~glibcs_own for line in lines] == [0, 0]


def test_a_crash_calls_no_core_handler_and_no_program_runs_in_real_time(small):
    limits = "import resource as r; seen = [r.getrlimit(r.RLIMIT_CORE), r.getrlimit(r.RLIMIT_RTPRIO)]"
    core = 1 if resource.getrlimit(resource.RLIMIT_CORE)[1] else 0
    assert look(small, limits) == [[core, core], [0, 0]]


def test_a_jail_is_a_session_of_its_own_with_no_terminal(small):
    with live_jail(small) as jail:
        for pid in jail:
            session, terminal = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[3:5]
            assert (int(session), terminal) == (pid, "0")


def test_a_guest_cannot_look_into_init(small):
    program = "seen = [name for name in ('exe', 'fd', 'mem', 'environ') if os.access('/proc/1/' + name, os.R_OK)]"
    assert look(small, program) == []


def test_a_guest_cannot_signal_init(small):
    program = """
        import signal
        for number in signal.valid_signals():
            os.kill(1, number)
        seen = "init reported"
    """
    assert look(small, program) == "init reported"


def test_a_jail_dies_with_the_launcher(small):
    with live_jail(small) as jail:
        os.kill(launcher := small.launcher(), signal.SIGKILL)
        until(lambda: not is_running(launcher), "the launcher to end")
        with suppress(AssertionError):  # the check below decides
            until(lambda: not is_running(jail.program), seconds=2)
        assert not is_running(jail.program)


def test_the_front_end_gives_up_root(mcp):
    status = status_of(mcp.process.pid)
    assert "0" not in status["Uid"].split() + status["Gid"].split() + status["Groups"].split()
    assert (int(status["CapPrm"], 16), int(status["CapBnd"], 16), status["NoNewPrivs"]) == (0, 0, "1")


def test_a_jail_inherits_no_one_elses_data_from_the_launcher(small):
    secret = os.urandom(16).hex()
    with Blocking(small) as client:
        client.write_file("secret", secret, user=(user := new_user()))
        assert client.run(f"cat - secret # {secret}", stdin=secret, user=user).stdout.text == secret * 2
    launcher = small.launcher()
    assert children_of(launcher)
    with open(f"/proc/{launcher}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{launcher}/maps").read_text().splitlines():
            if line.split()[1].startswith("rw"):
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                found = secret.encode() in os.pread(memory.fileno(), end - start, start)
                assert not found, line
