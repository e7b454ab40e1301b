"""This host's certificate, the store's keys, and all that is derived from the cluster's secret."""

import hashlib
import hmac
import os
import re
import ssl
from pathlib import Path
from typing import NoReturn

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from msgspec import Struct

from jaild import accounts
from jaild.errors import JaildError
from jaild.policy import tomlfile
from jaild.policy.cluster import Cluster


class _Secrets(Struct, frozen=True):
    secret: str
    access_key_id: str  # without keys, restic would ask a cloud's metadata address for some
    secret_access_key: str
    region: str = "us-east-1"

    def __post_init__(self) -> None:
        if len(self.secret) < 32:
            raise ValueError("secret must have at least 32 characters; `openssl rand -hex 32` makes one")
        for key in ("access_key_id", "secret_access_key", "region"):
            if not re.fullmatch("[!-~]+", getattr(self, key)):
                raise ValueError(f"{key} must be as the store gave it, with no spaces")


class Credentials:
    def __init__(self, settings: Cluster) -> None:
        for path in (settings.ca, settings.certificate, settings.key, settings.secrets):
            _require_readable(path, private=path in (settings.key, settings.secrets))
        secrets = tomlfile.convert(settings.secrets, tomlfile.read(settings.secrets), _Secrets)
        self._settings, self._secret = settings, secrets.secret.encode()
        self.store_environment = {
            "AWS_ACCESS_KEY_ID": secrets.access_key_id,
            "AWS_SECRET_ACCESS_KEY": secrets.secret_access_key,
            "AWS_DEFAULT_REGION": secrets.region,
            "RESTIC_PASSWORD": self.derive("restic").hex(),
        }
        self.for_etcd, self.to_dial = self._tls(ssl.PROTOCOL_TLS_CLIENT), self._tls(ssl.PROTOCOL_TLS_CLIENT)
        self.to_listen = self._tls(ssl.PROTOCOL_TLS_SERVER)
        self.to_listen.minimum_version, self.to_listen.num_tickets = ssl.TLSVersion.TLSv1_3, 0
        own = x509.load_pem_x509_certificates(Path(settings.certificate).read_bytes())[0]
        self.fingerprint = fingerprint(own.public_bytes(Encoding.DER))

    def derive(self, *purpose: object) -> bytes:
        return hmac.digest(self._secret, "\0".join(map(str, purpose)).encode(), "sha256")

    def _tls(self, side: ssl._SSLMethod) -> ssl.SSLContext:
        def refuse_to_prompt() -> NoReturn:
            raise ValueError("the key is encrypted")

        settings, context = self._settings, ssl.SSLContext(side)
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(settings.ca)
            context.load_cert_chain(settings.certificate, settings.key, refuse_to_prompt)
        except (OSError, ValueError) as error:
            problem = f"[cluster] cannot use {settings.ca}, {settings.certificate} and {settings.key} ({error})"
            cure = "Give the CA's certificate, this host's, and its unencrypted key, all as PEM"
            raise JaildError("invalid_config", f"{problem}. {cure}.") from None
        return context


def fingerprint(certificate: bytes) -> str:
    return hashlib.sha256(certificate).hexdigest()


def _require_readable(path: str, private: bool) -> None:
    if not os.access(path, os.R_OK):
        cure = f"Put it there, and run `chgrp {accounts.CLUSTER}` and `chmod 640` on it"
        raise JaildError("invalid_config", f"The account {accounts.CLUSTER} cannot read {path}. {cure}.")
    if private and os.stat(path).st_mode & 0o006:
        cure = f"Run `chgrp {accounts.CLUSTER}` and `chmod 640` on it"
        raise JaildError("invalid_config", f"Every account has access to {path}. {cure}.")
