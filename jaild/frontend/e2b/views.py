"""A sandbox, as E2B's SDKs read it. They raise on a missing key, even where its value is null."""

import math
import time
from datetime import UTC, datetime

from jaild.frontend.e2b.inside.routes import ENVD_VERSION
from jaild.frontend.e2b.keys import traffic_token
from jaild.frontend.e2b.network import EVERYWHERE
from jaild.frontend.e2b.note import Note
from jaild.frontend.http.hosts import Authority
from jaild.protocol.sandboxes import SandboxInfo

# Given no domain, an SDK would send previews, and from some versions code and tokens, to E2B's own hosts.
_NO_DOMAIN = "no-preview-domain.invalid"

View = dict[str, object]


def state_of(info: SandboxInfo) -> str:
    return "paused" if info.ends is None else "running"


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def sample(info: SandboxInfo, busy_cpus: float) -> View:
    now = time.time()
    return {
        "timestamp": moment(now),
        "timestampUnix": int(now),
        "cpuCount": math.ceil(info.cpus),
        "cpuUsedPct": round(min(100, 100 * busy_cpus / info.cpus), 2),
        "memUsed": info.memory_used,
        "memTotal": info.memory,
        "memCache": 0,
        "diskUsed": info.disk_used,
        "diskTotal": info.disk_quota,
    }


class Views:
    def __init__(self, preview_domain: Authority | None) -> None:
        self._domain = str(preview_domain or _NO_DOMAIN)

    def access(self, info: SandboxInfo) -> View:
        """Also a public sandbox has a traffic token, since the interpreter's /contexts routes are sent no other."""
        tokens = {"envdAccessToken": info.key, "trafficAccessToken": traffic_token(info.key)}
        return self._basics(info, Note.of(info)) | tokens

    def listed(self, info: SandboxInfo) -> View:
        return self._basics(info, note := Note.of(info)) | {
            "metadata": note.metadata,
            "state": state_of(info),
            "startedAt": moment(info.created),
            "endAt": moment(info.ends or time.time()),
            "diskSizeMB": info.disk_quota >> 20,
            "pausedRetentionSeconds": None,
            "expiresAt": None,
        }

    def detailed(self, info: SandboxInfo) -> View:
        note = Note.of(info)
        network: View = {"allowPublicTraffic": note.public}
        if info.allow is not None:
            names = dict.fromkeys(entry.rpartition(":")[0] for entry in info.allow)
            network |= {"allowOut": list(names), "denyOut": [EVERYWHERE]}
        if note.host:
            network["maskRequestHost"] = note.host
        if note.tls_ports:
            network["httpsPorts"] = note.tls_ports
        token = {"envdAccessToken": info.key} if info.key else {}  # an API key gets it by connecting
        return self.listed(info) | {
            **token,
            "allowInternetAccess": False if info.allow == () else None,
            "network": network,
            "lifecycle": {"onTimeout": "pause" if info.pause_at_end else "kill", "autoResume": info.wake},
        }

    def _basics(self, info: SandboxInfo, note: Note) -> View:
        return {
            "sandboxID": info.name,
            "templateID": note.template,
            "alias": note.template,
            "clientID": "jaild",
            "envdVersion": ENVD_VERSION,
            "domain": self._domain,
            "cpuCount": math.ceil(info.cpus),
            "memoryMB": info.memory >> 20,
        }
