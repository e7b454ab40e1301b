"""The issuer's process. It makes certificates for the supervisor, and ends with the CA's key."""

from contextlib import suppress

import msgspec

from jaild.linux.privileges import becoming
from jaild.protocol.framing import BlockingChannel, inherited_socket
from jaild.protocol.issuer import ForJava, Issue
from jaild.protocol.relay import RELAY_UID

_REQUEST: msgspec.msgpack.Decoder[Issue | ForJava] = msgspec.msgpack.Decoder(Issue | ForJava)


def main() -> None:
    with becoming(RELAY_UID, RELAY_UID):
        from jaild.egress.certificates import issue, java_store

        java_store(issue(("example.org",)).authority)  # the library imports more of itself on first use
    supervisor = BlockingChannel(inherited_socket())
    with suppress(EOFError):
        while request := supervisor.receive(_REQUEST):
            supervisor.send(issue(request.names) if isinstance(request, Issue) else java_store(request.certificates))
