"""Notices an installed service that is down, which an embedded supervisor would otherwise cover up."""

from jaild.admin.doctor.findings import Finding
from jaild.admin.install import host, layout


def service_is_down() -> Finding | None:
    if not host.runs_systemd() or not (layout.UNIT_DIRECTORY / layout.SOCKET).exists():
        return None
    if host.is_running(layout.SOCKET):
        return None
    detail = f"The service is installed, but {layout.SOCKET} is {host.show(layout.SOCKET, 'ActiveState')}."
    cure = f"Run `sudo systemctl start {layout.SERVICE}`. If it fails, `journalctl -u jaild` says why."
    return Finding("supervisor", "failed", detail, cure)
