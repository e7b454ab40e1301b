"""A state directory or a backup as a release left it, in an archive. Its tokens open nothing but this fixture."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from tests.images import Store, busybox_layer, write_image
from tests.security.harness import Blocking
from tests.supervisor.owner import Owner
from tests.support import Host

STATES, BACKUPS = Path(__file__).with_name("states"), Path(__file__).with_name("backups")
# Every stored archive was made with these, so they may be added to but not changed.
OWNERS = [("jaild-mcp", "default"), ("jaild-mcp", "auth0|Zoë"), ("another", "default")]
FORKER = "forker"  # from format 2
INSTALLER = "installer"  # from format 3, with a layer and a paused sandbox
WRITABLE = '[system]\nimage = "busybox"\nwritable = true\n'
BINARY = bytes(range(256)) * 20
SCRIPT = "printf '#!/bin/sh\\necho ran\\n' > run.sh; chmod 750 run.sh; ln -s data/binary link; truncate -s 1G sparse"


def store(archive, part):
    """`part` is "state" or "backup"."""
    small = '[limits]\nworkspace = "16MiB"\n'
    with tempfile.TemporaryDirectory() as folder, Host(small, (images := Store(Path(folder))).config) as host:
        for tenant, user in OWNERS:
            with Blocking(host, tenant=tenant) as client:
                client.write_file("owner", f"{tenant} {user}", user=user)
                client.write_file("data/binary", BINARY, user=user)
                assert client.run(SCRIPT, user=user).status == "ok"
        with Blocking(host) as client:
            facts = {
                "saved output": client.run("seq 10000").stdout.file,
                "pinned token": client.create_token(OWNERS[1][1]),
                "revoked token": client.create_token(None),
            }
            client.revoke_token(facts["revoked token"])
            client.write_file("file", "", user="disabled")
            client.disable_user("disabled")
        forker = Owner(host, FORKER)
        forker.sh("echo first >f")
        forker.fork("side")
        forker.sh("echo side >f", "side")
        forker.sh("echo second >f")
        forker.restore("side")
        facts["forks"] = True
        facts["image"] = write_image(images.dir / "oci", busybox_layer())
        images.pull(f"oci:{folder}/oci:latest", "busybox")
        host.policy.write_text(small + WRITABLE)
        with Blocking(host) as client:
            client.reload()
            Owner(host, INSTALLER).sh("echo installed >/opt/f; rm /bin/yes; mv /etc/hosts /etc/moved")
            sandbox = client.create_sandbox(60, user=INSTALLER, allow=[], note=b"a note")
            Owner(host, INSTALLER).sh("echo lasting >/workspace/f", sandbox.name)
            client.pause_sandbox(sandbox.name, user=INSTALLER)
            facts["sandbox"] = [sandbox.name, sandbox.key]
        assert host.cli("backup", host.dir / "backup").returncode == 0
        host.stop()
        (host.dir / "facts.json").write_text(json.dumps(facts | {"stored": time.time()}))
        for image in host.state.glob("workspaces/*.img"):
            subprocess.run(["fallocate", "--dig-holes", image], check=True)
        archive.parent.mkdir(exist_ok=True)
        packing = ["--create", "--xz", "--sparse", "--sort=name", "--numeric-owner"]
        subprocess.run(["tar", *packing, "-f", archive, "-C", host.dir, part, "facts.json"], check=True)


def unpack(archive, host):
    """Into the host's folder, before it starts if this is its state. Dated now, or saved output would expire."""
    subprocess.run(["tar", "--extract", "--touch", "-f", archive, "-C", host.dir], check=True)
    return json.loads((host.dir / "facts.json").read_text())
