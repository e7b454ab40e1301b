"""A throwaway CA, and certificates that serve both ends of a connection."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_PEM = serialization.Encoding.PEM
_VALID = timedelta(days=365)  # each way, for the hosts whose clocks are wrong


class Authority:
    def __init__(self):
        self._key = ec.generate_private_key(ec.SECP256R1())
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # signs certificates, CRLs
        self._pem = self._sign("rig", self._key, x509.BasicConstraints(ca=True, path_length=0), usage)

    def issue(self, folder, name, address):
        """Writes ca.pem, NAME.pem and NAME.key there."""
        key = ec.generate_private_key(ec.SECP256R1())
        addresses = [x509.IPAddress(ipaddress.ip_address(address))]
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        (folder / "ca.pem").write_bytes(self._pem)
        (folder / f"{name}.pem").write_bytes(self._sign(name, key, x509.SubjectAlternativeName(addresses), usage))
        (folder / f"{name}.key").touch(0o600)
        (folder / f"{name}.key").write_bytes(
            key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )

    def _sign(self, name, key, *extensions):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            _named("rig"), _named(name), key.public_key(), x509.random_serial_number(), now - _VALID, now + _VALID
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def client_context(folder, name=None):
    """It trusts the CA in that folder, and shows the certificate `name`."""
    context = ssl.create_default_context(cafile=folder / "ca.pem")
    if name:
        context.load_cert_chain(folder / f"{name}.pem", folder / f"{name}.key")
    return context


def _named(name):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
