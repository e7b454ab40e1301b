"""Everything that `jaild install` puts on the host."""

from pathlib import Path

HOME = Path("/opt/jaild")
RELEASES = HOME / "releases"
CURRENT = HOME / "current"  # a link to the release in service
COMMANDS = {Path("/usr/local/bin", name): CURRENT / "bin" / name for name in ("jaild", "jaild-mcp")}

SOCKET = "jaild.socket"
SERVICE = "jaild.service"
SLICE = "jaild.slice"
HTTP = "jaild-http.service"
CLUSTER = "jaild-cluster.service"
UNITS = (HTTP, CLUSTER, SOCKET, SERVICE, SLICE)
UNIT_DIRECTORY = Path("/etc/systemd/system")
STATE_DROP_IN = UNIT_DIRECTORY / f"{SERVICE}.d/10-state.conf"
HTTP_DROP_IN = UNIT_DIRECTORY / f"{HTTP}.d/10-bind.conf"
OAUTH_DROP_IN = UNIT_DIRECTORY / f"{HTTP}.d/10-oauth.conf"
E2B_DROP_IN = UNIT_DIRECTORY / f"{HTTP}.d/10-e2b.conf"
PREVIEW_DROP_IN = UNIT_DIRECTORY / f"{HTTP}.d/10-previews.conf"

SYSUSERS = Path("/etc/sysusers.d/jaild.conf")
ACCOUNTS = Path("/etc/jaild/accounts")
