import logging
import os
import resource
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import click
import trio

from jaild import accounts, locations
from jaild.admin.accounts import become_front_end
from jaild.cli._common import json_option, print_json, print_table, socket_option
from jaild.cli._embedded import reach_supervisor
from jaild.cli._http_flags import http_options, http_settings, refuse_http_flags
from jaild.cli._project_flags import project_options, require_project
from jaild.client import Client
from jaild.errors import JaildError
from jaild.frontend.drain import Drain
from jaild.frontend.http.settings import Settings
from jaild.frontend.mcp.link_tool import FILE_LINK
from jaild.frontend.mcp.mirror import Mirror
from jaild.frontend.mcp.options import Options
from jaild.frontend.mcp.toolbox import Caller, Toolbox
from jaild.frontend.mcp.tools import TOOLS
from jaild.policy.languages import Languages
from jaild.project.sides import Project
from jaild.protocol.identity import check_name

_Ready = Callable[[Toolbox, Callable[[], None]], AbstractContextManager[str]]
_SECONDS = click.FloatRange(min=0, min_open=True)
_LEVELS = {
    "trace": "DEBUG",
    "debug": "DEBUG",
    "info": "INFO",
    "warn": "WARNING",
    "warning": "WARNING",
    "error": "ERROR",
}


@click.command("mcp")
@socket_option
@click.option(
    "--allow-execution",
    is_flag=True,
    envvar=["JAILD_ALLOW_EXECUTION", "EVAL_MCP_ALLOW_EXECUTION"],
    show_envvar=True,
    help="Let tools run code. Without it they are refused.",
)
@click.option(
    "--language",
    "languages",
    multiple=True,
    metavar="NAME",
    envvar=["JAILD_LANGUAGES", "EVAL_MCP_LANGUAGES"],
    show_envvar=True,
    help="Allow only these languages (repeatable). Shell commands and jobs count as bash.",
)
@click.option("--user", envvar="JAILD_USER", show_envvar=True, metavar="ID", help="Pin every call to this user.")
@project_options
@click.option("--tools", metavar="NAME,…", help="Offer only these tools.")
@click.option(
    "--single-tool", is_flag=True, envvar="MCP_SINGLE_TOOL", show_envvar=True, help="Fold the tools into one."
)
@click.option("--list-tools", is_flag=True, help="Print the tools and languages, and exit.")
@json_option
@click.option("--timeout", type=_SECONDS, metavar="S", help="The default time-out.  [env var: MCP_TIMEOUT]")
@click.option(
    "--max-timeout",
    type=_SECONDS,
    metavar="S",
    envvar="MCP_MAX_TIMEOUT",
    show_envvar=True,
    help="Lower the longest time-out, and the longest wait for a job.",
)
@click.option("--max-output", type=click.IntRange(min=1), metavar="BYTES", help="Lower the inline output per stream.")
@click.option(
    "--log",
    type=click.Choice(list(_LEVELS), case_sensitive=False),
    default="warning",
    envvar="MCP_LOG",
    show_envvar=True,
    help="What to log to stderr.",
)
@click.option(
    "--transport",
    type=click.Choice(["stdio", "http", "sse"], case_sensitive=False),
    default="stdio",
    show_default=True,
    envvar="MCP_TRANSPORT",
    show_envvar=True,
    help="sse means http, which is streamable HTTP.",
)
@http_options
def command(
    socket: str | None,
    allow_execution: bool,
    languages: tuple[str, ...],
    user: str | None,
    project: str | None,
    write_back: bool,
    globs: tuple[str, ...],
    no_history: bool,
    tools: str | None,
    single_tool: bool,
    list_tools: bool,
    as_json: bool,
    timeout: float | None,
    max_timeout: float | None,
    max_output: int | None,
    log: str,
    transport: str,
    **http_flags: Any,
) -> None:
    """Serve the MCP tools to a client.

    Started as root, it becomes the account jaild-mcp, or with OAuth jaild-http, before it reads any input.
    """
    logging.basicConfig(level=_LEVELS[log], format="jaild: %(levelname)s %(message)s")
    known = Languages(locations.OPERATOR_LANGUAGES)
    options = Options(
        known=known,
        allow_execution=allow_execution,
        languages=frozenset(known.find(name).name for name in _split("--language", languages)),
        user=None if user is None else check_name(user, "--user"),
        tools=frozenset(_split("--tools", () if tools is None else (tools,))),
        single_tool=single_tool,
        timeout=timeout or _timeout_from_environment(),
        max_timeout=max_timeout,
        max_output=max_output,
    )
    toolbox = Toolbox((*TOOLS, FILE_LINK), options)
    require_project(project, write_back, globs, no_history)
    folder = None if project is None else Project(os.path.realpath(project), globs, not no_history)
    ready = partial(_ready, socket, options.user, folder, write_back)
    if list_tools:
        _list(toolbox, options, as_json)
    elif transport == "stdio":
        refuse_http_flags(http_flags)
        _serve_stdio(_without_links(options), options, ready)
    else:
        _serve_http(toolbox, options, ready, http_settings(**http_flags))


def _split(flag: str, values: tuple[str, ...]) -> list[str]:
    names = " ".join(values).replace(",", " ").split()
    if values and not names:  # an empty list must never come to mean "all"
        raise JaildError("invalid_argument", f"{flag} names nothing. Give a name, or leave it out.")
    return names


def _timeout_from_environment() -> float | None:
    """From 1000 up, MCP_TIMEOUT is a client's own setting, in milliseconds."""
    try:
        seconds = float(os.environ.get("MCP_TIMEOUT", ""))
    except ValueError:
        return None
    return seconds if 0 < seconds < 1000 else None


def _list(toolbox: Toolbox, options: Options, as_json: bool) -> None:
    tools, languages = toolbox.describe(pinned=options.user is not None), options.known
    rows = [(name, each.aliases, name in languages.installed) for name, each in languages.all.items()]
    if as_json:
        listed = [{"name": name, "aliases": aliases, "available": installed} for name, aliases, installed in rows]
        print_json({"tools": tools, "languages": listed})
        return
    print_table(("TOOL", "WHAT IT DOES"), ((tool["name"], tool["title"]) for tool in tools))
    click.echo()
    print_table(("LANGUAGE", "ALIASES", "INSTALLED"), ((n, ", ".join(a), "yes" if i else "no") for n, a, i in rows))


def _without_links(options: Options) -> Toolbox:
    if options.tools == {FILE_LINK.name}:
        raise JaildError("invalid_argument", "file_link works only over HTTP. Add --transport http, or other tools.")
    return Toolbox(TOOLS, replace(options, tools=options.tools - {FILE_LINK.name}))


@contextmanager
def _ready(
    socket: str | None,
    user: str | None,
    project: Project | None,
    write_back: bool,
    toolbox: Toolbox,
    give_up_root: Callable[[], None],
) -> Iterator[str]:
    """Gives up root, and yields the supervisor's socket.

    The checkout may be unreadable afterwards, so all of jaild that is needed must be imported by now.
    """
    with reach_supervisor(socket) as path:
        toolbox.mirror = Mirror(project, path, user, write_back) if project else None
        if os.geteuid() == 0:
            give_up_root()
        if toolbox.mirror:
            trio.run(toolbox.mirror.start)
        yield path


def _serve_stdio(toolbox: Toolbox, options: Options, ready: _Ready) -> None:
    # Importing mcp takes a second, which --help need not wait for.
    from jaild.frontend.mcp.calls import answer
    from jaild.frontend.mcp.server import build_server
    from jaild.frontend.mcp.stdio import serve_stdio

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # it holds no state, and closed connections cancel its calls
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each call in progress takes a descriptor
    with ready(toolbox, become_front_end) as path:
        caller, drain = Caller(Client(path), options.user), Drain()
        trio.run(
            serve_stdio, build_server(toolbox, lambda _: caller, drain), partial(answer, toolbox, drain, caller), drain
        )


def _serve_http(toolbox: Toolbox, options: Options, ready: _Ready, settings: Settings) -> None:
    from jaild.frontend.http.listener import listen

    if settings.e2b and (not options.allow_execution or options.languages):
        cure = "Give --allow-execution and no --language, or leave --e2b out."
        raise JaildError("invalid_argument", f"--e2b lets callers run any program. {cure}")
    listener = listen(settings)  # before the slow imports, so that a wrong flag is reported at once
    if not listener.loopback and listener.tls is None:
        logging.warning("tokens will cross the network in clear text: add --tls-cert and --tls-key, or a TLS proxy")

    from jaild.frontend.http.api import ApiOpener
    from jaild.frontend.http.oauth.resource import Resource
    from jaild.frontend.http.serve import serve_http
    from jaild.frontend.mcp.endpoint import open_mcp

    def give_up_root() -> None:
        needs_tenant = settings.auth_token or settings.allow_unauthenticated or toolbox.mirror
        become_front_end(accounts.HTTP if oauth and not needs_tenant else accounts.FRONT_END, oauth=oauth is not None)

    oauth = Resource(settings.oauth, settings, listener) if settings.oauth else None
    apis: list[ApiOpener] = [partial(open_mcp, toolbox)]
    if settings.e2b:
        from jaild.frontend.e2b.endpoint import open_e2b

        apis.append(partial(open_e2b, settings))
    with ready(toolbox, give_up_root) as path:
        trio.run(serve_http, apis, path, options.user, settings, listener, oauth)
