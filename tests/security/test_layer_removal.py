"""Shows that the tests can fail: each layer is cut from a copy of the package, and its tests must notice."""

import re
from functools import partial

import pytest

from jaild.errors import JaildError
from tests.security import test_isolation as isolation
from tests.security import test_known_faults as faults
from tests.security.harness import Blocking, Edit, altered_jaild, look
from tests.support import ROOT

CONFINE = "supervisor/launcher/confine.py"
FORKING = "supervisor/launcher/forking.py"
STEPS = re.findall(r'with step\("(.+?)"\):.*\n', (ROOT / "jaild" / CONFINE).read_text())


def without(statement, file=CONFINE):
    return Edit(file, statement, "pass")


def namespace(kind):
    return partial(isolation.test_every_jail_has_its_own_namespace, kind=kind)


# Layer: the edits that take it away, and the tests that must then fail.
LAYERS = {
    # The whole step goes. Part of it would write max_user_namespaces, which without the unshare is the host's.
    "user namespace": (
        [without('enter_user_namespace(spec.uid, fds["proc"])')],
        [
            namespace("user"),
            isolation.test_a_guest_may_make_no_user_namespace,
            isolation.test_the_user_namespace_is_charged_to_the_jail_and_not_to_root,
        ],
    ),
    "mount namespace": ([Edit(CONFINE, "linux.CLONE_NEWNS | ", "")], [namespace("mnt")]),
    "network namespace": ([Edit(CONFINE, " | linux.CLONE_NEWNET", "")], [namespace("net")]),
    "IPC namespace": ([Edit(CONFINE, " | linux.CLONE_NEWIPC", "")], [namespace("ipc")]),
    "UTS namespace": ([Edit(CONFINE, " | linux.CLONE_NEWUTS", "")], [namespace("uts")]),
    "cgroup namespace": ([Edit(CONFINE, " | linux.CLONE_NEWCGROUP", "")], [namespace("cgroup")]),
    "PID namespace": (
        [without("linux.unshare(linux.CLONE_NEWPID)", FORKING)],
        [namespace("pid")],
    ),
    "own uid": (
        [Edit("supervisor/jails/builder.py", "self._uids.borrow()", "0x7FFD_FFFF")],
        [isolation.test_every_scratch_call_has_a_host_uid_to_itself],
    ),
    "capabilities": (
        [without("drop_capabilities()")],
        [isolation.test_no_process_in_a_jail_has_or_can_gain_a_capability],
    ),
    "seccomp filter": (
        [without("linux.seccomp_set_filter(spec.filter)")],
        [
            isolation.test_system_calls_outside_the_allow_list_never_reach_the_kernel,
            isolation.test_init_and_the_file_worker_are_filtered_too,
            faults.test_the_ioctls_that_type_into_a_terminal_are_filtered,
        ],
    ),
    "cgroup limits": (
        [Edit("supervisor/jails/builder.py", "int(limits.memory), limits.cpus, limits.tasks", "1 << 30, 2, 256")],
        [isolation.test_memory_is_limited, isolation.test_tasks_are_limited, isolation.test_cpu_is_limited],
    ),
    "cgroup": (
        [without('os.write(fd, b"0")'), without("await jail.group.adopt(jail.pid)", "supervisor/jails/builder.py")],
        [isolation.test_tasks_are_limited],
    ),
    "time limit": (
        [Edit("supervisor/jails/jail.py", "trio.move_on_after(seconds)", "trio.move_on_after(60)")],
        [isolation.test_a_program_that_ignores_signals_is_still_stopped_on_time],
    ),
    "descriptors": (  # bash would wait for its call on a socket left at 3
        [Edit(CONFINE, "close_all_but(control.socket.fileno(), kept)", "os.close(3)")],
        [
            faults.test_a_program_inherits_only_its_three_streams,
            faults.test_init_and_the_file_worker_keep_nothing_of_the_host_open,
        ],
    ),
    "session": ([without("os.setsid()")], [isolation.test_a_jail_is_a_session_of_its_own_with_no_terminal]),
    "environment": (
        [Edit("supervisor/base/helper.py", 'env={"LC_ALL": "C.UTF-8"} | self._env', "env=None")],
        [isolation.test_the_supervisors_environment_stays_outside],
    ),
    "signal state": (
        [Edit("guest/processes.py", "setsigdef=_ALL_SIGNALS", "setsigdef=()")],
        [isolation.test_a_program_starts_with_no_signal_blocked_or_ignored],
    ),
    "death with the launcher": (
        [without("prctl.set_pdeathsig(signal.SIGKILL)")],
        [isolation.test_a_jail_dies_with_the_launcher],
    ),
    "private init": (
        [Edit(CONFINE, "    return kept\n", "    prctl.set_dumpable(True)\n    return kept\n")],
        [isolation.test_a_guest_cannot_look_into_init],
    ),
    # Without pivot_root the mount plan would be applied to the host's files, so this lets in a stand-in for them.
    "assembled root": (
        [
            Edit(
                "supervisor/jails/rootfs.py",
                '[Bind("/usr", f"{root.system}/usr")]',
                '[Bind("/usr", f"{root.system}/usr"), Bind("/home", locations.PACKAGE)]',
            )
        ],
        [isolation.test_the_hosts_files_are_not_in_a_jail],
    ),
    "read-only root": (
        [
            without(
                'linux.mount_setattr(linux.AT_FDCWD, "/", 0, linux.MOUNT_ATTR_RDONLY)', "supervisor/launcher/mounts.py"
            )
        ],
        [
            isolation.test_only_the_workspace_and_the_jails_own_mounts_are_writable,
            faults.test_the_runtimes_own_files_cannot_be_opened_for_writing,
        ],
    ),
    "masked /proc": (
        [Edit("supervisor/jails/rootfs.py", "*_MASKED,", "")],
        [isolation.test_proc_hides_the_hosts_details],
    ),
    "path check": (
        [
            Edit(
                "guest/paths.py",
                'f"{self.absolute}/".startswith(f"{self.root}/")',
                "self.absolute.startswith(self.root)",
            )
        ],
        [faults.test_a_path_that_only_starts_like_the_workspace_is_outside_it],
    ),
}


TEMPLATE = "supervisor/launcher/template.py"
# Where a forked jail gets the layer in another place.
# A template's child that lacks its own mount or UTS namespace may not mount, or name its host, so it never runs.
UNDER_BATCH = {name: layer for name, layer in LAYERS.items() if name not in ("mount namespace", "UTS namespace")} | {
    "PID namespace": (
        [Edit(FORKING, "linux.unshare(linux.CLONE_NEWPID)", "os.getpid() == 1 or linux.unshare(linux.CLONE_NEWPID)")],
        [namespace("pid")],
    ),
    "network namespace": (  # nor may it bring up the loopback of another's
        [*LAYERS["network namespace"][0], Edit(CONFINE, "fcntl.ioctl(", "root is None or fcntl.ioctl(")],
        [namespace("net")],
    ),
    "descriptors": (
        [*LAYERS["descriptors"][0], Edit("template.py", "        close_all_but()\n        prctl", "        prctl")],
        LAYERS["descriptors"][1],
    ),
    "death with the launcher": (
        [without("prctl.set_pdeathsig(signal.SIGKILL)", TEMPLATE)],
        LAYERS["death with the launcher"][1],
    ),
}


@pytest.mark.parametrize(
    ("base", "layer"),
    [("default", layer) for layer in LAYERS]
    + [pytest.param("batch", layer, marks=pytest.mark.long) for layer in UNDER_BATCH],
)
def test_a_test_notices_when_a_layer_is_taken_away(tmp_path, base, layer):
    edits, tests = (LAYERS if base == "default" else UNDER_BATCH)[layer]
    with isolation.small_host(altered_jaild(tmp_path, edits), base) as weakened:
        for test in tests:
            with pytest.raises(AssertionError, match=r"^assert "):  # its own check, not a wait that ran out
                test(weakened)


@pytest.mark.parametrize("base", ["default", "batch"])
def test_nothing_runs_when_a_layer_cannot_be_applied(tmp_path, base):
    """In this copy, step n fails for the user named n."""
    edits = [
        Edit(CONFINE, f'with step("{name}"):', f'with step("{name}"), _failing(spec.home == "/workspaces/{number}"):')
        for number, name in enumerate(STEPS)
    ]
    failing = "def _failing(now):\n    if now:\n        raise OSError('injected')\n    return memoryview(b'')\n\n\n"
    edits.append(Edit(CONFINE, "def confine(", failing + "def confine("))
    assert len(STEPS) >= 10
    with isolation.small_host(altered_jaild(tmp_path, edits), base) as host, Blocking(host) as client:
        for number, name in enumerate(STEPS):
            with pytest.raises(JaildError, match=f"Nothing ran, because the jail's {name} .*injected") as refused:
                client.run("pass", "python", user=str(number))
            assert refused.value.code == "sandbox_error"
        assert look(host, "seen = 'still serving'") == "still serving"
