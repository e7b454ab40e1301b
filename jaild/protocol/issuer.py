"""What the supervisor asks of the issuer, which makes certificates. Root parses none of the answers."""

from msgspec import Struct


class Issue(Struct, tag=True):
    """Make a new CA, and have it sign one certificate for these names. The answer is `Issued`."""

    names: tuple[str, ...]


class Issued(Struct, frozen=True):
    authority: bytes  # the CA's certificate, for jails. Its key is not kept
    identity: bytes  # the signed certificate and its key, for the relay


class ForJava(Struct, tag=True):
    """Put these PEM certificates into a trust store. The answer is its bytes."""

    certificates: bytes
