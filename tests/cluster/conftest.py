"""One cluster of three hosts serves a whole file. A test that breaks it must mend it, or start one of its own."""

import pytest

from tests.cluster.rig.cluster import Cluster


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as running:
        yield running
