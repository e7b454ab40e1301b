"""Tokens, the user header, and who may do what with them."""

import json
import pwd
import time

import pytest

from tests.frontend.http.service import JSON_HEADERS, LEGACY, MODERN, SHARED_TOKEN, Service, ask, bearer, new_token
from tests.support import new_user, until


def files_of(host, user):
    return [entry.path for entry in ask(host, "list_files", user=user).entries]


@pytest.mark.parametrize("era", [LEGACY, MODERN])
def test_a_missing_wrong_expired_or_revoked_token_gets_401_and_runs_nothing(host, service, user, token, era):
    expired, revoked = new_token(host, user, lifetime=0.001), new_token(host, user)
    service.call(revoked, "list_files", era=era)
    ask(host, "revoke_token", revoked)
    for bad in (None, "", "wrong", "é", token[:-1], token + "0" * 1000, SHARED_TOKEN, expired, revoked):
        reply = service.post(bad, "run_shell_command", era=era, command="touch ran", user_id=user).refused(401, "token")
        assert reply.headers["WWW-Authenticate"].startswith("Bearer")
    service.post(None, "list_files", {"Authorization": f"Basic {token}"}).refused(401)
    assert files_of(host, user) == []


def test_a_users_token_reaches_that_user_alone(host, service, user, token):
    service.call(token, "write_file", filepath="mine", content="")
    assert files_of(host, user) == ["mine"]
    assert "user_id" not in service.tools(token)["list_files"]["inputSchema"]["properties"]
    service.call(token, "list_files", user_id=new_user()).refused("pinned", "not_allowed")


def test_an_any_user_token_chooses_its_user_within_its_own_tenant(host, service, user, any_user):
    service.call(any_user, "write_file", filepath="mine", content="", user_id=user)
    assert files_of(host, user) == ["mine"]
    elsewhere = new_token(host, None, tenant="another")
    service.call(elsewhere, "list_files", user_id=user).has(files=[])
    service.call(elsewhere, "stop_session", user_id=user)


def test_the_user_header_pins_an_any_user_token(host, proxied, user, any_user):
    proxied.call(any_user, "write_file", {"X-User": user}, filepath="mine", content="")
    assert files_of(host, user) == ["mine"]
    assert "user_id" not in proxied.tools(any_user, {"X-User": user})["list_files"]["inputSchema"]["properties"]
    proxied.call(any_user, "list_files", {"X-User": new_user()}, user_id=user).refused("pinned")


def test_the_user_header_is_read_as_utf_8(host, proxied, any_user):
    name = f"zoë|{new_user()}"
    proxied.call(any_user, "write_file", {"X-User": name.encode()}, filepath="mine", content="")
    assert files_of(host, name) == ["mine"]
    ask(host, "stop_session", user=name)


@pytest.mark.parametrize(
    "header", [{}, {"X-User": ""}, {"X-User": "../x"}, {"X-User": b"\xff"}, {"X-User": "a", "x-user": "b"}]
)
def test_the_user_header_must_name_exactly_one_valid_user(proxied, any_user, header):
    for token in (any_user, SHARED_TOKEN):
        proxied.post(token, "list_files", header).refused(400, "X-User")


def test_the_user_header_neither_replaces_a_token_nor_overrides_its_user(proxied, user, token):
    proxied.post(None, "list_files", {"X-User": user}).refused(401)
    proxied.post(token, "list_files", {"X-User": new_user()}).refused(403, "another user")
    proxied.call(token, "list_files").has(files=[])


def test_the_shared_token_acts_with_the_front_ends_account(host, proxied, user):
    proxied.call(SHARED_TOKEN, "write_file", {"X-User": user}, filepath="mine", content="")
    assert files_of(host, user) == ["mine"]
    proxied.post(SHARED_TOKEN[:-1], "list_files", {"X-User": user}).refused(401)


def test_a_wrong_token_is_refused_even_where_none_is_needed(open_service, user):
    open_service.call(None, "list_files", user_id=user).has(files=[])
    open_service.post("wrong", "list_files", user_id=user).refused(401)


def test_a_pinned_server_serves_no_other_user_and_only_its_chosen_tools(host, user, any_user):
    with Service(host.socket, "--user", user, "--tools", "file_link,write_file") as service:
        assert set(service.tools(any_user)) == {"file_link", "write_file"}
        service.call(any_user, "write_file", filepath="mine", content="")
        service.post(new_token(host, new_user()), "write_file", filepath="x", content="").refused(403)
    assert files_of(host, user) == ["mine"]


def test_metrics_need_a_token_that_is_not_one_users(service, proxied, user, token, any_user):
    service.call(token, "run_shell_command", command="true")
    service.request("GET", "/metrics").refused(401)
    service.request("GET", "/metrics", bearer(token)).refused(403, "--any-user")
    proxied.request("GET", "/metrics", bearer(any_user) | {"X-User": user}).refused(403)
    for each in (service, proxied):
        reply = each.request("GET", "/metrics", bearer(any_user))
        assert reply.status == 200 and b"# TYPE jaild_" in reply.body


def test_the_front_end_reads_its_key_as_root_and_then_keeps_no_privilege(proxied):
    assert int(proxied.status("Uid")) == pwd.getpwnam("jaild-mcp").pw_uid
    assert (int(proxied.status("CapEff"), 16), proxied.status("NoNewPrivs")) == (0, "1")


def test_the_command_makes_lists_and_revokes_a_token(host, service, user):
    made = host.cli("token", "create", "--user", user, "--expires", "2h")
    token = made.stdout.removesuffix("\n")
    service.call(token, "list_files")
    listing = host.cli("token", "list", "--json").stdout
    [listed] = [each for each in json.loads(listing) if each["user"] == user]
    assert listed["expires"] == pytest.approx(time.time() + 7200, abs=120)
    table = host.cli("token", "list").stdout
    assert listed["id"] in table and token[-20:] not in listing + table
    assert host.cli("token", "revoke", listed["id"]).returncode == 0
    service.request("POST", "/mcp", JSON_HEADERS | bearer(token), "{}").refused(401, "revoked")


def test_a_token_stops_working_when_it_expires(host, service, user):
    token = new_token(host, user, lifetime=0.3)
    until(lambda: service.rpc(token, {"id": 1, "method": "ping"}).status == 401, "the token to expire")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([], "--any-user"), (["--any-user", "--user", "x"], "either"), (["--any-user", "--expires", "0d"], "like 12h")],
)
def test_the_command_makes_no_token_from_unclear_flags(host, arguments, words):
    done = host.cli("token", "create", *arguments)
    assert (done.returncode, done.stdout) == (1, "") and words in done.stderr
