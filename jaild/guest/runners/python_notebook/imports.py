"""Keeps a context's imports true to the workspace, which changes under it and may shadow IPython's own modules."""

import importlib
import os
import re
import site
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from jaild_results import note
from python_main import add_user_site

_HOME = os.environ["HOME"]
_IMPORT = re.compile(r"(?:^|[;:])[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_LOADED_LATE = {  # by IPython
    *("asttokens", "decorator", "executing", "jedi", "parso", "pexpect", "prompt_toolkit", "psutil", "ptyprocess"),
    *("pure_eval", "pygments", "stack_data", "traitlets", "typing_extensions", "wcwidth"),
}


class Imports:
    """An import finder, just ahead of Python's own for sys.path."""

    def __init__(self, before_ipython: set[str]) -> None:
        self._preloaded = {name for name in sys.modules if "." not in name} - before_ipython - {"IPython", "traitlets"}
        self._reserved = {*sys.stdlib_module_names, *_LOADED_LATE, *self._preloaded}
        self._site_stamp, self._installed = _stamp(site.getusersitepackages()), _user_packages()
        self._sources: dict[str, tuple[str, object]] = {}  # by module: its file, and that file's stamp when it was read
        self._old_objects: dict[Any, Any] = {}
        sys.path[:0] = ["", _HOME]
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if path is None:
            self._notice_installs()
            if name in self._reserved:
                path = [folder for folder in sys.path if folder not in ("", _HOME)]
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and _is_workspace_code(spec.origin):
            self._sources[name] = spec.origin, _stamp(spec.origin)
            with suppress(OSError), open(spec.origin, errors="replace") as source:
                self.make_way(source.read())
        return spec

    def make_way(self, source: str) -> None:
        """A workspace file shadows another module only once the user's own code imports that name."""
        for package, listed in _IMPORT.findall(source):
            for name in [package] if package else re.findall(r"(?:^|,)\s*(\w+)", listed):
                self._reserved.discard(name)
                loaded = getattr(sys.modules.get(name), "__file__", None)
                if loaded and (name in self._preloaded or name in self._sources):
                    found = PathFinder.find_spec(name)
                    if found and found.origin and found.origin != loaded and _is_workspace_code(found.origin):
                        _forget(name)

    def before_cell(self) -> None:
        for folder in [folder for folder in sys.path_importer_cache if not folder.startswith(("/usr/", "/jaild"))]:
            del sys.path_importer_cache[folder]  # invalidate_caches would also visit all that cannot change
        self._notice_installs()
        for name in self._edited():
            self._reload(name)

    def after_cell(self) -> None:
        self._notice_installs()
        for name in self._edited():
            note(f"{self._shown(name)} changed after its import, so this cell had the old code. The next reloads it.")

    def _edited(self) -> list[str]:
        return [name for name, (path, stamp) in self._sources.items() if name in sys.modules and _stamp(path) != stamp]

    def _reload(self, name: str) -> None:
        from IPython.extensions.autoreload import superreload

        shown, (path, _) = self._shown(name), self._sources[name]
        try:
            superreload(sys.modules[name], old_objects=self._old_objects)
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            note(f"{shown} changed, and did not reload ({error!r:.200}). Names keep the old code: import it again.")
        else:
            self._sources[name] = path, _stamp(path)
            note(
                f"{shown} changed, and was reloaded. Its functions and classes are new everywhere; "
                f"other values that `from {name} import` copied are old until that runs again."
            )

    def _shown(self, name: str) -> str:
        return self._sources[name][0].removeprefix(f"{_HOME}/")

    def _notice_installs(self) -> None:
        """Even within a cell."""
        before, self._site_stamp = self._site_stamp, _stamp(site.getusersitepackages())
        if before == self._site_stamp:
            return
        os.environ["PYTHONUSERBASE"] = ""  # it expects the variable that start-up was given
        known, self._installed = self._installed, _user_packages()
        add_user_site()
        importlib.invalidate_caches()
        for name in sorted({name for name, _ in known ^ self._installed}.intersection(sys.modules)):
            if name in self._preloaded:  # IPython keeps its own, and a new package may need the new one
                _forget(name)
            else:
                note(f"{name} was imported before this install changed it. Use a new context for the new version.")


def _is_workspace_code(path: str) -> bool:
    return path.startswith(f"{_HOME}/") and path.endswith(".py") and "/site-packages/" not in path


def _stamp(path: str) -> object:
    with suppress(OSError):
        info = os.stat(path)
        return info.st_mtime_ns, info.st_size, info.st_ino
    return None


def _user_packages() -> set[tuple[str, object]]:
    folder = site.getusersitepackages()
    with suppress(OSError):
        files = {name: name if name.endswith(".py") else f"{name}/__init__.py" for name in os.listdir(folder)}
        return {(name.removesuffix(".py"), at) for name, file in files.items() if (at := _stamp(f"{folder}/{file}"))}
    return set()


def _forget(package: str) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]
