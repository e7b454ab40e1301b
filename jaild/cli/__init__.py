"""The `jaild` command: one module per command, each with a `command`. Runs as whoever typed it."""

import importlib
import os
import pkgutil
import sys

import click

from jaild import __version__
from jaild.errors import JaildError, first_of


class _Commands(click.Group):
    """Imports a command's module only when it is asked for: `mcp` alone takes a second to import."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = (module.name for module in pkgutil.iter_modules(__path__))
        return sorted(name.replace("_", "-") for name in modules if not name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        return _with_version(command)


def _with_version(command: click.Command) -> click.Command:
    if not any("--version" in parameter.opts for parameter in command.params):
        click.version_option(__version__, message="jaild %(version)s")(command)
        for subcommand in getattr(command, "commands", {}).values():
            _with_version(subcommand)
    return command


jaild = _with_version(
    _Commands(
        "jaild",
        help="Run an AI agent's code in a fresh Linux jail.\n\nTry: jaild run -l python -c 'print(6 * 7)'",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
)


def main() -> None:
    try:
        jaild(prog_name="jaild")
    except* JaildError as errors:
        click.echo(f"jaild: {first_of(errors)}", err=True)
        sys.stdout.flush()
        os._exit(125 if sys.argv[1:2] in (["run"], ["shell"]) else 1)


def main_mcp() -> None:
    sys.argv.insert(1, "mcp")
    main()
