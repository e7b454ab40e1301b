"""Makes an image of the host's distribution from the host's apt sources, with mmdebstrap."""

import os
import re
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from jaild.admin import apt_host, apt_sources
from jaild.admin.apt_host import HostApt
from jaild.admin.images import programs, tree
from jaild.admin.images.adding import FOR_APT, Added, add
from jaild.admin.images.budget import Budget
from jaild.admin.images.store import Shelf
from jaild.admin.images.workshop import DRAFT, HOME
from jaild.admin.policies import may_be_a_token
from jaild.errors import JaildError, quote
from jaild.policy.config import Config
from jaild.policy.images import Digest, Manifest
from jaild.policy.sizes import Size

FOR_AN_AGENT = (
    *("python3", "python3-pip", "python3-venv", "python-is-python3", "nodejs", "git", "curl", "wget"),
    *("ca-certificates", "netbase", "tzdata", "procps", "less", "file", "jq", "ripgrep", "sqlite3", "make", "patch"),
    *("unzip", "zip", "xz-utils", "bzip2", "apt-utils"),
)
# A nodejs from Node's own makers holds npm, and conflicts with the distribution's package of it.
_ADD_NPM = """test -L "$1/usr/bin/npm" || env --unset=TMPDIR APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" \
    apt-get --yes -o DPkg::Chroot-Directory="$1" install npm"""
_ENV = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"} | FOR_APT


class _Named(Struct):
    digest: Digest


def bootstrap(config: Config, name: str, include: list[str], minimal: bool, max_size: Size) -> Added:
    for package in include:
        if not re.fullmatch(r"[a-z0-9][A-Za-z0-9+.:=/~-]*", package):
            raise JaildError("invalid_argument", f"{quote(package)} is not a package's name. Write --include a,b,c.")
    host = apt_host.read()
    packages = [*(() if minimal else FOR_AN_AGENT), *include]
    choices = [f"--include={package}" for package in packages] + ([] if minimal else [f"--customize-hook={_ADD_NPM}"])
    return add(config, name, max_size, ["mmdebstrap"], lambda shelf, budget: _make(shelf, budget, host, choices))


def _make(shelf: Shelf, budget: Budget, host: HostApt, choices: list[str]) -> str:
    workshop = shelf.workshop()
    workshop.do(lambda: _install(host, choices, budget), type(None), online=True, home=_access(host), as_root=True)
    workshop.do(lambda: _settle(host), type(None), as_root=True)
    contents = workshop.do(lambda: tree.finish(budget), tree.Contents, as_root=True)
    manifest = Manifest(
        digest=workshop.do(lambda: _Named(tree.digest()), _Named).digest,
        reference=f"bootstrap:{host.release.replace(' ', '/')}",
        created=time.time(),
        size=contents.size,
        env=_ENV,
        passwd=contents.passwd,
        group=contents.group,
    )
    if manifest.digest not in shelf.digests():
        shelf.add(workshop, manifest, contents.apt)
    return manifest.digest


def _access(host: HostApt) -> dict[str, bytes]:
    """How the host reaches its sources. These files lie outside the image, so no password is ever in it."""
    settings = host.shared_settings() | {"Dir::Etc::netrc": f"{HOME}/auth.conf", "APT::Sandbox::User": "root"}
    for url in (urlsplit(source.uri) for source in host.sources):
        if url.hostname:
            settings[f"Acquire::{url.scheme}::Proxy::{url.hostname}"] = host.proxy(url.geturl()) or "DIRECT"
    home = {}
    if os.path.isfile(bundle := host.ca_bundle()):
        settings["Acquire::https::CaInfo"], home["ca.crt"] = f"{HOME}/ca.crt", Path(bundle).read_bytes()
    # apt leaves a file: source's packages where they are, and dpkg would look for them inside the image.
    sources = [replace(source, uri=re.sub("^file:", "copy:", source.uri)) for source in host.sources]
    texts = {
        "apt.conf": apt_host.as_settings(settings),
        "auth.conf": "".join(apt_host.as_login(uri, *login) for uri, login in host.logins.items()),
        "host.sources": apt_sources.as_text(sources),
        "host.asc": host.keys,
    }
    return home | {name: os.fsencode(text) for name, text in texts.items()}


def _install(host: HostApt, choices: list[str], budget: Budget) -> None:
    options = ["--mode=root", "--variant=apt", "--format=directory", "--dpkgopt=force-unsafe-io"]
    options += ["--skip=check/qemu,chroot/mount/sys,cleanup/apt/lists", f'--aptopt=#include "{HOME}/apt.conf";']
    options += [f"--keyring={HOME}/host.asc"] * bool(host.keys) + choices
    programs.run(
        ["mmdebstrap", *options, "", f"{DRAFT}/{tree.ROOT}", f"{HOME}/host.sources"],
        "Check the packages' names, and that `apt-get update` works on the host for every source.",
        budget,
        fills=tree.ROOT,
        title=f"installing {host.release} from the host's apt sources",
    )


def _settle(host: HostApt) -> None:
    """Replace what mmdebstrap needed, or took from the host, with what a jail needs."""
    for pattern in (
        "apt/apt.conf.d/99mmdebstrap",
        "apt/sources.list",
        "apt/sources.list.d/*",
        "resolv.conf",
        "hostname",
    ):
        for path in Path(tree.inside("/etc")).glob(pattern):
            path.unlink()
    sources = [replace(source, uri=uri) for source in host.sources if (uri := _in_image(source.uri))]
    tree.put("/etc/apt/sources.list.d/host.sources", apt_sources.as_text(sources))
    servers = {urlsplit(source.uri).netloc: urlsplit(_in_image(source.uri)).netloc for source in host.sources}
    servers |= {urlsplit(source.uri).netloc: "" for source in host.sources if not _in_image(source.uri)}
    for path in list(Path(tree.inside("/var/lib/apt/lists")).glob("*_*")):  # each is named for its URL
        server, _, rest = path.name.partition("_")
        if servers.get(server):
            path.rename(path.with_name(f"{servers[server]}_{rest}"))
        else:
            path.unlink()
    if host.keys:
        tree.put("/etc/apt/trusted.gpg.d/host.asc", host.keys)
    small = {"APT::Install-Recommends": "false", "Acquire::Languages": "none", "Acquire::GzipIndexes": "true"}
    tree.put("/etc/apt/apt.conf.d/01host", apt_host.as_settings(host.shared_settings() | small))
    tree.put("/etc/pip.conf", "[global]\nbreak-system-packages = true\nroot-user-action = ignore\n")


def _in_image(uri: str) -> str:
    """Empty for a source that no jail reaches, or whose URL may hold a token."""
    return "" if any(map(may_be_a_token, urlsplit(uri).path.split("/"))) else apt_host.in_jail(uri)
