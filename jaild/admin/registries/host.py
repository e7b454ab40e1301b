"""Asks the host's own tools for their settings."""

import os
import subprocess

from jaild.errors import JaildError


def output(*argv: str, check: bool = True, **variables: str) -> str:
    try:
        # From /, so that a project in the current folder has no say.
        env = os.environ | {"COLUMNS": "500", "npm_config_update_notifier": "false"} | variables
        done = subprocess.run(argv, cwd="/", env=env, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise JaildError("unavailable", f"The host's {argv[0]} could not be run ({error}). Install it.") from None
    if done.returncode and check:
        raise JaildError("unavailable", f"`{' '.join(argv)}` failed. Run it to see why, and repair its settings.")
    return done.stdout


def variable(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def proxy(setting: str) -> str:
    found = setting or variable("https_proxy", "HTTPS_PROXY")
    return f"http://{found}" if found and "://" not in found else found
