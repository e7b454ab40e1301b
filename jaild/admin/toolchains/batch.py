"""Installs several languages in one go, and carries on past those that fail."""

import os
from collections.abc import Iterable

from jaild import locations
from jaild.admin.toolchains import store
from jaild.admin.toolchains.commands import say
from jaild.admin.toolchains.install import in_order, install
from jaild.admin.toolchains.recipe import Toolchains, installed_version
from jaild.errors import JaildError
from jaild.policy.languages import Language, Languages


def install_languages(directory: str, names: Iterable[str], *, everything: bool, force: bool) -> None:
    """`directory` holds the operator's own language files. `force` spares what is only needed by a named one."""
    languages = Toolchains(directory)
    named = [languages.find(name).name for name in names] + (list(languages.all) if everything else [])
    order = in_order(languages, named)
    if os.geteuid() != 0:
        raise JaildError("not_allowed", "Installing a toolchain needs root: run this command with sudo.")
    failed: list[str] = []
    with store.locked():
        for language in order:
            try:
                if broken := [need for need in languages.recipes[language.name].needs if need in failed]:
                    raise JaildError("unavailable", f"It needs {broken[0]}, which failed.")
                install(languages, language, force and language.name in named)
                _confirm(Languages(directory).all[language.name])
            except (JaildError, OSError) as error:
                say(f"{language.name}: {error}")
                failed.append(language.name)
    if failed:
        again = f"jaild toolchain install {' '.join(failed)}"
        raise JaildError(
            "unavailable", f"Not installed: {', '.join(failed)}. Mend the cause above, then run `{again}`."
        )


def upgrade_languages(directory: str) -> None:
    """Bring Python, the shell and every toolchain that was built here up to this release's recipes."""
    known = Languages(directory)
    built = [name for name in known.all if os.path.islink(f"{locations.TOOLCHAINS}/{name}")]
    install_languages(directory, ["python", known.shell.name, *built], everything=False, force=False)


def _confirm(language: Language) -> None:
    for path in language.requires:
        if not os.path.exists(path):
            raise JaildError(
                "unavailable", f"{path} is still missing. Install it, or mend [install] in the language's file."
            )
    say(" ".join(filter(None, (language.name, installed_version(language), "is installed"))))
