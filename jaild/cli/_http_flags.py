"""The flags of `jaild mcp --transport http`, and their checks."""

import re
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from jaild import accounts
from jaild.admin.accounts import may_vouch
from jaild.errors import JaildError, quote
from jaild.frontend.http.hosts import Authority, origin, parse_authority, parse_domain
from jaild.frontend.http.oauth.names import check_issuer
from jaild.frontend.http.settings import OAuth, Settings

_PUBLIC_URL = re.compile(r"(https?)://([^/]+)((?:/[\w.~%-]+)*?)(?:/mcp)?/?", re.ASCII)
_EVERY_ADDRESS = ("0.0.0.0", "[::]")

_OPTIONS = (
    click.option(
        "--bind",
        default="127.0.0.1:8080",
        show_default=True,
        envvar="MCP_BIND",
        show_envvar=True,
        metavar="ADDR:PORT",
        help="Where HTTP listens. The path is /mcp.",
    ),
    click.option(
        "--auth-token",
        envvar="MCP_AUTH_TOKEN",
        show_envvar=True,
        metavar="T",
        help="Besides those of `jaild token`, accept this token, which acts with the front end's own account.",
    ),
    click.option("--allow-unauthenticated", is_flag=True, help="Accept requests with no token. Only on loopback."),
    click.option(
        "--oauth-issuer",
        envvar="JAILD_OAUTH_ISSUER",
        show_envvar=True,
        metavar="URL",
        help="Also accept this OAuth provider's access tokens.",
    ),
    click.option("--oauth-audience", metavar="A", help="What their `aud` must hold.  [default: the endpoint's URL]"),
    click.option("--oauth-claim", metavar="NAME", help="The claim that names the user.  [default: sub]"),
    click.option(
        "--oauth-scope",
        "oauth_scopes",
        multiple=True,
        metavar="NAME",
        help="A scope that clients ask for, and that their tokens must have (repeatable).",
    ),
    click.option("--user-header", metavar="NAME", help="With an any-user token, this header must name the user."),
    click.option(
        "--allowed-host",
        "allowed_hosts",
        multiple=True,
        metavar="NAME[:PORT]",
        help="A name to accept in Host and Origin, besides loopback's (repeatable).",
    ),
    click.option("--public-url", metavar="URL", help="Where people reach the service. File links begin with it."),
    click.option("--tls-cert", metavar="FILE", help="Serve HTTPS with this PEM certificate chain."),
    click.option("--tls-key", metavar="FILE", help="The certificate's PEM key."),
    click.option(
        "--request-timeout",
        type=click.IntRange(1, 3600),
        default=20,
        show_default=True,
        metavar="S",
        help="How long an HTTP client may stall or idle. It does not limit a call.",
    ),
    click.option(
        "--link-lifetime",
        type=click.IntRange(1, 86400),
        default=900,
        show_default=True,
        metavar="S",
        help="How long a file link works.",
    ),
    click.option(
        "--e2b", is_flag=True, envvar="JAILD_E2B", show_envvar=True, help="Also serve E2B's API, on the same port."
    ),
    click.option(
        "--preview-domain",
        envvar="JAILD_PREVIEW_DOMAIN",
        show_envvar=True,
        metavar="DOMAIN[:PORT]",
        help="With --e2b, serve each sandbox's ports at PORT-ID.DOMAIN.",
    ),
)


def http_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def refuse_http_flags(flags: dict[str, Any]) -> None:
    """For stdio, where ignoring one would leave the operator believing in a check that is not made."""
    context = click.get_current_context()
    for parameter in context.command.params:
        if parameter.name in flags and context.get_parameter_source(parameter.name) is ParameterSource.COMMANDLINE:
            raise _invalid(f"{parameter.opts[0]} is for HTTP. Add --transport http, or leave it out.")


def http_settings(
    bind: str,
    auth_token: str | None,
    allow_unauthenticated: bool,
    oauth_issuer: str | None,
    oauth_audience: str | None,
    oauth_claim: str | None,
    oauth_scopes: tuple[str, ...],
    user_header: str | None,
    allowed_hosts: tuple[str, ...],
    public_url: str | None,
    tls_cert: str | None,
    tls_key: str | None,
    request_timeout: int,
    link_lifetime: int,
    e2b: bool,
    preview_domain: str | None,
) -> Settings:
    address = parse_authority(bind)
    if address is None or address.port is None:
        raise _invalid(f"--bind {quote(bind)} is not ADDR:PORT. Write it like 127.0.0.1:8080 or [::1]:8080.")
    if auth_token is not None and not re.fullmatch(r"[!-~]+", auth_token):
        raise _invalid("--auth-token must be printable ASCII with no spaces. `openssl rand -hex 32` makes a good one.")
    if auth_token is not None and allow_unauthenticated:
        raise _invalid("--allow-unauthenticated would make --auth-token (MCP_AUTH_TOKEN) pointless. Choose one.")
    if user_header is not None and not re.fullmatch(r"[A-Za-z0-9_-]+", user_header):
        raise _invalid(f"--user-header {quote(user_header)} is not a header's name. Write it like X-User-Id.")
    if (tls_cert is None) != (tls_key is None):
        raise _invalid("--tls-cert and --tls-key go together. Give both, or neither.")
    if preview_domain is not None and not e2b:
        raise _invalid("--preview-domain is for E2B's sandboxes. Add --e2b, or leave it out.")
    hosts = [_allowed_host(name) for names in allowed_hosts for name in names.split(",")]
    if address.host not in _EVERY_ADDRESS:
        hosts.append(Authority(address.host))
    if public_url is not None:
        public_url, public_host = parse_public_url(public_url, "--public-url")
        hosts.append(public_host)
    return Settings(
        bind=address,
        allowed_hosts=tuple(hosts),
        public_url=public_url,
        tls=None if tls_cert is None or tls_key is None else (tls_cert, tls_key),
        auth_token=auth_token,
        allow_unauthenticated=allow_unauthenticated,
        user_header=user_header,
        request_timeout=request_timeout,
        link_lifetime=link_lifetime,
        oauth=_oauth(oauth_issuer, oauth_audience, oauth_claim, oauth_scopes),
        e2b=e2b,
        preview_domain=None if preview_domain is None else parse_domain(preview_domain, "--preview-domain"),
    )


def _oauth(issuer: str | None, audience: str | None, claim: str | None, scopes: tuple[str, ...]) -> OAuth | None:
    if issuer is None:
        if audience is not None or claim is not None or scopes:
            raise _invalid("The other --oauth flags need --oauth-issuer URL. Add it, or leave them out.")
        return None
    check_issuer(issuer)
    if "" in (audience, claim):
        raise _invalid("--oauth-audience and --oauth-claim cannot be empty. Give a value, or leave the flag out.")
    for scope in scopes:
        if not re.fullmatch(r"[!#-\[\]-~]+", scope):
            raise _invalid(f"--oauth-scope {quote(scope)} is not one scope's name. Repeat the flag for each.")
    if not may_vouch():
        raise JaildError(
            "not_allowed",
            f"--oauth-issuer needs a front end whose group is {accounts.OAUTH}. Start it with sudo or, for the "
            "installed service, run `sudo jaild install --oauth-issuer URL`.",
        )
    return OAuth(issuer, "/mcp", audience, claim or "sub", scopes)


def _allowed_host(name: str) -> Authority:
    if host := parse_authority(name.strip().removesuffix(":*")):
        return host
    raise _invalid(
        f"--allowed-host {quote(name)} is not NAME[:PORT]. Write it like jaild.example.com, with no wildcard."
    )


def parse_public_url(url: str, flag: str) -> tuple[str, Authority]:
    """Takes the endpoint's URL as well as the service's."""
    if (match := _PUBLIC_URL.fullmatch(url)) and (host := parse_authority(match[2])):
        return origin(match[1], host) + match[3], Authority(host.host)
    raise _invalid(f"{flag} {quote(url)} is not a plain URL. Write it like https://jaild.example.com.")


def _invalid(message: str) -> JaildError:
    return JaildError("invalid_argument", message)
