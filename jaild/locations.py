"""Where jaild's files are, in a checkout or an installed wheel, and on the host."""

import os
import sys

PACKAGE = os.path.dirname(os.path.abspath(__file__))
_DATA = PACKAGE if os.path.isdir(f"{PACKAGE}/policies") else os.path.dirname(PACKAGE)

POLICIES = f"{_DATA}/policies"
UNITS = f"{_DATA}/systemd"
RUNNERS = f"{PACKAGE}/guest/runners"

CONFIG = "/etc/jaild/jaild.toml"
DPKG_STATUS = "/var/lib/dpkg/status"
IMAGES = "/opt/jaild/images"
OPERATOR_LANGUAGES = "/etc/jaild/languages"
SOCKET = "/run/jaild/jaild.sock"
STATE = "/var/lib/jaild"
TOOLCHAINS = "/opt/jaild/toolchains"
CA_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem")
HIDDEN_FROM_THE_SERVICE = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")  # by ProtectHome= and PrivateTmp=


def toolchain(name: str) -> str:
    """Its folder's real path, since caches and conda's binaries record where they were made."""
    return os.path.realpath(f"{TOOLCHAINS}/{name}")


def modified(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def python_command(module: str, *arguments: str) -> list[str]:
    """The command that runs `module.main()` from this very copy of jaild, whatever the environment says."""
    code = f"import sys; sys.path.append(sys.argv.pop(1)); from {module} import main; main()"
    if not os.path.isdir(f"{PACKAGE}/policies"):  # a checkout must win over an installed copy
        code = code.replace("append(", "insert(0, ")
    return [sys.executable, "-I", "-c", code, os.path.dirname(PACKAGE), *arguments]
