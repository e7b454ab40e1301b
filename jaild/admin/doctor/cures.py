"""From a refusal that names a layer, and from the host's settings, to what the operator should do."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from jaild.admin.doctor.findings import Finding
from jaild.errors import JaildError

Sysctl = Callable[[str], str | None]

LOG = "Read the supervisor's log: `journalctl -u jaild` for the service."
_CONTAINER = (
    "The supervisor needs full root. In a container, run it privileged; as a service, look for a drop-in that "
    "narrows it with `systemctl cat jaild`."
)
_APPARMOR = (
    "AppArmor restricts user namespaces here. Exempt jaild alone: put `abi <abi/4.0>, profile jaild "
    "flags=(unconfined) { userns, }` in /etc/apparmor.d/jaild, load it with `apparmor_parser -r /etc/apparmor.d/jaild`"
    ", and add AppArmorProfile=jaild under [Service] with `systemctl edit jaild`."
)
LOOP = (
    "Workspaces need loop devices and e2fsprogs. Run `modprobe loop`, install e2fsprogs, and restart the supervisor. "
    "A container needs the host's /dev/loop*; for the service, look for a drop-in that hides them with "
    "`systemctl cat jaild`."
)
CGROUP = (
    "jaild needs the memory, cpu and pids controllers. Under systemd that takes cgroup v2 and a running D-Bus "
    "(`systemctl start dbus`), and no DisableControllers= in `systemctl cat jaild.slice`. Elsewhere, start the "
    "supervisor alone in a writable cgroup that has them."
)


def read_sysctl(name: str) -> str | None:
    try:
        return Path("/proc/sys", name.replace(".", "/")).read_text().strip()
    except OSError:
        return None


def diagnose(check: str, error: JaildError, sysctl: Sysctl = read_sysctl) -> Finding:
    """A finding under the name of the layer that failed, or else of the `check` that met the refusal."""
    detail = re.sub(r" Try once more;.*", "", error.message)  # that advice is for a model, and points here
    named = re.search(r"the jail's ([\w ]+?) could not be set up|The (cgroup) layer", detail)
    layer = (named[1] or named[2]) if named else check
    return Finding(layer, "failed", detail, _cure(layer, error, sysctl))


def _cure(layer: str, error: JaildError, sysctl: Sysctl) -> str:
    if error.code != "sandbox_error":  # such a refusal ends with its own way forward
        return error.message.rpartition(". ")[2]
    if layer == "cgroup" or "cgroup" in error.message:
        return CGROUP
    if layer == "workspace":
        return LOOP
    for kind in ("user", "mnt", "net", "pid", "ipc", "uts", "cgroup"):
        if sysctl(f"user.max_{kind}_namespaces") == "0":
            return _allow_namespaces(kind, sysctl)
    if layer == "user namespace" and sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
        return _APPARMOR
    if [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] < [5, 12]:
        return "jaild needs Linux 5.12 or later. Upgrade the kernel."
    if layer == "seccomp filter":
        return "Use a kernel that was built with CONFIG_SECCOMP_FILTER."
    return f"{_CONTAINER} {LOG}"


def _allow_namespaces(kind: str, sysctl: Sysctl) -> str:
    cure = f"Run `sysctl -w user.max_{kind}_namespaces=16384`, and keep the setting in /etc/sysctl.d."
    if kind != "user":
        return cure
    for switch, closed in (("apparmor_restrict_unprivileged_userns", 1), ("unprivileged_userns_clone", 0)):
        if sysctl(f"kernel.{switch}") is not None:
            return f"{cure} Set kernel.{switch}={closed} first: that restricts other accounts, and not jaild."
    return f"{cure} This kernel has no switch for root alone, so other accounts get user namespaces too."
