"""The control plane's callers, and input that no SDK would send."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from jaild.frontend.token_spelling import for_jaild
from tests.frontend.e2b.api import Api
from tests.frontend.http.service import Reply

ON_A_SANDBOX = [
    ("GET", "/sandboxes/{}"),
    ("GET", "/sandboxes/{}/metrics"),
    ("POST", "/sandboxes/{}/connect"),
    ("POST", "/v2/sandboxes/{}/connect"),
    ("POST", "/sandboxes/{}/resume"),
    ("POST", "/sandboxes/{}/timeout"),
    ("POST", "/sandboxes/{}/pause"),
    ("POST", "/sandboxes/{}/fork"),
    ("POST", "/sandboxes/{}/snapshots"),
    ("PUT", "/sandboxes/{}/network"),
    ("PUT", "/sandboxes/{}/paused-retention"),
    ("DELETE", "/sandboxes/{}"),
]
OTHERS = [
    ("POST", "/sandboxes"),
    ("GET", "/v2/sandboxes"),
    ("GET", "/snapshots"),
    ("GET", "/templates/aliases/base"),
    ("DELETE", "/templates/name"),
    ("POST", "/v3/templates"),
    ("GET", "/volumes"),
]


def test_every_route_needs_a_key(api):
    name = api.create()["sandboxID"]
    for method, path in ON_A_SANDBOX + OTHERS:
        for headers in ({}, {"X-API-Key": ""}, {"X-API-Key": "e2b_é"}, {"X-API-Key": api.key[:-8] + "0" * 8}):
            reply = Reply.read(api.begin(method, path.format(name), None, headers))
            assert (reply.status, reply.message["code"]) == (401, 401), (path, headers)
    assert api.names() == [name]


def test_another_users_sandbox_or_snapshot_looks_like_none(api, stranger):
    name, absent = api.create()["sandboxID"], "0" * 20
    snapshot = api("POST", f"/sandboxes/{name}/snapshots").message["snapshotID"]
    for method, path in ON_A_SANDBOX:
        theirs, none = (stranger(method, path.format(each)) for each in (name, absent))
        assert (theirs.status, theirs.body.replace(name.encode(), absent.encode())) == (404, none.body), path
    assert stranger.names() == stranger("GET", f"/snapshots?sandboxID={name}").message == []
    assert stranger("POST", "/sandboxes", {"templateID": snapshot}).status == 404
    assert stranger("DELETE", f"/templates/{snapshot}").status == 404
    assert [each["state"] for each in api("GET", "/sandboxes").message] == ["running"]
    assert len(api("GET", "/snapshots").message) == 1


def test_a_workspace_that_is_no_sandbox_is_out_of_reach(api, root, user):
    root.write_file("file", b"kept", user=user)
    root.restore_snapshot(root.create_snapshot(user=user).name, into="work", user=user)
    for method, path in ON_A_SANDBOX:
        assert [api(method, path.format(name)).status for name in ("work", "main")] == [404, 404], path
    assert root.read_file("file", user=user, workspace="work").data == b"kept"
    root.delete_workspace("work", user=user)
    root.stop_session(user=user)


def test_a_key_is_a_token_in_either_spelling_until_it_is_revoked(host, e2b_service, root, user):
    key = host.cli("token", "create", "--e2b", "--user", user).stdout.strip()
    assert key.startswith("e2b_") and int(key[4:], 16)
    api = Api(e2b_service, key)
    name = api.create()["sandboxID"]
    assert Api(e2b_service, for_jaild(key)).names() == [name]
    assert Reply.read(api.begin("GET", "/v2/sandboxes", None, {"Authorization": f"Bearer {key}"})).status == 200
    assert not e2b_service.call(key, "stop_session").is_error
    assert host.cli("token", "revoke", key).returncode == 0
    assert api("GET", "/v2/sandboxes").status == 401


def test_another_key_of_the_users_sees_a_sandboxs_tokens_only_once_it_has_asked_for_them(api, root, user):
    other, once = Api(api.service, root.create_token(user)), {"Idempotency-Key": "once"}
    made = api("POST", "/v2/sandboxes", {}, once).message
    path, token = f"/sandboxes/{made['sandboxID']}", made["envdAccessToken"]
    assert api("GET", path).message["envdAccessToken"] == token
    assert not any(b"AccessToken" in other("GET", each).body for each in (path, "/sandboxes", "/v2/sandboxes"))
    assert other("POST", "/v2/sandboxes", {}, once).message == made
    assert other("GET", path).message["envdAccessToken"] == token


def test_a_token_for_any_user_acts_as_the_default_user(e2b_service, root):
    api = Api(e2b_service, root.create_token(None))
    name = api.create()["sandboxID"]
    assert root.sandbox(name).user == "default"
    assert api("DELETE", f"/sandboxes/{name}").status == 204


def test_a_retry_that_overtakes_its_first_try_makes_no_second_sandbox(api):
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: api("POST", "/v2/sandboxes", {}, {"Idempotency-Key": "k"}), range(4)))
    assert [reply.message["sandboxID"] for reply in replies] == api.names() * 4


@pytest.mark.parametrize(
    ("method", "target", "body", "status", "words"),
    [
        ("POST", "/sandboxes", b"{", 400, "body"),
        ("POST", "/sandboxes", b"[]", 400, "Expected `object`"),
        ("POST", "/sandboxes", b'{"mcp":' + b"[" * 100_000, 400, "body"),
        ("POST", "/sandboxes", b'{"templateID": "\xff"}', 400, "body"),
        ("POST", "/sandboxes", b'{"metadata": {"a": "\\ud800"}}', 400, "body"),
        ("POST", "/sandboxes", b" " * 300_000, 413, "256 KiB"),
        ("POST", "/sandboxes", {"timeout": -1}, 400, "timeout"),
        ("POST", "/sandboxes", {"timeout": 1e308}, 400, "job_timeout"),
        ("POST", "/sandboxes", {"metadata": {"a": 1}}, 400, "metadata"),
        ("POST", "/sandboxes", {"envVars": {"A": "\0"}}, 400, "envVars"),
        ("POST", "/sandboxes", {"templateID": ""}, 400, "templateID"),
        ("POST", "/sandboxes", {"templateID": "a\0b"}, 404, "template"),
        ("POST", "/sandboxes", {"network": {"newRestriction": True}}, 400, "newRestriction"),
        ("POST", "/sandboxes", {"network": {"maskRequestHost": "a\r\nb: c"}}, 400, "maskRequestHost"),
        ("POST", "/sandboxes/a/fork", {"count": 21}, 400, "count"),
        ("GET", "/v2/sandboxes?limit=0", None, 400, "limit"),
        ("GET", "/v2/sandboxes?state=run", None, 400, "state"),
        ("GET", "/v2/sandboxes?nextToken=junk", None, 400, "nextToken"),
        ("GET", "/v2/sandboxes?startedAfter=2026-01-01T00:00:00", None, 400, "startedAfter"),
        ("GET", "/sandboxes/%00%ff", None, 404, "andbox"),
        ("GET", "/sandboxes/a/logs", None, 400, "jaild audit"),
        ("GET", "/sandboxes/a/novelty", None, 400, "docs/e2b.md"),
        ("PATCH", "/sandboxes", None, 405, "POST, GET"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_named_and_makes_nothing(api, method, target, body, status, words):
    assert api(method, target, body).refused(status, words).message["code"] == status
    assert api.names() == []


def test_a_foreign_host_or_origin_is_refused(api):
    api("GET", "/v2/sandboxes", None, {"Host": "foreign.test"}).refused(421, "--allowed-host")
    api("GET", "/v2/sandboxes", None, {"Origin": "http://foreign.test"}).refused(403, "--allowed-host")
