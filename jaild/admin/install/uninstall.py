"""Removes the service. The workspaces, the operator's configuration, the toolchains and the accounts stay."""

import shutil
from contextlib import suppress

from jaild.admin.install import host, layout
from jaild.admin.install.changes import Changes


def uninstall() -> bool:
    """Returns whether there was anything to remove."""
    with host.exclusively("uninstall"):
        units = [unit for unit in layout.UNITS if (layout.UNIT_DIRECTORY / unit).exists()]
        found = bool(units) or layout.RELEASES.exists()
        if layout.CLUSTER in units and host.is_enabled(layout.CLUSTER):
            host.say(
                "this host is still in a cluster, for which it has now failed. Give it up with "
                "`jaild cluster leave NAME` on another, or install again and run `jaild cluster join`"
            )
        for unit in units:
            host.systemctl("disable", "--no-reload", unit)
            host.systemctl("stop", unit)
        files = [layout.UNIT_DIRECTORY / unit for unit in units]
        files += [layout.STATE_DROP_IN, layout.HTTP_DROP_IN, layout.OAUTH_DROP_IN]
        files += [layout.E2B_DROP_IN, layout.PREVIEW_DROP_IN]
        files += [layout.SYSUSERS, layout.ACCOUNTS, layout.CURRENT]
        files += [link for link, target in layout.COMMANDS.items() if link.is_symlink() and link.readlink() == target]
        changes = Changes()
        for path in files:
            changes.put(path, None)
        for drop_in in (layout.STATE_DROP_IN, layout.HTTP_DROP_IN):
            with suppress(OSError):  # it holds the operator's own drop-ins, or was never made
                drop_in.parent.rmdir()
        shutil.rmtree(f"/run/systemd/system.control/{layout.SLICE}.d", ignore_errors=True)  # the supervisor's totals
        host.systemctl("daemon-reload")
        host.systemctl("reset-failed", *layout.UNITS, check=False)
        if layout.RELEASES.exists():
            shutil.rmtree(layout.RELEASES)
        return found
