from contextlib import closing

import pytest

from tests.project.folders import Pair


@pytest.fixture
def pair(host, user, tmp_path):
    with closing(Pair(host, user, tmp_path / "shop")) as both:
        yield both
