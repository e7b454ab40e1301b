"""Shared fixtures. One supervisor under the default policy serves a whole process, and each test is a new user."""

import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.images import apt_repository, image_registry, images  # noqa: F401
from tests.support import Host, new_user

settings.register_profile(
    "jaild", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("jaild")
# A shell's `&` has it ignored, and so would each program to which a test sends a Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def host():
    with Host() as running:
        yield running


@pytest.fixture(scope="session")
def _front_end(host):
    return host.mcp()


@pytest.fixture
def user(_front_end):
    name = new_user()
    yield name
    _front_end.call("stop_session", user_id=name)


@pytest.fixture
def mcp(_front_end, user):
    _front_end.user = user
    return _front_end


@pytest.fixture
def client(host):
    connected = host.client()
    yield connected
    connected.close()
