"""A front end that was asked for something unsafe or unclear does not start."""

import json
import socket

import pytest
from click.testing import CliRunner

from jaild.cli._http_flags import http_settings
from jaild.cli.mcp import command
from jaild.errors import JaildError
from jaild.frontend.http.listener import listen


def settings(*flags):
    given = command.make_context("mcp", list(map(str, flags))).params
    return http_settings(**{name: given[name] for name in http_settings.__annotations__ if name != "return"})


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--bind", "8080"], "ADDR:PORT"),
        (["--bind", "::1:8080"], r"\[::1\]"),
        (["--bind", "127.0.0.1:65536"], "ADDR:PORT"),
        (["--bind", "0.0.0.0:0", "--allow-unauthenticated"], "only on loopback"),
        (["--bind", "[::]:0", "--allow-unauthenticated"], "only on loopback"),
        (["--auth-token", ""], "printable"),
        (["--auth-token", "secret", "--allow-unauthenticated"], "Choose one"),
        (["--user-header", "X User"], "X-User-Id"),
        (["--allowed-host", "*"], "no wildcard"),
        (["--public-url", "tools.example"], "https://"),
        (["--public-url", "https://tools.example/?a=b"], "https://"),
        (["--oauth-issuer", "login.example"], "plain URL"),
        (["--oauth-issuer", "https://login.example/?a=b"], "plain URL"),
        (["--oauth-issuer", "https://name:password@login.example"], "plain URL"),
        (["--oauth-issuer", "http://login.example"], "needs https"),
        (["--oauth-issuer", "http://127.0.0.1.example"], "needs https"),
        (["--oauth-issuer", "https://login.example/.well-known/openid-configuration"], "`issuer`"),
        (["--oauth-issuer", "https://login.example", "--oauth-audience", ""], "empty"),
        (["--oauth-issuer", "https://login.example", "--oauth-scope", "a b"], "Repeat"),
        (["--oauth-claim", "email"], "need --oauth-issuer"),
        (["--preview-domain", "previews.example"], "Add --e2b"),
        (["--e2b", "--preview-domain", "*.previews.example"], "no wildcard"),
        (["--e2b", "--preview-domain", "127.0.0.1:8080"], "DOMAIN"),
        (["--tls-cert", "cert.pem"], "go together"),
        (["--tls-cert", "/nonexistent", "--tls-key", "/nonexistent"], "PEM"),
    ],
)
def test_a_bad_flag_is_refused_with_the_cure(flags, words):
    with pytest.raises(JaildError, match=words):
        listen(settings(*flags))


def test_oauth_without_the_authority_for_it_is_refused_at_the_start(monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 64101)
    with pytest.raises(JaildError, match="sudo jaild install --oauth-issuer"):
        settings("--oauth-issuer", "https://login.example")


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(JaildError, match=r"in use.*--bind"):
        listen(settings("--bind", f"127.0.0.1:{taken.getsockname()[1]}"))


def test_the_defaults_are_loopback_and_tokens():
    chosen = settings()
    assert (chosen.bind, chosen.allow_unauthenticated, chosen.auth_token) == (("127.0.0.1", 8080), False, None)


@pytest.mark.parametrize("flags", [["--user-header", "X-User"], ["--tools", "file_link"], ["--e2b"]])
def test_stdio_refuses_what_only_http_can_do(host, flags):
    done = host.cli("mcp", *flags)
    assert done.returncode == 1 and "--transport http" in done.stderr


@pytest.mark.parametrize("flags", [[], ["--allow-execution", "--language", "python"]])
def test_e2b_is_refused_where_running_code_is_restricted(flags):
    refusal = CliRunner().invoke(command, ["--transport", "http", "--bind", "127.0.0.1:0", "--e2b", *flags]).exception
    assert "--e2b lets callers run any program" in refusal.message


def test_file_link_is_listed_but_not_offered_over_stdio(host):
    listed = json.loads(CliRunner().invoke(command, ["--list-tools", "--json"]).stdout)["tools"]
    assert "file_link" in [tool["name"] for tool in listed]
    assert list(host.mcp("--tools", "file_link,read_file").tools()) == ["read_file"]
