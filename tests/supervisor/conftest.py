import pytest

from tests.supervisor.helpers import SMALL
from tests.support import Host, new_user


@pytest.fixture(scope="session")
def service():
    """A supervisor apart from the shared one, with small workspaces."""
    with Host(SMALL) as running:
        yield running


@pytest.fixture
def root(service):
    client = service.client()
    yield client
    client.close()


@pytest.fixture
def name():
    return new_user()
