"""Runs as any Python starts in a jail, in place of the host's own. It imports nothing that start-up has not."""

import _frozen_importlib_external as machinery
import os
import sys

HERE = "/jaild/python"
DISTRIBUTIONS_PACKAGES = "/opt/distribution-python"
# A module, and the one whose `load(module, execute)` stands in for executing it.
ADAPTERS = {
    "matplotlib.font_manager": "jaild_fonts",
    "matplotlib._mathtext": "jaild_mathtext",
    "matplotlib.pyplot": "jaild_plots",
    **dict.fromkeys(("PIL.Image", "pandas", "polars", "plotly.io", "webbrowser"), "jaild_viewing"),
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from importlib.machinery import ModuleSpec
    from types import CodeType
    from typing import Any


class Adapting:
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        spec = machinery.PathFinder.find_spec(name, path, target) if name in ADAPTERS else None
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module
            loader.exec_module = lambda module: __import__(ADAPTERS[name]).load(module, lambda: execute(module))
        return spec


class ProjectLoader(machinery.SourceFileLoader):
    """Python checks bytecode by the source's size and whole second, which a quick edit leaves as they were."""

    def path_stats(self, path: str) -> "Mapping[str, Any]":
        cached = machinery.cache_from_source(path)
        if os.path.exists(cached) and os.stat(cached).st_mtime_ns < os.stat(path).st_mtime_ns:
            raise OSError("edited since it was compiled")  # the cue to use the source alone
        return super().path_stats(path)


class InstalledLoader(ProjectLoader):
    """Keeps the bytecode of installed packages after all, since uv and poetry compile none."""

    def get_code(self, fullname: str) -> "CodeType | None":
        if not sys.dont_write_bytecode:
            return super().get_code(fullname)
        sys.dont_write_bytecode = False
        try:
            return super().get_code(fullname)
        finally:
            sys.dont_write_bytecode = True


def writable_folder(path: str) -> machinery.FileFinder:
    if path.startswith(("/usr/", HERE)) or not os.path.isdir(path):
        raise ImportError("left to Python's own finders")
    return machinery.FileFinder(
        path,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (InstalledLoader if "/lib/python3" in path else ProjectLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


def is_distributions_program(path: str) -> bool:
    """Not pip, which would take the distribution's packages for installed."""
    return path.startswith(("/usr/", "/bin/", "/sbin/")) and not os.path.basename(path).startswith("pip")


sys.dont_write_bytecode = True  # pytest, too, keeps bytecode unless this is set
if sys.version_info >= (3, 10):  # noqa: UP036 (an image may have an older one)
    sys.meta_path.insert(0, Adapting())
sys.path_hooks.insert(0, writable_folder)
for folder in [folder for folder in sys.path_importer_cache if not folder.startswith(("/usr/", HERE))]:
    del sys.path_importer_cache[folder]
if HERE not in sys.path:  # PYTHONPATH was replaced, and the adapters are still needed
    sys.path.append(HERE)
if is_distributions_program(getattr(sys, "argv", [""])[0]):
    sys.path.append(DISTRIBUTIONS_PACKAGES)
