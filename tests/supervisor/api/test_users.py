"""Disabling and purging a user."""

import pytest

from jaild.client import JaildError
from tests.supervisor.helpers import exported, refused, sh, succeeds
from tests.support import is_running, pids_of, unique_sleep, until


async def test_disabling_ends_the_users_work_and_keeps_their_files(service, root, name):
    await root.write_file("kept", "kept", user=name)
    await root.start_job(sleep := unique_sleep(), user=name)
    (pid,) = until(lambda: pids_of(sleep))
    succeeds(service.cli("user", "disable", name))
    assert not is_running(pid)
    with refused("not_allowed", "jaild user enable"):
        await root.run("true", user=name)
    assert b"kept" in await exported(root, name)
    await sh(root.with_tenant("other"), name, "true")
    await root.enable_user(name)
    assert await sh(root, name, "cat kept") == "kept"


async def test_purge_removes_files_saved_output_jobs_and_tokens(service, root, name):
    images, outputs = set(service.state.glob("workspaces/*")), set(service.state.glob("output/*"))
    saved = (await root.run("seq 100000 | tee file", user=name)).stdout.file
    await root.start_job(sleep := unique_sleep(), user=name)
    token, bystander = await root.create_token(name), await root.create_token(None)
    until(lambda: pids_of(sleep))
    succeeds(service.cli("user", "purge", name))
    assert (set(service.state.glob("workspaces/*")), set(service.state.glob("output/*"))) == (images, outputs)
    assert not pids_of(sleep)
    with refused("unauthenticated"):
        await root.with_token(token).identify()
    with refused("not_found"):
        await root.purge_user(name)
    with pytest.raises(JaildError):
        await root.read_file(saved, user=name)
    assert await sh(root.with_token(bystander), name, "ls -A") == ""
