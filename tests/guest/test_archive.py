"""Large sparse files in archives, and what an archive cannot carry."""

import io
import os
import subprocess
import tarfile

import pytest

from jaild.guest.runners.archive.pack import sparse_header
from tests.supervisor.helpers import exported, pieces, refused, sh, tar_of

REAL_SIZE = 20 << 30


def sparse_member(stored, real_size=REAL_SIZE, **records):
    """The header, and the table of a file with `stored` bytes of data at 1 GiB."""
    member = tarfile.TarInfo("GNUSparseFile.0/12")
    sparse = {"major": "1", "minor": "0", "name": "big", "realsize": str(real_size)}
    member.pax_headers = {f"GNU.sparse.{key}": text for key, text in sparse.items()} | records
    member.size = 512 + stored
    return sparse_header(member) + f"2\n{1 << 30}\n{stored}\n{real_size}\n0\n".encode().ljust(512, b"\0")


def test_over_8_gib_of_sparse_data_has_a_header_that_other_readers_understand(tmp_path):
    with open(path := tmp_path / "a.tar", "wb") as file:
        file.write(sparse_member(9 << 30))
        file.seek(9 << 30, os.SEEK_CUR)
        file.write(tar_of(("next", b"x")))
    with tarfile.open(path) as archive:
        assert [(member.name, member.size) for member in archive] == [("big", REAL_SIZE), ("next", 1)]
    listed = subprocess.run(["tar", "-tvf", path], check=True, capture_output=True, text=True).stdout
    assert [line.split()[2::3] for line in listed.splitlines()] == [[str(REAL_SIZE), "big"], ["1", "next"]]


@pytest.mark.parametrize("records", [{"size": "1024"}, {"path": "GNUSparseFile.0/big"}], ids=["size", "path"])
async def test_a_record_of_the_stored_size_or_name_does_not_override_the_real_one(client, user, records):
    """Earlier releases wrote the first from 8 GiB of data up, and GNU tar writes both."""
    archive = sparse_member(512, **records) + b"data".ljust(512, b"\0") + tar_of(("next", b"x"))
    await client.import_workspace(pieces(archive), user=user)
    assert await sh(client, user, "stat -c '%n %s' *") == f"big {REAL_SIZE}\nnext 1\n"
    assert (await client.read_file("big", user=user, offset=1 << 30, length=4)).data == b"data"


async def test_sparse_data_past_the_file_s_end_is_refused(client, user):
    with refused("invalid_argument", "damaged"):
        await client.import_workspace(pieces(sparse_member(512, real_size=9) + bytes(2048)), user=user)


async def test_attributes_that_do_not_travel_are_named(client, user):
    await sh(client, user, "touch a b; chmod u+s a; python3 -c \"import os; os.setxattr('b', 'user.k', b'v')\"")
    setuid, attributes = await client.export_workspace(lambda _: client.identify(), user=user)
    assert "setuid" in setuid and "'a'" in setuid and "extended attributes of 'b'" in attributes
    member = tarfile.TarInfo("c")
    member.pax_headers = {"SCHILY.xattr.user.k": "v"}
    (note,) = await client.import_workspace(pieces(member.tobuf() + bytes(1024)), user=user, replace=True)
    assert "extended attributes of 'c'" in note
    with tarfile.open(fileobj=io.BytesIO(await exported(client, user))) as archive:
        assert archive.getnames() == ["c"]
