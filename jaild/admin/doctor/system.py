"""Proves a policy's image and writable system. The probes are shell scripts, since an image may have no Python."""

import os
import secrets

from jaild.admin.doctor import cures
from jaild.admin.doctor.findings import Finding, judge
from jaild.client import Client
from jaild.errors import JaildError

_CONFINED = "CapEff: 0000000000000000 NoNewPrivs: 1 Seccomp: 2"
_STATUS = (
    "while read -r key value; do case $key in CapEff: | NoNewPrivs: | Seccomp:) echo $key $value; esac; "
    "done </proc/self/status; while read -r _ _ count; do echo uids: $count; done </proc/self/uid_map"
)
_OVERLAY = "The kernel must have overlayfs, and for a writable system be Linux 5.19 or later."


async def image(client: Client, user: str, name: str) -> Finding:
    usr = os.stat("/usr")
    script = f"{_STATUS}; [ -w /usr ] || [ -w /etc ] || echo read-only; stat -L -c %d:%i /usr 2>/dev/null; :"
    said = await _say(client, script, user, scratch=True)
    sound = said.startswith(f"{_CONFINED} uids: 1 read-only") and not said.endswith(f" {usr.st_dev}:{usr.st_ino}")
    proof = f"{name} takes the place of the host's /usr, in a jail as confined as any"
    return judge("image", sound, proof, f"a jail of {name} reported: {said[:300]}", f"{_OVERLAY} {cures.LOG}")


async def writable(client: Client, user: str) -> Finding:
    path = f"/usr/{secrets.token_hex(8)}"
    exists = f"[ -e {path} ] && echo there || echo gone"
    said = [await _say(client, f"sudo sh -c 'id -u && : >{path} && chown 0:0 {path} && {_STATUS}'", user)]
    await client.stop_session(user=user)
    said += [await _say(client, exists, user), await _say(client, exists, user, scratch=True)]
    await client.stop_session(user=user, reset_system=True)
    said.append(await _say(client, exists, user))
    return judge(
        "writable",
        said == [f"0 {_CONFINED} uids: 1", "there", "gone", "gone"],
        "sudo wrote to /usr with one uid and no capability; that outlived its session, in its workspace alone",
        f"under sudo, in the next session, without the workspace and after a reset, jails reported: {said}",
        f"{_OVERLAY} {cures.LOG}",
    )


async def _say(client: Client, script: str, user: str, scratch: bool = False) -> str:
    result = await client.run(script, user=user, scratch=scratch)
    if result.status != "ok":
        last = " ".join([*result.stderr.text.strip().splitlines()[-1:], *result.notes])
        raise JaildError("unavailable", f"The probe ended as {result.status} ({last}). Pull the image again.")
    return " ".join(result.stdout.text.split())
