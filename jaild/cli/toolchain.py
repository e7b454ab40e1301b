"""`jaild toolchain`: list and install the languages."""

import json

import click

from jaild.admin.toolchains.batch import install_languages
from jaild.admin.toolchains.recipe import Recipe, Toolchains, installed_version
from jaild.policy.config import load_config
from jaild.policy.languages import Language

_config = click.option("--config", metavar="FILE", help="The jaild.toml that names your own language files.")


@click.group()
def command() -> None:
    """List and install language toolchains."""


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_config
def list_command(as_json: bool, config: str | None) -> None:
    """Show every language, and whether it is installed."""
    known = Toolchains(load_config(config).languages)
    languages = [(known.all[name], known.recipes[name]) for name in sorted(known.all)]
    if as_json:
        click.echo(json.dumps([_describe(*each) for each in languages], indent=2))
        return
    rows = [("LANGUAGE", "INSTALLED", "SOURCE", "ALIASES")]
    for language, recipe in languages:
        state = (installed_version(language) or "yes") if language.available() else "no"
        rows.append((language.name, state, _source(language, recipe), ", ".join(language.aliases)))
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
    install_languages(load_config(config).languages, names, everything=everything, force=force)


def _describe(language: Language, recipe: Recipe) -> dict[str, object]:
    return {
        "name": language.name,
        "aliases": language.aliases,
        "available": language.available(),
        "version": installed_version(language),
        "source": _source(language, recipe),
        "packages": language.packages,
        "note": language.note,
    }


def _source(language: Language, recipe: Recipe) -> str:
    if recipe.pip:
        return "distribution, PyPI"
    if recipe.conda or recipe.npm:
        return "conda-forge" if recipe.conda else "npm"
    if recipe.root and language.root:
        return f"Debian {recipe.root.suite}"
    return "distribution"
