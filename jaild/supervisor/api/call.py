"""One request, as its handler sees it."""

from dataclasses import dataclass

import trio

from jaild.supervisor.api.authority import Caller
from jaild.supervisor.api.membership import Membership
from jaild.supervisor.audit.log import Audit
from jaild.supervisor.audit.trail import Trail
from jaild.supervisor.base.settings import Settings
from jaild.supervisor.base.streams import Stream
from jaild.supervisor.jails.builder import Jails
from jaild.supervisor.sessions.admission import Admission
from jaild.supervisor.sessions.registry import Sessions
from jaild.supervisor.storage.disk import Disk
from jaild.supervisor.storage.images import Images
from jaild.supervisor.storage.index import Index
from jaild.supervisor.storage.outputs import OutputStore
from jaild.supervisor.work.background import Jobs
from jaild.supervisor.work.call import Calls
from jaild.supervisor.work.sandboxes import Sandboxes
from jaild.supervisor.work.snapshots import Snapshots
from jaild.supervisor.work.transfer import Transfers


@dataclass(frozen=True, kw_only=True)
class Service:
    settings: Settings
    audit: Audit
    index: Index
    disk: Disk
    images: Images
    outputs: OutputStore
    jails: Jails
    admission: Admission
    sessions: Sessions
    calls: Calls
    jobs: Jobs
    transfers: Transfers
    snapshots: Snapshots
    sandboxes: Sandboxes
    membership: Membership
    listing: trio.Lock  # listings take no place, so they take turns: a flood of them gets one thread


@dataclass(frozen=True)
class Call:
    service: Service
    caller: Caller
    client: Stream
    trail: Trail
