import bz2
import gzip
import io
import json
import lzma
import os
import subprocess
import tarfile
from pathlib import Path

import pytest
import trio

from tests.supervisor.helpers import exported, fails, leftovers, pieces, refused, sh, succeeds, tar_of
from tests.support import Host, new_user, until

AWKWARD_TREE = r"""
set -e
mkdir -p empty deep/er locked sticky
echo text > plain; printf '#!/bin/sh\n' > script; chmod 751 script; : > nothing
echo odd > $'new\nline'; echo odd > $'\xff\xfe'; echo odd > '-rf é 名'; echo long > "deep/$(printf 'n%.0s' {1..255})"
ln plain hard; ln -s plain soft; ln -s /etc/passwd absolute; ln -s ../../nowhere deep/dangling; mkfifo pipe
echo hidden > locked/file; chmod 0 locked/file; chmod 1777 sticky
truncate -s 100G sparse; echo middle | dd of=sparse bs=1M seek=70 conv=notrunc status=none
truncate -s 5M $'holes\xff'; echo end >> $'holes\xff'
touch -d '2001-02-03 04:05:06.123456789' plain deep; touch -h -d '1960-01-01 00:00:00.5' soft; chmod 0 locked
"""
FINGERPRINT = r"""
stat -c '%a' locked; chmod 700 locked; stat -c '%a' locked/file; chmod 600 locked/file
find . -mindepth 1 ! -type d -printf '%p %y %m %n %s %T@ %l\0' -o -printf '%p %m %T@\0' | sort -z | base64
find . -type f -size -10M -print0 | sort -z | xargs -0 sha256sum | base64
dd if=sparse bs=1M skip=70 count=1 status=none | sha256sum
"""
WHOLE = tar_of(("a", b"a" * 2000), ("b", b"b" * 2000))


async def test_export_and_import_keep_modes_times_links_holes_and_odd_names(service, root, name, tmp_path):
    await sh(root, name, AWKWARD_TREE)
    archive, twin = tmp_path / "files.tar", new_user()
    succeeds(service.cli("workspace", "export", name, archive))
    succeeds(service.cli("workspace", "import", twin, archive))
    assert archive.stat().st_size < 1 << 20 and archive.stat().st_mode & 0o777 == 0o600
    original = await sh(root, name, FINGERPRINT)
    assert original.startswith("0\n0\n") and await sh(root, twin, FINGERPRINT) == original

    (out := tmp_path / "out").mkdir()
    subprocess.run(["tar", "-xpf", archive, "-C", out], check=True, capture_output=True)
    by_gnu_tar = subprocess.run(["bash", "-c", FINGERPRINT], cwd=out, env={"LANG": "C.UTF-8"}, capture_output=True)
    assert by_gnu_tar.stdout.decode() == original


async def test_import_reads_what_gnu_tar_writes(root, name, tmp_path):
    subprocess.run(["bash", "-c", AWKWARD_TREE], cwd=tmp_path, check=True)
    made = subprocess.run(["tar", "-cSf", "-", "."], cwd=tmp_path, check=True, capture_output=True)
    await root.import_workspace(pieces(made.stdout), user=name)
    listed = "cat hard soft; stat -c '%s %h' sparse plain; dd if=sparse bs=1M skip=70 count=1 status=none | head -1"
    assert await sh(root, name, listed) == f"text\ntext\n{100 << 30} 1\n5 2\nmiddle\n"


async def test_paths_longer_than_the_kernel_takes_survive_the_round_trip(root, name):
    descend = "python3 -c \"import os\nfor _ in range(60): os.makedirs('d' * 200, exist_ok=True); os.chdir('d' * 200)\n"
    await sh(root, name, descend + "open('f', 'w').write('deep')\"")
    await root.import_workspace(pieces(await exported(root, name)), user=name, replace=True)
    assert await sh(root, name, descend + "print(open('f').read())\"") == "deep\n"


async def test_an_export_holds_no_setuid_file_and_names_what_it_left_out(service, root, name, tmp_path):
    await sh(root, name, "touch x; chmod 6755 x; python3 -c \"import socket as s; s.socket(s.AF_UNIX).bind('plug')\"")
    done = service.cli("workspace", "export", name, "-", text=False)
    with tarfile.open(fileobj=io.BytesIO(succeeds(done))) as archive:
        assert [(member.name, member.mode) for member in archive] == [("x", 0o755)]
    assert b"Left out 'plug'" in done.stderr


async def test_an_export_leaves_the_users_job_running(root, name):
    job = await root.start_job("while :; do date > now; done", user=name, timeout=30)
    await exported(root, name)
    assert (await root.read_job(job.id, user=name)).job.status == "running"
    await root.stop_session(user=name)


def test_a_failed_export_leaves_an_older_archive_alone(service, tmp_path):
    (archive := tmp_path / "old.tar").write_text("old")
    fails(service.cli("workspace", "export", "nobody-at-all", archive), "jaild workspace list")
    assert archive.read_text() == "old" and os.listdir(tmp_path) == ["old.tar"]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
async def test_import_takes_compressed_archives_and_checks_their_ends(root, name, compress):
    with refused("invalid_argument", "cut short"):
        await root.import_workspace(pieces(compress(WHOLE)[:-3]), user=name)
    await root.import_workspace(pieces(compress(WHOLE)), user=name)
    assert await sh(root, name, "ls") == "a\nb\n"


async def test_import_needs_replace_for_a_workspace_with_files(service, root, name):
    await root.write_file("old", "old", user=name)
    session = (await root.session(user=name)).id
    with refused("conflict", "--replace"):
        await root.import_workspace(pieces(WHOLE), user=name)
    assert (await root.session(user=name)).id == session
    succeeds(service.cli("workspace", "import", name, "-", "--replace", input=WHOLE, text=False))
    assert await sh(root, name, "ls") == "a\nb\n"


async def test_a_file_written_during_an_import_is_not_lost_without_replace(root, name):
    async def slowly():
        while not any(jail.kind == "transfer" for jail in await root.jails()):
            await trio.sleep(0.02)
        await root.write_file("meanwhile", "x", user=name)
        yield WHOLE

    with refused("conflict", "--replace"):
        await root.import_workspace(slowly(), user=name)
    assert await sh(root, name, "ls") == "meanwhile\n"


BAD_ARCHIVES = {
    "empty": ("invalid_argument", b""),
    "not tar": ("invalid_argument", b"hello\n" * 999),
    "cut inside a file": ("invalid_argument", WHOLE[:1000]),
    "cut between files": ("invalid_argument", WHOLE[:2560]),
    "cut inside a header": ("invalid_argument", WHOLE[:2600]),
    "a garbled header": ("invalid_argument", WHOLE[:2560] + b"x" + WHOLE[2561:]),
    "a zeroed header": ("invalid_argument", WHOLE[:2560] + bytes(512) + WHOLE[3072:]),
    "a name too long": ("invalid_argument", tar_of(("n" * 300, b""))),
    "dot dot": ("outside_workspace", tar_of(("a/../../tmp/x", b"x"))),
    "absolute": ("outside_workspace", tar_of(("/tmp/x", b"x"))),
    "through a link": ("outside_workspace", tar_of(("out", tarfile.SYMTYPE, "/tmp"), ("out/x", b"x"))),
    "a hard link out": ("outside_workspace", tar_of(("x", tarfile.LNKTYPE, "../../etc/passwd"))),
    "over the quota": ("workspace_full", gzip.compress(tar_of(("big", bytes(70 << 20))), 1)),
}


@pytest.mark.parametrize("case", BAD_ARCHIVES)
async def test_a_bad_archive_leaves_the_old_data_whole(service, root, case):
    code, archive = BAD_ARCHIVES[case]
    await root.write_file("old", case, user="importer")
    with refused(code, "unchanged"):
        await root.import_workspace(pieces(archive), user="importer", replace=True)
    assert await sh(root, "importer", "ls; cat old") == f"old\n{case}"
    assert not leftovers(service)


async def test_a_file_replaces_a_link_of_its_name_and_devices_are_left_out(root, name):
    archive = tar_of(("x", tarfile.SYMTYPE, "/tmp/x"), ("x", b"inside"), ("disk", tarfile.BLKTYPE, ""))
    (note,) = await root.import_workspace(pieces(archive), user=name)
    assert "'disk'" in note and await sh(root, name, "ls -F; cat x") == "x\ninside"


async def test_a_client_that_gives_up_imports_nothing(service, root, name):
    async def abandoned():
        yield WHOLE
        await trio.sleep(0.5)
        raise KeyError

    await root.write_file("old", "old", user=name)
    with pytest.raises(KeyError):
        await root.import_workspace(abandoned(), user=name, replace=True)
    until(lambda: not leftovers(service), "the draft to go")
    assert await sh(root, name, "ls") == "old\n"


async def test_resize_grows_and_shrinks_and_keeps_the_files(service, root, name):
    before = await sh(root, name, "head -c 10M /dev/urandom > data; sha256sum data")
    succeeds(service.cli("workspace", "resize", name, "1GiB"))
    await sh(root, name, "fallocate -l 500M big && rm big")
    assert (await root.resize_workspace(name, 32 << 20)).quota == 32 << 20
    assert await sh(root, name, "sha256sum data") == before
    assert (await root.run("fallocate -l 30M big", user=name)).status == "error"
    assert (await root.session(user=name)).disk_quota == 32 << 20


async def test_a_workspace_of_the_default_size_shrinks_to_a_small_one(client, name):
    before = await sh(client, name, "mkdir d{1..40}; for d in d*; do seq 50000 > $d/f; done; cat d*/f | sha256sum")
    await client.resize_workspace(name, 64 << 20)
    assert await sh(client, name, "cat d*/f | sha256sum") == before
    await client.purge_user(name)


async def test_a_size_that_the_files_do_not_fit_changes_nothing(service, root, name):
    before = await sh(root, name, "head -c 30M /dev/urandom > data; sha256sum data")
    for _ in ("mounted", "not mounted"):
        with refused("workspace_full", "unchanged"):
            await root.resize_workspace(name, 24 << 20)
        await root.stop_session(user=name)
    with refused("invalid_argument", "16 MiB"):
        await root.resize_workspace(name, 1)
    assert await sh(root, name, "sha256sum data") == before and not leftovers(service)


async def test_the_listing_shows_each_workspaces_state_and_size(service, root, name):
    await root.write_file("data", os.urandom(2 << 20), user=name)
    await root.with_tenant("other").session(user=name)
    listed = json.loads(succeeds(service.cli("workspace", "list", "--json")))
    mine, other = (each for each in listed if each["user"] == name)
    assert (mine["quota"], mine["active"], other["tenant"]) == (64 << 20, True, "other")
    assert other["host_bytes"] < 2 << 20 < mine["host_bytes"]
    assert "jaild-mcp" not in succeeds(service.cli("workspace", "list", "--tenant", "other"))


async def test_purge_ends_an_import_in_progress(service, root, name):
    async def interrupted():
        yield WHOLE
        while not any(jail.kind == "transfer" for jail in await root.jails()):
            await trio.sleep(0.02)
        with trio.CancelScope(shield=True):
            await root.purge_user(name)

    with refused("conflict", "stopped"):
        await root.import_workspace(interrupted(), user=name)
    assert name not in [each.user for each in await root.workspaces()] and not leftovers(service)


def test_an_image_made_ahead_serves_one_user_and_only_at_its_own_size():
    def spares():
        paths = Path(f"/proc/{host.process.pid}/fd").iterdir()
        return [os.stat(path).st_ino for path in paths if "/workspaces/#" in os.path.realpath(path)]

    with Host('[limits]\nworkspace = "32MiB"') as host:
        mcp = host.mcp()
        mcp.sh("echo first >f").prints("")
        (spare,) = until(spares, "a spare image")
        mcp.sh("sleep 0.1")
        until(lambda: "mkfs" not in subprocess.getoutput(f"ps -o comm= --ppid {host.process.pid}"), "its filesystem")
        mcp.sh("ls; echo second >f", user_id="second").prints("")
        assert spare in [image.stat().st_ino for image in (host.state / "workspaces").iterdir()]
        until(lambda: spares() not in ([], [spare]), "another")
        host.policy.write_text('[limits]\nworkspace = "48MiB"')
        assert host.cli("policy", "reload").returncode == 0
        mcp.sh("ls", user_id="third").prints("")
        assert sorted(image.stat().st_size >> 20 for image in (host.state / "workspaces").iterdir()) == [32, 32, 48]
        host.kill()
        host.start()
        host.mcp().sh("cat f", user_id="second").prints("second\n")


async def test_a_download_that_outlasts_its_session_asks_nothing_of_the_unmounted_volume():
    with Host() as host:
        async with host.client() as client:
            await client.write_file("file", "kept", user="al")
            async with client.open_file("file", user="al"):
                await client.stop_session(user="al")
                until(lambda: not host.loop_devices(), "the unmount")
            assert (await client.read_file("file", user="al")).data == b"kept"
        assert "Traceback" not in host.log.read_text()
