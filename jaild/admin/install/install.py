"""Installs or upgrades the service, proves that it runs code, and otherwise puts the previous install back."""

import shutil
import signal
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import trio

from jaild import locations
from jaild.admin.doctor.cures import diagnose
from jaild.admin.install import access, cluster_unit, files, host, http, layout, release, takeover
from jaild.admin.install.changes import Changes
from jaild.admin.install.snapshot import IndexSnapshot
from jaild.client import Client
from jaild.cluster.operator import Operator
from jaild.errors import JaildError
from jaild.policy.config import load_config
from jaild.protocol.identity import OWN_TENANTS

_TRIAL_TENANT = f"{OWN_TENANTS}install"
_TRIAL_SECONDS = 180


@dataclass(frozen=True)
class _Units:
    running: frozenset[str]
    enabled: frozenset[str]

    @classmethod
    def now(cls) -> "_Units":
        units = (layout.SOCKET, layout.SERVICE, layout.CLUSTER, layout.HTTP)
        return cls(frozenset(filter(host.is_running, units)), frozenset(filter(host.is_enabled, units)))


def install(
    grant: Collection[str],
    revoke: Collection[str],
    bind: str | None,
    issuer: str | None,
    e2b: bool | None,
    domain: str | None,
) -> None:
    with host.exclusively("install"):
        chosen = files.chosen(grant, revoke, bind, issuer, e2b, domain)
        before, changes, upgrade = _Units.now(), Changes(), layout.CURRENT.exists()
        host.say(f"copying jaild and its libraries to {layout.RELEASES}")
        new = release.build(layout.RELEASES)
        started, index = time.time(), None
        try:
            if layout.SOCKET not in before.running:
                takeover.vacate(locations.SOCKET)
            host.run("sync", "--file-system", str(new))  # or a power cut could leave a link to empty files
            index = IndexSnapshot(Path(load_config().state_dir))
            for path, content in (chosen | files.shipped(new)).items():
                changes.put(path, content)
            _start(changes, before, with_http=bind is not None)
        except BaseException as error:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN)
            log = "".join(host.last_words(unit, started) for unit in (layout.SERVICE, layout.CLUSTER, layout.HTTP))
            outcome = "The previous install is still in place." if upgrade else "Nothing was installed."
            try:
                _roll_back(changes, before, index)
            except JaildError as second:
                outcome = f"The previous files were put back, but that service does not run either: {second}"
            shutil.rmtree(new)
            if not isinstance(error, JaildError | OSError):
                raise
            raise JaildError("unavailable", f"{error}{log}\n{outcome}") from None
        release.prune(layout.RELEASES, keep=new)


def _start(changes: Changes, before: _Units, with_http: bool) -> None:
    host.run("systemd-sysusers", str(layout.SYSUSERS))
    host.systemctl("enable", "--no-reload", layout.SOCKET, *[layout.HTTP] * with_http)
    if layout.SERVICE in before.running:
        host.say(f"restarting the service; running calls get {load_config().host.drain_timeout:g} s to finish")
    else:
        host.say("starting the service")
    _restart(
        {layout.SOCKET, layout.SERVICE} | before.running & {layout.CLUSTER},
        new_socket=layout.UNIT_DIRECTORY / layout.SOCKET in changes,
    )
    trio.run(_run_a_jail)
    if layout.CLUSTER in before.running:
        trio.run(_wait_for_the_agent)
    if with_http or layout.HTTP in before.running:
        host.systemctl("restart", layout.HTTP)
        http.wait_until_listening()


def _restart(units: Collection[str], new_socket: bool) -> None:
    """The socket stays open where it can, so that clients wait for the new supervisor instead of failing."""
    host.systemctl("daemon-reload")
    host.systemctl("reset-failed", *layout.UNITS, check=False)
    if layout.SOCKET in units:
        host.systemctl("restart" if new_socket else "start", layout.SOCKET)
        access.admit(locations.SOCKET, access.listed())
    for unit in (layout.SERVICE, layout.CLUSTER, layout.HTTP):
        if unit in units:
            host.systemctl("restart", unit)


async def _run_a_jail() -> None:
    async with Client(locations.SOCKET, tenant=_TRIAL_TENANT) as client:
        try:
            with trio.fail_after(_TRIAL_SECONDS):
                result = await client.run("echo ready", "sh", scratch=True)
        except trio.TooSlowError:
            raise JaildError("unavailable", f"The new service ran no code within {_TRIAL_SECONDS} seconds.") from None
        except JaildError as error:
            finding = diagnose("jail", error)
            cure = "" if finding.detail.endswith(finding.cure or "") else f" {finding.cure}"
            raise JaildError(error.code, f"The new service cannot run code. {finding.detail}{cure}") from None
    if result.stdout.text != "ready\n":
        raise JaildError(
            "sandbox_error", f"The new service's first jail ended as {result.status}: {result.stderr.text}"
        )


async def _wait_for_the_agent() -> None:
    """An agent that does not start is the release's fault, but a lease that does not come may be etcd's."""
    async with Operator(locations.SOCKET) as operator:
        if not (await operator.standing()).id:
            return
        if not await cluster_unit.attaches(operator):
            raise JaildError("unavailable", f"The new {layout.CLUSTER} did not start.")
        if (problem := await cluster_unit.why_not_serving(operator)) is not None:
            host.say(f"the cluster agent runs, but this host does not serve yet. {problem}")


def _roll_back(changes: Changes, before: _Units, index: IndexSnapshot | None) -> None:
    if layout.CURRENT not in changes:  # the units were never told
        changes.undo()
        return
    for unit in (layout.HTTP, layout.SOCKET, layout.SERVICE):
        if unit not in before.enabled:
            host.systemctl("disable", "--no-reload", unit, check=False)
        if unit not in before.running:
            host.systemctl("stop", unit, check=False)
    new_socket = layout.UNIT_DIRECTORY / layout.SOCKET in changes
    changes.undo()
    if index and index.was_migrated():
        host.systemctl("stop", layout.SOCKET, layout.SERVICE, check=False)
        for image in index.restore():
            host.say(f"{image} is of a user, snapshot or fork made during this install: copy from it, or delete it")
        host.say("the index is as it was before: repeat any change to tokens or users made during this install")
    _restart(before.running, new_socket)
