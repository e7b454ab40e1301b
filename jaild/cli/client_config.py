import os
import shlex
import shutil
import sys

import click
import tomlkit

from jaild.cli._common import print_json, socket_option
from jaild.cli._http_flags import parse_public_url
from jaild.cli._project_flags import project_options, require_project
from jaild.errors import JaildError, quote

_WHERE = {
    "claude-code": "Save this as .mcp.json in your project, or merge it into the one there.",
    "claude-desktop": "Merge this into claude_desktop_config.json (Settings, Developer, Edit Config).",
    "codex": "Add this to ~/.codex/config.toml.",
    "cursor": "Merge this into ~/.cursor/mcp.json.",
    "gemini": "Merge this into ~/.gemini/settings.json.",
    "vscode": "Merge this into .vscode/mcp.json.",
}
_URL = "http://127.0.0.1:8080"
# Claude Desktop gives up on a call after about 60 s, and has no setting for it. A run that jaild stops first
# still returns its output.
_DESKTOP_FLAGS = ["--max-timeout", "50"]
# Codex waits 10 s for a start and 60 s for a call; the default policy allows a call 300 s.
_CODEX_WAITS = {"startup_timeout_sec": 60, "tool_timeout_sec": 330}


@click.command("client-config")
@click.argument("client", type=click.Choice([*_WHERE, "e2b"]))
@click.option("--url", help=f"For e2b: where the HTTP service is reached.  [default: {_URL}]")
@click.option("--ssh", "host", metavar="HOST", help="The client runs elsewhere, and reaches this host by ssh.")
@click.option("--user", metavar="ID", help="Pin the client to this user's workspace.")
@project_options
@socket_option
def command(
    client: str,
    url: str | None,
    host: str | None,
    user: str | None,
    project: str | None,
    write_back: bool,
    globs: tuple[str, ...],
    no_history: bool,
    socket: str | None,
) -> None:
    """Print a ready entry for an MCP client's settings, or the variables for E2B's SDKs."""
    if client == "e2b":
        if host is not None or project is not None or write_back or globs or no_history:
            raise JaildError(
                "invalid_argument", "E2B's SDKs speak HTTP, so only --url and --user apply. Leave the rest out."
            )
        _print_variables(parse_public_url(url or _URL, "--url")[0], user)
        return
    if url is not None:
        raise JaildError("invalid_argument", f"--url is for e2b, and {client} starts jaild itself. Leave it out.")
    argv = [*_own_command(), "mcp", "--allow-execution"]
    argv += ["--socket", os.path.abspath(socket)] if socket else []
    argv += [f"--user={user}"] if user else []
    require_project(project, write_back, globs, no_history)
    argv += [] if project is None else ["--project", _folder(project)]
    argv += ["--write-back"] * write_back + [f"--include={glob}" for glob in globs] + ["--no-history"] * no_history
    argv += _DESKTOP_FLAGS if client == "claude-desktop" else []
    if host is not None:
        if not host or host.startswith("-"):
            raise JaildError("invalid_argument", "--ssh needs a host, such as me@server.")
        argv = ["ssh", "-T", "-o", "BatchMode=yes", host, shlex.join(argv)]  # ssh hands the command to a shell
    entry = {"command": argv[0], "args": argv[1:]}
    if client in ("claude-code", "cursor", "vscode"):
        entry = {"type": "stdio"} | entry
    if client == "codex":
        click.echo(tomlkit.dumps({"mcp_servers": {"jaild": entry | _CODEX_WAITS}}), nl=False)
    else:
        print_json({"servers" if client == "vscode" else "mcpServers": {"jaild": entry}})
    click.echo(_WHERE[client], err=True)


def _print_variables(url: str, user: str | None) -> None:
    for name, value in (("E2B_API_URL", url), ("E2B_SANDBOX_URL", url), ("E2B_API_KEY", "TOKEN")):
        click.echo(f"export {name}={shlex.quote(value)}")
    making = shlex.join(["sudo", "jaild", "token", "create", "--e2b", f"--user={user or 'ID'}"])
    click.echo(f"Set these where the program runs. For TOKEN, put what `{making}` prints.", err=True)


def _folder(project: str) -> str:
    """By its full path, because a client starts its servers in any folder."""
    if not os.path.isdir(project):
        raise JaildError("not_found", f"{quote(project)} is not a folder. Name the project's folder.")
    return os.path.abspath(project)


def _own_command() -> list[str]:
    """By its full path, because clients start servers with a short PATH. The service's copy, if there is one."""
    installed = shutil.which("jaild", path="/usr/local/bin:/usr/bin")
    if (
        found := installed
        or os.environ.get("JAILD_COMMAND")
        or shutil.which("jaild", path=os.path.dirname(sys.executable))
    ):
        return [found]
    return [sys.executable, "-m", "jaild"]
