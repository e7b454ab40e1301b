"""A download is one version of a file."""

import subprocess
import sys
from contextlib import AsyncExitStack

import pytest
import trio

from jaild.client import JaildError
from jaild.guest.downloads import MAX_DOWNLOADS
from tests.support import ROOT, until

SIZE = 5 << 20
MAKE = f"head -c {SIZE} /dev/zero | tr '\\0' A >f; tr A B <f >b; touch -d yesterday f"


async def interrupted(client, user, command):
    """Runs `command` after the first piece."""
    await client.run(MAKE, user=user)
    pieces = client.download("f", user=user)
    first = await anext(pieces)
    assert (await client.run(command, user=user)).status == "ok"
    return first + b"".join([piece async for piece in pieces])


@pytest.mark.parametrize("command", ["mv b f", "rm f", "echo more >>f", "ln f g; chmod 600 f; touch f"])
async def test_a_download_outlasts_what_leaves_its_bytes_alone(client, user, command):
    assert await interrupted(client, user, command) == b"A" * SIZE


@pytest.mark.parametrize(
    "command",
    [
        "cp b f",
        "cat b b >f",
        "truncate -s 3M f",
        "touch -r f b; cp -p b f",
        "python3 -c \"import mmap; f = open('f', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] = m[-1] = 66\"",
    ],
)
async def test_a_file_that_is_rewritten_in_place_is_refused(client, user, command):
    with pytest.raises(JaildError, match="changed 'f' in place") as caught:
        await interrupted(client, user, command)
    assert caught.value.code == "conflict"


async def test_a_log_that_never_rests_is_downloaded(client, user):
    job = await client.start_job("echo a >f; echo up; while :; do echo a >>f; sleep .01; done", user=user, timeout=30)
    await client.read_job(job.id, user=user, wait=30)
    data = b"".join([piece async for piece in client.download("f", user=user)])
    assert data and data == b"a\n" * (len(data) // 2)


@pytest.mark.long
async def test_a_file_that_is_emptied_and_filled_without_rest_is_whole_or_refused(client, user):
    await client.run(f"{MAKE}; cp f a", user=user)
    job = await client.start_job("echo up; while :; do cat a >f; cat b >f; done", user=user, timeout=30)
    await client.read_job(job.id, user=user, wait=30)
    try:
        data = b"".join([piece async for piece in client.download("f", user=user)])
    except JaildError as error:
        assert error.code == "conflict"
    else:
        assert (len(data), len(set(data))) == (SIZE, 1)


async def test_open_downloads_are_bounded(client, user):
    await client.run("echo >f; touch -d yesterday f", user=user)
    async with AsyncExitStack() as stack:
        for _ in range(MAX_DOWNLOADS):
            await stack.enter_async_context(client.open_file("f", user=user))
        with pytest.raises(JaildError, match="downloads open"):
            await anext(client.download("f", user=user))


VICTIM = """
import sys, trio
from jaild.client import Client

async def endless():
    yield bytes(5 << 20)
    print(flush=True)
    await trio.sleep(60)

async def main(client, user):
    async with client.open_file("f", user=user):
        await client.upload("new", endless(), user=user)

trio.run(main, Client(sys.argv[1]), sys.argv[2])
"""


def test_a_client_that_dies_leaves_nothing_held(host, mcp):
    async def used():
        async with host.client() as client:
            return (await client.session(user=mcp.user)).disk_used

    mcp.sh(MAKE)
    command = [sys.executable, "-c", VICTIM, host.socket, mcp.user]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as victim:
        try:
            victim.stdout.readline()
            mcp.sh("rm f b")
            assert trio.run(used) > SIZE + (3 << 20)
        finally:
            victim.kill()
    until(lambda: trio.run(used) < 1 << 20, "the room to be free")
