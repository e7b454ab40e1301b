"""`jaild toolchain`: list and install the languages."""

import json
import os
import signal

import click

from jaild.admin.toolchains import store
from jaild.admin.toolchains.commands import say
from jaild.admin.toolchains.install import in_order, install
from jaild.errors import JaildError
from jaild.policy.config import load_config
from jaild.policy.languages import Language, Languages

_config = click.option("--config", metavar="FILE", help="The jaild.toml that names your own language files.")


@click.group()
def command() -> None:
    """List and install language toolchains."""


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_config
def list_command(as_json: bool, config: str | None) -> None:
    """Show every language, and whether it is installed."""
    languages = sorted(Languages(load_config(config).languages).all.values(), key=lambda language: language.name)
    if as_json:
        click.echo(json.dumps([_describe(language) for language in languages], indent=2))
        return
    rows = [("LANGUAGE", "INSTALLED", "SOURCE", "ALIASES")]
    for language in languages:
        state = (language.version() or "yes") if language.available() else "no"
        rows.append((language.name, state, _source(language), ", ".join(language.aliases)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@command.command("install")
@click.argument("names", nargs=-1, metavar="NAME...")
@click.option("--all", "everything", is_flag=True, help="Install every language.")
@click.option("--force", is_flag=True, help="Rebuild the named toolchains even if they are up to date.")
@_config
def install_command(names: tuple[str, ...], everything: bool, force: bool, config: str | None) -> None:
    """Install the named languages, or bring them up to date. A running service sees them at once."""
    if not names and not everything:
        raise click.UsageError("Name a language, or pass --all. `jaild toolchain list` shows them.")
    directory = load_config(config).languages
    languages = Languages(directory)
    named = [languages.find(name).name for name in names] + (list(languages.all) if everything else [])
    order = in_order(languages, named)
    if os.geteuid() != 0:
        raise JaildError("not_allowed", "Installing a toolchain needs root: run this command with sudo.")
    os.umask(0o022)
    for number in (signal.SIGTERM, signal.SIGHUP):  # unwind as for Ctrl-C, which removes the unfinished folder
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    failed: list[str] = []
    with store.locked():
        for language in order:
            try:
                if broken := [need for need in language.install.needs if need in failed]:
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


def _confirm(language: Language) -> None:
    for path in language.requires:
        if not os.path.exists(path):
            raise JaildError(
                "unavailable", f"{path} is still missing. Install it, or mend [install] in the language's file."
            )
    say(" ".join(filter(None, (language.name, language.version(), "is installed"))))


def _describe(language: Language) -> dict[str, object]:
    return {
        "name": language.name,
        "aliases": language.aliases,
        "available": language.available(),
        "version": language.version(),
        "source": _source(language),
        "packages": language.packages,
        "note": language.note,
    }


def _source(language: Language) -> str:
    recipe = language.install
    if recipe.conda or recipe.npm:
        return "conda-forge" if recipe.conda else "npm"
    if recipe.root and language.root:
        return f"Debian {recipe.root.suite}"
    return "distribution"
