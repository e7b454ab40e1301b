"""One client or user cannot stall the supervisor, or take what is another's."""

import os
import socket

import msgspec
import pytest
import trio

from jaild.client import JaildError
from jaild.protocol import envelope, framing, operations
from tests.support import Host, until


def request(operation):
    return framing.encode(envelope.Request(envelope.VERSION, msgspec.Raw(msgspec.msgpack.encode(operation))))


def test_input_that_arrives_while_a_reply_waits_stalls_no_one(host, mcp):
    code = b"head -c 5000000 /dev/zero"
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(host.socket)
        sock.sendall(request(operations.Run(user=mcp.user, code=code, timeout=0.3, stream=True, more_stdin=True)))
        for _ in range(3):
            sock.sendall(framing.encode(envelope.Chunk(b"x")))
            mcp.sh("sleep 0.3; echo 1").prints("1\n")


async def test_stopping_a_session_drops_its_queued_file_operations(client, user):
    await client.write_file("f", b"a" * (8 << 20), user=user)
    outcomes = []

    async def edit():
        try:
            outcomes.append(await client.edit_file("f", "a", "a", replace_all=True, user=user))
        except JaildError as error:
            outcomes.append(error.code)

    async with trio.open_nursery() as nursery:
        for _ in range(40):
            nursery.start_soon(edit)
        while not outcomes:
            await trio.sleep(0.01)
        await client.stop_session(user=user)
    assert "conflict" in outcomes and set(outcomes) == {8 << 20, "conflict"}


@pytest.fixture(scope="module")
def small_store():
    with Host(config='[host]\noutput_store = "8MiB"\nmemory = "192MiB"') as host:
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


def test_the_hosts_memory_bound_is_not_blamed_on_the_jails_limit(small_store):
    small_store[1].python("x = b'x' * (400 << 20)").has(status="out_of_memory").notes("the host ran out of memory")
