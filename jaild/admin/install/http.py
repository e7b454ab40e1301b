"""The HTTP unit's address, OAuth provider and E2B settings, and the proof that it listens."""

import contextlib
import ipaddress
import os
import re
import time
from pathlib import Path

from jaild import accounts
from jaild.admin.install import host, layout
from jaild.admin.install.changes import Content
from jaild.errors import JaildError, quote
from jaild.frontend.http.hosts import parse_domain
from jaild.frontend.http.oauth.names import check_issuer

_PATIENCE = 180  # seconds
_LISTEN = "0A"


def drop_in(bind: str) -> str:
    """The unit's settings for ADDR:PORT. Nothing else gets through, since the text goes into a unit file."""
    match = re.fullmatch(r"(?:([0-9.]+)|\[([0-9A-Fa-f:.]+)\]|localhost):([0-9]{1,5})", bind)
    try:
        if not match or not 0 < int(match[3]) < 65536:
            raise ValueError
        if match[1] or match[2]:
            (ipaddress.IPv4Address if match[1] else ipaddress.IPv6Address)(match[1] or match[2])
    except ValueError:
        raise JaildError(
            "invalid_argument",
            f"--http takes an IP address and a port, such as 127.0.0.1:8080 or [::]:8080, not {quote(bind)}.",
        ) from None
    lines = ["# Written by `jaild install --http`.", "[Service]", f"Environment=JAILD_HTTP_BIND={bind}"]
    if int(match[3]) < 1024:
        lines += ["CapabilityBoundingSet=CAP_NET_BIND_SERVICE", "AmbientCapabilities=CAP_NET_BIND_SERVICE"]
    return "\n".join(lines) + "\n"


def oauth_drop_in(issuer: str) -> str:
    """The unit has the authority to act for OAuth users only while it has this."""
    lines = [
        "# Written by `jaild install --oauth-issuer`.",
        "[Service]",
        f"Environment=JAILD_OAUTH_ISSUER={check_issuer(issuer).replace('%', '%%')}",
        f"Group={accounts.OAUTH}",
        f"SupplementaryGroups={accounts.HTTP}",  # for its TLS key
    ]
    return "\n".join(lines) + "\n"


def e2b_drop_ins(on: bool | None, domain: str | None, served: bool) -> dict[Path, Content]:
    """None keeps an earlier choice, and an empty domain is none. `served`: the HTTP unit has an address."""
    if on and not served:
        raise JaildError("invalid_argument", "--e2b is for the HTTP service. Add --http ADDR:PORT.")
    if domain and not (layout.E2B_DROP_IN.exists() if on is None else on):
        raise JaildError("invalid_argument", "--preview-domain is for E2B's sandboxes. Add --e2b, or leave it out.")
    files: dict[Path, Content] = {}
    if on is not None:
        files[layout.E2B_DROP_IN] = _setting("--e2b", "JAILD_E2B=1") if on else None
    if domain:
        variable = f"JAILD_PREVIEW_DOMAIN={parse_domain(domain, '--preview-domain')}"
        files[layout.PREVIEW_DROP_IN] = _setting("--preview-domain", variable)
    elif domain is not None or on is False:
        files[layout.PREVIEW_DROP_IN] = None
    return files


def _setting(flag: str, variable: str) -> bytes:
    return f"# Written by `jaild install {flag}`.\n[Service]\nEnvironment={variable}\n".encode()


def wait_until_listening() -> None:
    """Connecting would prove nothing, since another program may hold the port: look at the unit's own sockets."""
    pid = int(host.show(layout.HTTP, "MainPID"))
    deadline = time.monotonic() + _PATIENCE
    while not listens(pid):
        if not os.path.exists(f"/proc/{pid}"):
            raise JaildError("unavailable", f"{layout.HTTP} exited before it listened.")
        if time.monotonic() > deadline:
            raise JaildError("unavailable", f"{layout.HTTP} did not listen within {_PATIENCE} seconds.")
        time.sleep(0.2)


def listens(pid: int) -> bool:
    held = set()
    with contextlib.suppress(OSError):  # it has exited
        for fd in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                held.add(os.readlink(fd))
        for table in Path(f"/proc/{pid}/net").glob("tcp*"):
            for row in map(str.split, table.read_text().splitlines()[1:]):
                if row[3] == _LISTEN and f"socket:[{row[9]}]" in held:
                    return True
    return False
