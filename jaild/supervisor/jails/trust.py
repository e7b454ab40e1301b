"""The files by which a jail trusts a company's CA, and the CA of its policy's secrets."""

import os
from pathlib import Path

from jaild.errors import JaildError
from jaild.locations import CA_BUNDLES
from jaild.policy.network import NetworkPolicy
from jaild.protocol.orders import IMAGE_SETTINGS
from jaild.supervisor.base.tasks import in_thread
from jaild.supervisor.jails.blueprint import Root
from jaild.supervisor.network.issuer import Issuer

TRUSTED_CERTIFICATES = CA_BUNDLES[0]
ADDED_CERTIFICATES = "/etc/jaild-ca.crt"

_DARTS_CERTIFICATES = "/etc/pki/tls/certs/ca-bundle.crt"
_JAVA_STORES = ("/etc/ssl/certs/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts")


async def trust_files(root: Root, issuer: Issuer) -> dict[str, bytes]:
    if not (root.ca_bundle or root.secret_names or root.image):
        return {}
    authority = (await issuer.issued(root.secret_names)).authority if root.secret_names else b""
    files = await in_thread(_bundles, root.ca_bundle, authority)
    if root.image:  # whose own bundle may be missing, old, or rewritten by a guest
        return {in_image(path): files[path] for path in (TRUSTED_CERTIFICATES, ADDED_CERTIFICATES)}
    if authority and (stores := list(filter(os.path.exists, _JAVA_STORES))):
        files |= dict.fromkeys(stores, await issuer.java_store(files[TRUSTED_CERTIFICATES]))
    return files


def in_image(path: str) -> str:
    return f"{IMAGE_SETTINGS}/{os.path.basename(path)}"


def _bundles(ca_bundle: str, authority: bytes) -> dict[str, bytes]:
    try:
        added = NetworkPolicy(ca_bundle=ca_bundle).certificates().encode()
    except ValueError as error:
        raise JaildError("invalid_config", f"network.{error}. The operator must restore the file.") from None
    hosts_own = next((Path(path).read_bytes() for path in CA_BUNDLES if os.path.exists(path)), b"")
    # Programs parse the whole file each time, and ca_bundle is often the host's own.
    trusted = authority + (hosts_own if added in hosts_own else added + hosts_own)
    files = {TRUSTED_CERTIFICATES: trusted, ADDED_CERTIFICATES: authority + added}
    if os.path.exists(_DARTS_CERTIFICATES) or not os.path.exists(os.path.dirname(_DARTS_CERTIFICATES)):
        files[_DARTS_CERTIFICATES] = trusted  # a folder that is the host's takes no new file
    return files
