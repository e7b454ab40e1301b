"""Whatever a resized workspace can hold fits the image that an import makes."""

import os
import subprocess

import pytest

from tests.supervisor.helpers import exported, pieces, sh
from tests.support import new_user

MIB = 1 << 20
FILLS = {
    "data": "cat /dev/zero | tr '\\0' x > data",
    "files": "mkdir d; cd d; for name in {1..40000}; do : > $name || break; done",
    "small files": "mkdir d; cd d; head -c 400M /dev/zero | tr '\\0' x | split -b 9000 -a 5",
}
LISTING = "find . -type f -printf '%p %s\\n' | sort | sha256sum"


async def fill_and_import(root, name, size, fill, *, purge):
    filled = await root.run(FILLS[fill], user=name, timeout=200)
    assert "No space left" in filled.stderr.text
    before, archive = await sh(root, name, LISTING), await exported(root, name)
    if purge:
        await root.purge_user(name)
    if purge and size != 64 * MIB:  # the policy's
        await root.session(user=name)
        await root.resize_workspace(name, size)
    await root.import_workspace(pieces(archive), user=name, replace=True)
    assert await sh(root, name, LISTING) == before
    await root.purge_user(name)


@pytest.mark.parametrize(
    ("sizes", "fill", "purge"),
    [
        ((16, 64), "data", True),
        pytest.param((200, 64), "files", True, marks=pytest.mark.long),
        pytest.param((16, 65), "small files", False, marks=pytest.mark.long),
        pytest.param((2048, 48), "small files", True, marks=pytest.mark.long),
        pytest.param((256,), "data", True, marks=pytest.mark.long),
    ],
    ids=str,
)
async def test_a_full_workspace_imports_its_own_export_after_a_resize(root, name, sizes, fill, purge):
    await root.write_file("first", "", user=name)
    for size in sizes:
        await root.resize_workspace(name, size * MIB)
    await fill_and_import(root, name, sizes[-1] * MIB, fill, purge=purge)


@pytest.mark.parametrize(
    ("first", "then", "fill"), [(16, 40, "data"), pytest.param(200, 24, "files", marks=pytest.mark.long)]
)
async def test_so_does_one_that_an_earlier_release_made(service, root, first, then, fill):
    before = set((service.state / "workspaces").glob("*.img"))
    await root.write_file("first", "", user=(name := new_user()))
    await root.stop_session(user=name)
    (image,) = set((service.state / "workspaces").glob("*.img")) - before
    os.truncate(image, first * MIB)
    layout = "-q -F -m0 -T default -b4096 -i8192 -I256 -O ^resize_inode -Jsize=4"
    subprocess.run(["mkfs.ext4", *layout.split(), image], check=True)
    await root.resize_workspace(name, then * MIB)
    await fill_and_import(root, name, then * MIB, fill, purge=False)
