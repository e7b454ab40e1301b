"""The tests share two front ends and one process for each Python SDK. Each test is a new user, with a key."""

import socket
import ssl
import subprocess
from contextlib import ExitStack

import pytest

from jaild.client import SyncClient
from jaild.frontend.token_spelling import for_e2b
from tests.frontend.e2b.api import DOMAIN, Api
from tests.frontend.e2b.sdks import PINS, Driver, JavaScriptSdk, PythonSdk, variables
from tests.frontend.http.service import Service
from tests.support import new_user


@pytest.fixture(scope="session")
def wildcard(tmp_path_factory):
    """The files of a certificate for every preview, and of its key."""
    directory = tmp_path_factory.mktemp("wildcard")
    files = directory / "cert.pem", directory / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=jaild-test"
    names = f"subjectAltName=IP:127.0.0.1,DNS:*.{DOMAIN},DNS:api.{DOMAIN}"
    output = ["-addext", names, "-out", files[0], "-keyout", files[1]]
    subprocess.run(["openssl", *request.split(), *output], check=True, capture_output=True)
    return files


@pytest.fixture(scope="session")
def secure_service(host, wildcard):
    """Where `get_host` leads. The code interpreter of 2.31's time goes there whatever its variables say."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--e2b", "--bind", f"127.0.0.1:{port}", "--preview-domain", f"{DOMAIN}:{port}"]
    flags += ["--tls-cert", wildcard[0], "--tls-key", wildcard[1], "--allowed-host", f"api.{DOMAIN}"]
    with Service(host.socket, *flags, tls=ssl.create_default_context(cafile=wildcard[0])) as running:
        yield running


@pytest.fixture(scope="session")
def e2b_service(host, secure_service):
    """Plain HTTP, where the SDKs' variables lead."""
    with Service(host.socket, "--e2b", "--preview-domain", f"{DOMAIN}:{secure_service.port}") as running:
        yield running


@pytest.fixture(scope="session")
def drivers(wildcard):
    with ExitStack() as stack:
        trust = {"SSL_CERT_FILE": str(wildcard[0])}
        yield {version: stack.enter_context(Driver(pins, trust)) for version, pins in PINS.items()}


@pytest.fixture
def root(host):
    with SyncClient(host.socket) as client:
        yield client


@pytest.fixture
def user(root):
    yield (name := new_user())
    for each in root.sandboxes(user=name):
        root.delete_workspace(each.name, user=name)


@pytest.fixture
def api(e2b_service, root, user):
    return Api(e2b_service, for_e2b(root.create_token(user)))


@pytest.fixture
def stranger(e2b_service, root):
    """Another user of the same tenant."""
    return Api(e2b_service, for_e2b(root.create_token(new_user())))


def _python(drivers, api, variant):
    version, style = variant.split("-")
    return PythonSdk(drivers[version], version, style == "sync", variables(api.url, api.key))


@pytest.fixture(
    params=[
        "newest-async",
        "2.31-sync",
        pytest.param("newest-sync", marks=pytest.mark.long),
        pytest.param("2.31-async", marks=pytest.mark.long),
    ]
)
def sdk(request, drivers, api):
    """Each Python SDK in turn."""
    return _python(drivers, api, request.param)


@pytest.fixture(params=["newest-sync", pytest.param("newest-async", marks=pytest.mark.long)])
def newest(request, drivers, api):
    """For what 2.31 lacks, and what need not be tried with each."""
    return _python(drivers, api, request.param)


@pytest.fixture
def javascript(api, wildcard):
    return JavaScriptSdk(variables(api.url, api.key) | {"NODE_EXTRA_CA_CERTS": str(wildcard[0])})
