"""A front end takes seconds to start, so the tests share these three."""

import ssl
import subprocess

import pytest

from tests.frontend.http.service import PUBLIC_URL, SHARED_TOKEN, Service, ask, new_token
from tests.support import new_user


@pytest.fixture(scope="session")
def service(host):
    """As the flags default: tokens only."""
    with Service(host.socket) as running:
        yield running


@pytest.fixture(scope="session")
def open_service(host):
    """Needs no token, and is quick to give up on a client or a link."""
    with Service(host.socket, "--allow-unauthenticated", "--request-timeout", 1, "--link-lifetime", 2) as running:
        yield running


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """The certificate's file and its key's, in a directory that only root can enter."""
    directory = tmp_path_factory.mktemp("tls")
    files = directory / "cert.pem", directory / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=jaild-test"
    output = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]]
    subprocess.run(["openssl", *request.split(), *output], check=True, capture_output=True)
    return files


@pytest.fixture(scope="session")
def proxied(host, certificate):
    """As it would stand behind a proxy."""
    flags = ["--tls-cert", certificate[0], "--tls-key", certificate[1], "--user-header", "X-User"]
    flags += ["--public-url", f"{PUBLIC_URL}/mcp", "--allowed-host", "inner.example:8443"]
    tls = ssl.create_default_context(cafile=certificate[0])
    with Service(host.socket, *flags, env={"MCP_AUTH_TOKEN": SHARED_TOKEN, "MCP_TRANSPORT": "sse"}, tls=tls) as running:
        yield running


@pytest.fixture
def user(host):
    name = new_user()
    yield name
    ask(host, "stop_session", user=name)


@pytest.fixture
def token(host, user):
    return new_token(host, user)


@pytest.fixture(scope="session")
def any_user(host):
    return new_token(host, None)
