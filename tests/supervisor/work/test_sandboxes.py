"""A sandbox's lifetime, key and limits. What happens inside one is tested through E2B's SDKs."""

import socket
import time
from pathlib import Path

import pytest

from jaild.client import SyncClient
from jaild.protocol import sandboxes as op
from tests.frontend.e2b.api import Api
from tests.frontend.e2b.test_streams import Box
from tests.frontend.http.service import Service
from tests.security.harness import request_frame
from tests.supervisor.helpers import SMALL, ask, refused
from tests.support import Host, is_running, new_user, until

NOTE = bytes(range(256)) * 512
POLICY = f'{SMALL}sandboxes = 3\nworkspaces = 1\n[network]\nallow = ["*.example.test:443", "one.test:80"]\n'


@pytest.fixture(scope="module")
def own():
    with Host(POLICY) as running:
        yield running


@pytest.fixture
def api(own):
    with SyncClient(own.socket) as client:
        yield client


def jail_of(api, sandbox):
    return next((each for each in api.jails() if each.kind == "sandbox" and each.workspace == sandbox.name), None)


def reach(api, sandbox, key=None):
    with api.connect_sandbox(sandbox.name, key or sandbox.key) as (info, _):
        return info


def test_a_sandbox_is_one_jail_and_a_workspace_that_goes_with_it(api, name):
    sandbox = api.create_sandbox(60, user=name, note=b"\xff mine")
    assert [each.kind for each in api.jails() if each.user == name] == ["sandbox"]
    assert reach(api, sandbox).note == b"\xff mine" and api.sandbox(sandbox.name, user=name).memory_used > 0
    assert (
        api.run("id -un; pwd; : >/workspace/a", user=name, workspace=sandbox.name).stdout.text == "user\n/home/user\n"
    )
    pid = jail_of(api, sandbox).pid
    api.delete_workspace(sandbox.name, user=name)
    assert not is_running(pid) and api.sandboxes(user=name) == []
    with refused("not_found", "was not found"):
        reach(api, sandbox)


def test_another_users_sandbox_and_a_wrong_key_look_like_none(api, name):
    sandbox, other = api.create_sandbox(60, user=name), new_user()
    theirs = api.create_sandbox(60, user=other)
    for attempt in (
        lambda: api.sandbox(sandbox.name, user=other),
        lambda: api.resume_sandbox(sandbox.name, 10**6, user=other),
        lambda: api.pause_sandbox(sandbox.name, user=other),
        lambda: api.narrow_sandbox(sandbox.name, ["wide.test:1"], user=other),
        lambda: api.create_sandbox(60, user=other, copy_of=sandbox.name),
        lambda: api.with_tenant("stranger").sandbox(sandbox.name, user=name),
        lambda: api.find_sandbox(sandbox.name, theirs.key),
        lambda: api.find_sandbox(sandbox.name, "é"),
        lambda: reach(api, sandbox, theirs.key),
    ):
        with refused("not_found", f"The sandbox '{sandbox.name}' was not found"):
            attempt()


def test_keys_are_listed_only_to_the_account_that_has_seen_them(own, api, name):
    sandbox = api.create_sandbox(60, user=name)
    assert api.sandbox_keys()[sandbox.name] == sandbox.key
    assert ask(own, op.ListSandboxKeys(), uid=65534)[0] == {}


def test_a_key_lasts_only_while_its_tokens_and_its_user_do(api, name):
    first, second, third = (api.with_token(api.create_token(user=name)) for _ in range(3))
    sandbox = first.create_sandbox(60)
    assert second.resume_sandbox(sandbox.name, 60).key == sandbox.key
    assert [each.key for each in third.sandboxes()] == [""]
    api.revoke_token(next(each.id for each in api.tokens() if each.user == name))
    renewed = second.resume_sandbox(sandbox.name, 60)
    with refused("not_found"):
        reach(api, sandbox)
    assert reach(api, renewed).boot == sandbox.boot
    api.disable_user(name)
    with refused("not_allowed", "disabled"):
        reach(api, renewed)
    assert not jail_of(api, sandbox)


def test_at_its_end_a_sandbox_is_deleted_or_paused(api, name):
    doomed, extended = api.create_sandbox(1, user=name), api.create_sandbox(1, user=name)
    api.resume_sandbox(extended.name, 60, user=name)
    assert api.resume_sandbox(extended.name, 1, user=name).ends > time.time() + 30
    kept = api.create_sandbox(1, user=name, pause_at_end=True)
    until(lambda: api.sandbox(kept.name, user=name).ends is None and len(api.sandboxes(user=name)) == 2, "their ends")
    assert [each.name for each in api.sandboxes(user=name)] == [extended.name, kept.name] and not jail_of(api, doomed)
    with refused("conflict", "paused"):
        reach(api, kept)
    assert api.resume_sandbox(kept.name, 60, user=name).boot == kept.boot


def test_a_paused_sandbox_is_frozen_and_may_wake_by_itself(api, name):
    sandbox = api.create_sandbox(60, user=name, wake=True)
    pid = jail_of(api, sandbox).pid
    assert api.pause_sandbox(sandbox.name, user=name) and not api.pause_sandbox(sandbox.name, user=name)
    until(lambda: "freez" in (wait := Path(f"/proc/{pid}/wchan").read_text()) or "refrig" in wait or _state(pid) == "D")
    assert (info := reach(api, sandbox)).boot == sandbox.boot and info.ends
    api.pause_sandbox(sandbox.name, user=name, keep_processes=False)
    assert not is_running(pid) and reach(api, sandbox).boot != sandbox.boot


def _state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def test_sandboxes_and_named_workspaces_each_have_their_own_limit(api, name):
    made = [api.create_sandbox(60, user=name) for _ in range(3)]
    api.pause_sandbox(made[0].name, user=name)
    with refused("busy", "limit of 3 sandboxes"):
        api.create_sandbox(60, user=name)
    api.create_snapshot("s", user=name, workspace=made[1].name)
    api.delete_workspace(made[1].name, user=name)
    assert api.restore_snapshot("s", into="fork", user=name) == "fork"
    assert api.restore_snapshot("s", user=name) == "main"


def test_what_cannot_be_had_is_refused_and_leaves_nothing(api, name):
    for code, words, arguments in (
        ("invalid_argument", "job_timeout", {"seconds": 3601}),
        ("not_found", "no image", {"image": "../names"}),
        ("not_found", "no snapshot", {"snapshot": "none"}),
        ("not_allowed", "does not allow", {"allow": ["example.test:443"]}),
        ("not_allowed", "does not allow", {"allow": ["*.test:443"]}),
        ("not_allowed", "does not allow", {"allow": ["*.one.test:80"]}),
        ("not_allowed", "does not allow", {"allow": ["one.test:443"]}),
        ("invalid_argument", "is an address", {"allow": ["10.0.0.1:80"]}),
    ):
        with refused(code, words):
            api.create_sandbox(**{"seconds": 60, "user": name} | arguments)
    assert api.sandboxes(user=name) == []
    narrower = ("a.example.test:443", "*.b.example.test:443", "*.example.test:443", "one.test:80")
    assert api.create_sandbox(60, user=name, allow=narrower).allow == narrower


def test_a_copy_has_both_folders_under_a_uid_of_its_own(api, name):
    def sh(sandbox, command):
        return api.run(command, user=name, workspace=sandbox.name).stdout.text

    source = api.create_sandbox(60, user=name)
    sh(source, "echo 1 >a; echo 2 >/workspace/b")
    copy = api.create_sandbox(60, user=name, copy_of=source.name)
    assert sh(copy, "echo 3 >>/workspace/b && cat a /workspace/b") == "1\n2\n3\n"
    assert sh(source, "cat /workspace/b") == "2\n"
    assert sh(source, "cat /proc/self/uid_map") != sh(copy, "cat /proc/self/uid_map")


def test_files_and_time_outs_outlive_a_crash_and_travel_in_a_backup(tmp_path, name):
    with Host(SMALL) as first, SyncClient(first.socket) as api:
        lasting, doomed = api.create_sandbox(600, user=name, note=NOTE), api.create_sandbox(600, user=name)
        api.write_file("a", "kept", user=name, workspace=lasting.name)
        assert first.cli("backup", tmp_path / "backup").returncode == 0
        assert (tmp_path / "backup/manifest.json").stat().st_size < 4096  # which must fit one frame
        api.resume_sandbox(doomed.name, 1, user=name, shorten=True)
        first.kill()
        first.start()
        until(lambda: len(api.sandboxes(user=name)) == 1, "the time-out")
        assert reach(api, lasting).boot != lasting.boot
        assert first.cli("restore", tmp_path / "backup", "--replace").returncode == 0
        assert [each.name for each in api.sandboxes(user=name)] == [lasting.name, doomed.name]
        assert (
            reach(api, lasting).note == NOTE and api.read_file("a", user=name, workspace=lasting.name).data == b"kept"
        )


def test_a_paused_sandbox_gives_way_last_and_a_refused_resume_costs_it_nothing(name):
    with Host(f"{SMALL}idle = 0.2", "[host]\nsessions = 1") as host, SyncClient(host.socket) as api:
        sandbox = api.create_sandbox(60, user=name)
        api.write_file("a", "kept", user=name, workspace=sandbox.name)
        api.pause_sandbox(sandbox.name, user=name)
        time.sleep(1.5)
        assert api.sandbox(sandbox.name, user=name).boot == sandbox.boot
        job = api.start_job("sleep 60", user="other")
        with refused("busy", "sessions"):
            api.resume_sandbox(sandbox.name, 0.1, user=name)
        time.sleep(0.6)
        api.stop_job(job.id, user="other")
        assert api.resume_sandbox(sandbox.name, 60, user=name).boot != sandbox.boot
        assert api.read_file("a", user=name, workspace=sandbox.name).data == b"kept"


def test_a_caller_that_hangs_up_while_a_sandbox_starts_leaves_it_usable(own, api, name):
    sandbox = api.create_sandbox(60, user=name)
    request = request_frame(op.ResumeSandbox(user=name, name=sandbox.name, seconds=60))
    for delay in range(0, 60, 4):
        api.pause_sandbox(sandbox.name, user=name, keep_processes=False)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(own.socket)
            connection.sendall(request)
            time.sleep(delay / 1000)
        assert reach(api, api.resume_sandbox(sandbox.name, 60, user=name)).ends


def test_a_reload_takes_a_host_from_a_live_sandbox_and_gives_it_one(apt_repository, name):
    fetch = f"curl -so /dev/null http://apt.test:{apt_repository.port}/Release; echo $?"
    with Host(SMALL) as host, SyncClient(host.socket) as client, Service(host.socket, "--e2b") as service:
        box = Box(Api(service, client.create_token(name)))
        for network, status in (("", "6\n"), (apt_repository.policy, "0\n"), ("", "6\n")):
            host.policy.write_text(SMALL + network)
            client.reload()
            assert box.run(fetch) == status
