"""Tells the folders that tools keep for themselves from a project's own."""

import os

_NAMES = frozenset(
    {
        *(".git", ".jaild", ".hg", ".svn", ".cache", ".ccache", "CMakeFiles"),
        *("__pycache__", "site-packages", ".ipynb_checkpoints", ".ipython", ".tox", ".nox"),
        *(".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"),
        *("node_modules", ".npm", ".pnpm-store", ".bun", ".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache"),
        *(".m2", ".gradle", ".ivy2", ".nuget", ".dotnet", ".rustup", ".fingerprint", ".zig-cache", ".julia"),
        *(".composer", ".gem", ".bundle", ".hex", ".mix", ".cabal", "dist-newstyle", ".swiftpm", ".build"),
        *(".pub-cache", ".dart_tool", ".dart-tool", ".dartServer"),
    }
)
_ENDINGS = (
    *("/go/pkg/mod", "/go/pkg/sumdb", "/.config/go", "/.cargo/registry", "/.cargo/git", "/.yarn/cache"),
    *("/.local/share/uv", "/.local/share/pnpm", "/.local/share/NuGet", "/.local/share/gem", "/.local/lib/perl5"),
)
_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG")  # cargo tags its target folder
_BUILT_BY = {
    "target": ("Cargo.toml", "pom.xml", "build.sbt"),
    "build": ("CMakeLists.txt", "build.gradle", "build.gradle.kts", "pyproject.toml", "setup.py"),
    "_build": ("mix.exs", "dune-project"),
    "obj": ("obj/project.assets.json",),
}


def is_named_as_one(path: str) -> bool:
    parent, _, name = f"/{path}".rpartition("/")
    return name in _NAMES or f"/{path}".endswith(_ENDINGS) or (parent.endswith("/R") and name.endswith("-library"))


def is_cache(path: str) -> bool:
    """Also a virtual environment, or a store of packages or history. `path` is absolute."""
    return is_named_as_one(path) or any(os.access(f"{path}/{mark}", os.F_OK) for mark in _MARKS)


def is_build_output(path: str) -> bool:
    parent, _, name = path.rpartition("/")
    return any(os.access(f"{parent}/{recipe}", os.F_OK) for recipe in _BUILT_BY.get(name, ()))
