"""The store of saved output."""

import os

import pytest

from tests.support import Host, until


@pytest.fixture(scope="module")
def small_store():
    with Host(config='[host]\noutput_store = "8MiB"') as host:
        yield host, host.mcp()


def test_a_flooding_user_evicts_only_their_own_output(small_store):
    _, mcp = small_store
    saved = mcp.sh("seq 100000", user_id="quiet")["stdoutFile"]
    mcp.call("start_job", command="head -c 20M /dev/zero; echo done", wait_for="done", user_id="loud")
    for _ in range(4):
        mcp.sh("head -c 3M /dev/zero", user_id="loud")
    mcp.read(saved, length=2, user_id="quiet").has(content="1\n")
    assert mcp.sh("seq 100000", user_id="quiet")["stdoutFile"]
    mcp.call("stop_session", user_id="loud")


def test_evicted_output_frees_its_blocks_even_while_it_is_open(small_store):
    host, mcp = small_store
    name = os.path.basename(mcp.sh("head -c 3M /dev/zero")["stdoutFile"])
    (path,) = host.state.glob(f"output/*/{name}")
    with path.open("rb") as held:
        until(lambda: mcp.sh("head -c 3M /dev/zero") and not path.exists())
        assert os.fstat(held.fileno()).st_size == 0
