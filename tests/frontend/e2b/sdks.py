"""E2B's real SDKs, each in a process of its own, since two versions cannot share one."""

import fcntl
import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.frontend import node_tools

PINS = {
    "newest": ("e2b==2.68.0", "e2b-code-interpreter==2.11.15"),
    "2.31": ("e2b==2.31.0", "e2b-code-interpreter==2.8.1"),
}
_CACHE = Path("/var/cache/jaild-test")
_DRIVER = Path(__file__).with_name("driver.py")
_PRELUDE = """
import assert from 'node:assert/strict'
import * as e2b from 'e2b'
import { Sandbox } from 'e2b'
import { Sandbox as Interpreter } from '@e2b/code-interpreter'
const given = JSON.parse(process.env.GIVEN)
"""


@functools.cache
def installed(*pins):
    """The folder that holds these packages."""
    directory = _CACHE / f"python-{hashlib.sha256(repr((pins, sys.version_info[:2])).encode()).hexdigest()[:12]}"
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "ready").exists():
            shutil.rmtree(directory / "site", ignore_errors=True)
            command = [sys.executable, "-m", "pip", "install", "--target", directory / "site", *pins]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            assert done.returncode == 0, f"pip install failed in {directory}: {done.stderr[-2000:]}"
            (directory / "ready").touch()
    return directory / "site"


def variables(url, key):
    """An SDK falls back to its maker's cloud for any address that is not set."""
    urls = dict.fromkeys(("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"), url)
    return urls | {"E2B_DOMAIN": "localhost", "E2B_API_KEY": key}


class Driver:
    """One process with these packages, which runs script after script. It inherits no variable, such as a proxy."""

    def __init__(self, pins, env=None):
        command = [sys.executable, "-I", "-S", _DRIVER, installed(*pins)]
        env = {"PATH": os.defpath} | variables("http://127.0.0.1:1", "e2b_0") | (env or {})
        self._process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.kill()

    def run(self, script, sync, env, given):
        order = {"script": textwrap.dedent(script), "sync": sync, "env": env, "given": given}
        print(json.dumps(order), file=self._process.stdin, flush=True)
        try:
            outcome = json.loads(self._process.stdout.readline())
        except BaseException:  # its answer would be taken for the next script's
            self._process.kill()
            raise
        assert "error" not in outcome, outcome["error"]
        return outcome["result"]


class PythonSdk:
    """Runs a script that is written for the async SDK; for the sync one, its `await` and `async` are taken out.

    A script has `e2b`, `Sandbox`, `Interpreter` (the code interpreter's Sandbox), `SYNC`, the helpers `raises` and
    `until` of driver.py, and the keyword arguments. What it assigns to `result` is returned.
    """

    def __init__(self, driver, version, sync, env):
        self._driver, self.version, self.sync, self.env = driver, version, sync, env

    def __call__(self, script, **given):
        return self._driver.run(script, self.sync, self.env, given)


class JavaScriptSdk:
    """Runs a module that has `assert`, `e2b`, `Sandbox`, `Interpreter` and `given`. Returns what it prints."""

    def __init__(self, env):
        self.env = env

    def __call__(self, script, **given):
        done = subprocess.run(
            [*node_tools.node_command(), "--input-type=module"],
            input=f"{_PRELUDE}{script}\nprocess.stdout.write('', () => process.exit())",
            env=self.env | {"GIVEN": json.dumps(given)},
            cwd=node_tools.modules().parent,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout
