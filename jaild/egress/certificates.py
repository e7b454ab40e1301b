"""The certificate with which the relay stands in for the hosts of a policy's secrets."""

import base64
import hashlib
import re
import struct
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from jaild.protocol.issuer import Issued

_LIFE = timedelta(days=3650)  # only one supervisor's jails ever trust it
_USES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement"),
    *("key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


def issue(names: tuple[str, ...]) -> Issued:
    """The CA signs nothing else, so trusting it is trusting these names alone, in every runtime."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now = datetime.now(UTC)

    def signed(subject: str, of: ec.EllipticCurvePrivateKey, use: str, *extensions: x509.ExtensionType) -> bytes:
        builder = (
            x509.CertificateBuilder()
            .issuer_name(_name("jaild secrets CA"))
            .subject_name(_name(subject))
            .public_key(of.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _LIFE)
            .add_extension(x509.BasicConstraints(ca=of is ca_key, path_length=0 if of is ca_key else None), True)
            .add_extension(x509.KeyUsage(**{each: each == use for each in _USES}), True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(of.public_key()), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False)
        )
        for extension in extensions:
            builder = builder.add_extension(extension, False)
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM)

    hosts = x509.SubjectAlternativeName(map(x509.DNSName, names))
    own = signed(
        "jaild relay", key, "digital_signature", hosts, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    )
    return Issued(
        authority=signed("jaild secrets CA", ca_key, "key_cert_sign"),
        identity=own + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )


def java_store(bundle: bytes) -> bytes:
    """In Java's own format. No PKCS #12 file opens both without a password and with the one that tools assume."""
    found = re.findall(rb"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----", bundle)
    store = struct.pack(">III", 0xFEEDFEED, 2, len(found))  # the format's mark and version
    for number, der in enumerate(map(base64.b64decode, found)):
        # A trusted certificate: its alias, the time when it was added, its type and its length.
        store += struct.pack(">IH8sQH5sI", 2, 8, b"ca-%05d" % number, 0, 5, b"X.509", len(der)) + der
    return store + hashlib.sha1("changeit".encode("utf-16-be") + b"Mighty Aphrodite" + store).digest()


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])
