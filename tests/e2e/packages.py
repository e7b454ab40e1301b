"""Real packages, fetched once by the host's own pip and npm, and laid out to be served on loopback."""

import fcntl
import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

from tests.egress.servers import web_server
from tests.support import Host

_CACHE = Path("/var/cache/jaild-test")


def _once(fetch, *pins):
    directory = _CACHE / f"packages-{hashlib.sha256(' '.join(pins).encode()).hexdigest()[:12]}"
    _CACHE.mkdir(exist_ok=True)
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "ready").exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            fetch(directory, *pins)
            (directory / "ready").touch()
    return directory


def _run(directory, *command):
    done = subprocess.run(command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


def _fetch_from_pip(directory, sdist, *wheels):
    _run(directory, sys.executable, "-m", "pip", "download", f"--no-binary={sdist.split('==')[0]}", sdist, *wheels)
    for file in list(directory.iterdir()):
        project = directory / "simple" / file.name.split("-")[0].lower().replace("_", "-")
        project.mkdir(parents=True)
        file.rename(project / file.name)  # a folder's listing is an index page


def _fetch_from_npm(directory, *pins):
    (directory / "package.json").write_text("{}")
    _run(directory, "npm", "install", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund", *pins)
    for manifest in (*directory.glob("node_modules/*/package.json"), *directory.glob("node_modules/@*/*/package.json")):
        name = json.loads(manifest.read_bytes())["name"]
        with tarfile.open(directory / f"{name.replace('/', '+')}.tgz", "w:gz", compresslevel=1) as archive:
            archive.add(manifest.parent, "package")


@contextmanager
def _host_that_may_reach(server, variables):
    network = f'[network]\nallow = ["packages.test:{server.port}"]\nhosts = {{ "packages.test" = "127.0.0.1" }}\n'
    with Host(
        policy=network + "[env]\n" + "".join(f'{name} = "{value}"\n' for name, value in variables.items())
    ) as host:
        yield host


@contextmanager
def host_with_pip_index(sdist, *wheels):
    with web_server(_once(_fetch_from_pip, sdist, *wheels)) as server:
        variables = {"PIP_INDEX_URL": f"http://packages.test:{server.port}/simple", "PIP_TRUSTED_HOST": "packages.test"}
        with _host_that_may_reach(server, variables) as host:
            yield host


@contextmanager
def host_with_npm_registry(served, *pins):
    """`served` is an empty folder for the registry's pages, which hold its address."""
    fetched = _once(_fetch_from_npm, *pins)
    with web_server(served) as server:
        url = f"http://packages.test:{server.port}"
        for tarball in fetched.glob("*.tgz"):
            name = tarball.stem.replace("+", "/")
            manifest = json.loads((fetched / "node_modules" / name / "package.json").read_bytes())
            manifest["dist"] = {"tarball": f"{url}/{tarball.name}"}
            version = manifest["version"]
            (served / tarball.name).symlink_to(tarball)
            (served / name).parent.mkdir(exist_ok=True)
            page = {"name": name, "dist-tags": {"latest": version}, "versions": {version: manifest}}
            (served / name).write_text(json.dumps(page))
        with _host_that_may_reach(server, {"npm_config_registry": url, "npm_config_audit": "false"}) as host:
            yield host
