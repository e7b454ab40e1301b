"""Imports what many programs need, once, and then forks each jail. The arguments name libraries to import too.

It never runs a guest's code itself: everything after `serve` happens in a jail.
"""
# ruff: noqa: E402

import sys

STARTED_WITH = set(sys.modules)

import _signal  # type: ignore[import-not-found]
import os
from typing import Any

import python_main

STANDARD = (
    *("array", "bisect", "collections", "copy", "dataclasses", "datetime", "decimal", "enum", "fractions", "functools"),
    *("heapq", "itertools", "json", "math", "operator", "pathlib", "random", "re", "statistics", "string"),
    *("textwrap", "traceback", "unittest"),
)
# The standard modules read none of their settings from the environment.
STEERING = (b"sys.path", b"monkey")


def load_jaild(folders: list[int]) -> Any:
    """Programs must neither find these modules nor be given them in place of their own."""
    path, known = list(sys.path), set(sys.modules)
    package, *libraries = (f"/proc/self/fd/{fd}" for fd in folders)
    sys.path[:0] = libraries
    sys.modules["jaild"] = type(sys)("jaild")
    sys.modules["jaild"].__path__ = [package]
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]  # msgspec needs none, and it patches `typing`
    template = __import__("jaild.template").template
    sys.path[:] = path
    for name in set(sys.modules) - known:
        if name.partition(".")[0] not in sys.stdlib_module_names:
            del sys.modules[name]
    for folder in [folder for folder in sys.path_importer_cache if folder.startswith("/proc/")]:
        del sys.path_importer_cache[folder]
    for fd in folders:
        os.close(fd)
    return template


def reseed() -> None:
    """`random` and OpenSSL notice a fork by themselves."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)


def main() -> None:
    control, *folders = map(int, os.environ.pop("JAILD_DESCRIPTORS").split())
    ending = python_main.new_ending()
    del sys.path[0], sys.modules["python_main"]
    template = load_jaild(folders)
    preloaded = python_main.preload([*STANDARD, *sys.argv[1:]], STARTED_WITH)
    if "" in preloaded:
        sys.exit(f"one of these could not be imported: {' '.join(sys.argv[1:])}")
    steering = python_main.STEERING if sys.argv[1:] else STEERING
    python_main.OWN_FILES.add(__file__)
    compile("pass", "", "exec")  # the first call sets the compiler up

    program = template.serve(control)
    reseed()
    _signal.signal(_signal.SIGINT, _signal.default_int_handler)
    home = program.env["HOME"]
    for name, value in program.env.items():
        if home in value:  # the others are the template's too
            os.environ[name] = value
    python_main.start(program.path, program.env, preloaded, steering, ending)


if __name__ == "__main__":
    main()
