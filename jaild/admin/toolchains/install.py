"""Carries out the [install] table of a language file."""

import hashlib
import os
import pathlib
import re
from collections.abc import Iterable

import msgspec

from jaild import locations
from jaild.admin.toolchains import apt, conda, debian_root, npm, pip, store
from jaild.admin.toolchains.commands import run, say
from jaild.admin.toolchains.recipe import Recipe, Toolchains
from jaild.client import versions
from jaild.errors import JaildError
from jaild.policy.languages import Language


def in_order(languages: Toolchains, names: Iterable[str]) -> list[Language]:
    """The named languages, each once and after those that it needs."""
    order: dict[str, Language] = {}

    def visit(language: Language, path: tuple[str, ...]) -> None:
        if language.name in path:
            loop = " -> ".join((*path, language.name))
            raise JaildError("invalid_config", f"install.needs goes round in a circle: {loop}. Remove one of them.")
        for need in languages.recipes[language.name].needs:
            visit(languages.all[need], (*path, language.name))
        order.setdefault(language.name, language)

    for name in names:
        visit(languages.find(name), ())
    return list(order.values())


def install(languages: Toolchains, language: Language, force: bool = False) -> None:
    """Install whatever of one language is missing or out of date. The caller holds `store.locked()`."""
    recipe = languages.recipes[language.name]
    apt.install(recipe.apt)
    for path, package in recipe.apt_unless.items():
        if not os.path.exists(path):
            apt.install([package])
    if not force and is_built(languages, language):
        return
    if recipe.root and (not apt.missing(recipe.root.packages) or all(map(apt.offers, recipe.root.packages))):
        apt.install(recipe.root.packages)
    elif recipe.has_folder():
        with store.building(language.name) as (prefix, scratch):
            packages = _fetch(recipe, prefix, scratch)
            for command in recipe.commands:
                os.makedirs(f"{prefix}/commands", exist_ok=True)
                os.symlink(f"../{command}", f"{prefix}/commands/{os.path.basename(command)}")
            if recipe.prepare:
                _prepare(language, recipe, prefix, scratch)
            receipt = versions.Receipt(_digest(languages, language), packages)
            pathlib.Path(prefix, versions.RECEIPT).write_bytes(msgspec.json.encode(receipt))


def is_built(languages: Toolchains, language: Language) -> bool:
    """Whether the language has a folder, made from today's recipe for today's host."""
    return versions.receipt(language.name).recipe == _digest(languages, language)


def _fetch(recipe: Recipe, prefix: str, scratch: str) -> dict[str, str]:
    packages: dict[str, str] = {}
    if recipe.conda:
        packages |= conda.install(recipe.conda, recipe.conda_dependencies, prefix, scratch)
    if recipe.npm:
        packages |= npm.install(recipe.npm, prefix, scratch)
    if recipe.pip:
        packages |= pip.install(recipe.pip, f"{prefix}/site", scratch)
    if recipe.root:
        packages |= debian_root.install(recipe.root, prefix, scratch)
    return packages


def _prepare(language: Language, recipe: Recipe, prefix: str, scratch: str) -> None:
    say(f"preparing {language.name}")
    os.mkdir(home := f"{scratch}/prepare")
    # Nothing of the operator's environment may end up in a cache that every jail reads.
    env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8", "HOME": home, "TMPDIR": home}
    env |= {"PREFIX": prefix, "RUNNERS": locations.RUNNERS, "TOOLCHAINS": locations.TOOLCHAINS}
    run(
        ["/bin/sh", "-euc", recipe.prepare],
        "Nothing was changed. Check the free disk space and try again.",
        env=env,
        cwd=home,
        title=f"The prepare script of {language.name}",
    )


def _digest(languages: Toolchains, language: Language) -> str:
    """Changes with the recipe, the runners that it builds, and the compilers that its caches are made by."""
    recipe = languages.recipes[language.name]
    named = re.findall(r"\$RUNNERS\"?/([\w./-]+)", recipe.prepare)
    runners = [pathlib.Path(locations.RUNNERS, name) for name in named]
    from_apt = recipe.apt and not (recipe.conda or recipe.pip)
    compilers = [languages.all[need] for need in recipe.needs] + ([language] if from_apt else [])
    inputs = [
        recipe,
        [runner.read_bytes() for runner in runners if runner.is_file()],
        [versions.package_version(other.name, other.version_of) for other in compilers if recipe.prepare],
        *([pip.interpreter()] if recipe.pip else []),
    ]
    return hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()
