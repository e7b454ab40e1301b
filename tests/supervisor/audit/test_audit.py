import hashlib
import json
import resource
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from jaild.protocol.identity import Who
from jaild.supervisor.audit.log import REFUSALS_PER_MINUTE, Audit
from tests.security.harness import Edit, altered_jaild
from tests.supervisor.helpers import fails, pieces, refused, succeeds
from tests.support import Host, new_user


async def test_the_log_says_who_ran_what_and_how_it_ended_and_holds_no_content(service, root, name):
    token = await root.create_token(name)
    user, code = root.with_token(token), "echo private-output; exit 3"
    await user.run(code, stdin="private-input")
    await user.write_file("notes.txt", "private-content")
    await user.edit_file("notes.txt", "private", "private-edit")
    await user.upload("large", pieces(bytes(5 << 20)))
    await user.stop_job((await user.start_job("sleep 100 # private-command")).id)
    await user.stop_session()
    with refused("not_allowed"):
        await user.purge_user(name)
    await root.resize_workspace(name, 128 << 20)
    await root.purge_user(name)

    entries = json.loads(succeeds(service.cli("audit", "--user", name, "--json")))
    assert [entry["event"] for entry in entries] == [
        *("token_create", "run", "file_write", "file_edit", "file_write", "job_start", "job_end", "session_stop"),
        *("refused", "workspace_resize", "user_purge"),
    ]
    expected = {"sha256": hashlib.sha256(code.encode()).hexdigest(), "status": "error", "exit_code": 3}
    assert entries[1].items() >= (expected | {"account": "root", "token": token.split("_")[1]}).items()
    assert (entries[2]["path"], entries[8]["operation"]) == ("notes.txt", "PurgeUser")
    assert b"private" not in (service.state / "audit/audit.jsonl").read_bytes()


async def test_the_log_is_filtered_by_time_and_safe_to_print(service, root, name):
    await root.write_file("early", "", user=name)
    middle = time.time()
    await root.write_file("late\x1b[2J", "", user=name)
    assert [entry["path"] for entry in await root.audit(user=name, until=middle)] == ["early"]
    assert [entry["path"] for entry in await root.audit(user=name, limit=1)] == ["late\x1b[2J"]
    shown = succeeds(service.cli("audit", "--user", name, "--since", middle, "--until", "2999-01-01"))
    assert "late\\x1b[2J" in shown and "early" not in shown
    fails(service.cli("audit", "--since", "lately"), "such as 15m")


async def test_a_bad_token_is_recorded_for_root_alone(root):
    began = time.time()
    with refused("unauthenticated"):
        await root.with_token("jaild_wrong").identify()
    tenant = root.with_token(await root.create_token(None))
    assert not await tenant.audit(event="refused", since=began)
    assert 'jaild_refusals_total{code="unauthenticated",tenant=""}' in await root.metrics()


async def _lines(audit):
    return [line async for batch in audit.newest_first() for line in batch if line]


async def test_the_log_is_bounded_and_drops_its_oldest_entries(tmp_path):
    audit = Audit(str(tmp_path), 1 << 20)
    for number in range(30_000):
        audit.record("event", Who("tenant", "user"), number=number)
        if number % 500 == 0:
            await audit.flush()
    numbers = [json.loads(line)["number"] for line in await _lines(audit)]
    assert len(numbers) > 5000 and numbers == list(range(29_999, 29_999 - len(numbers), -1))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1 << 20


async def test_a_flood_of_refusals_is_counted_rather_than_kept(tmp_path):
    audit = Audit(str(tmp_path), 1 << 20)
    for _ in range(5000):
        audit.record_refusal(Who("", ""), "http")
    audit.record_refusal(Who("", ""), "someone-else")
    audit.sum_up_refusals()
    summary, other, *rest = map(json.loads, await _lines(audit))
    assert (summary["count"], other["account"]) == (5000 - REFUSALS_PER_MINUTE, "someone-else")
    assert len(rest) == REFUSALS_PER_MINUTE


async def test_entries_outlast_a_failed_write_and_a_torn_line(tmp_path):
    audit = Audit(str(folder := tmp_path / "late"), 1 << 20)
    audit.record("kept", Who("tenant", "user"))
    await audit.flush()
    folder.mkdir()
    (folder / "audit.jsonl").write_text('{"time": 1, "ev')
    assert json.loads((await _lines(audit))[0])["event"] == "kept"


async def test_a_full_disk_doubles_no_entry_and_those_that_it_costs_are_counted(tmp_path):
    audit, before = Audit(str(tmp_path), 64 << 20), resource.getrlimit(resource.RLIMIT_FSIZE)
    for number in range(100):
        audit.record("kept", Who("tenant", "user"), number=number, padding="x" * 100_000)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5 << 20, before[1]))
    try:
        await audit.flush()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    await audit.aclose()
    *kept, omitted = map(json.loads, (tmp_path / "audit.jsonl").read_bytes().splitlines())
    assert [each["number"] for each in kept] == list(range(omitted["count"], 100)) and len(kept) > 80


async def test_metrics_count_runs_and_show_a_tenant_only_its_own(service, root, name):
    tenant = new_user()
    token = root.with_token(await root.with_tenant(tenant).create_token(None))
    await root.run("true", user=name)
    for code in ("true", "true", "false"):
        await token.run(code, user=name)
    samples = [each for family in text_string_to_metric_families(await token.metrics()) for each in family.samples]
    assert {each.labels["tenant"] for each in samples} == {tenant}
    values = {(each.name, each.labels.get("status")): each.value for each in samples}
    assert (values["jaild_runs_total", "ok"], values["jaild_runs_total", "error"]) == (2, 1)
    assert (values["jaild_run_seconds_count", None], values["jaild_sessions", None]) == (3, 1)
    everything = succeeds(service.cli("metrics"))
    assert tenant in everything and "jaild_host_disk_spare_bytes" in everything and name not in everything


async def test_a_flood_of_file_writes_is_counted_and_pushes_no_run_out(tmp_path):
    audit = Audit(str(tmp_path), 4 << 20)
    audit.record("run", Who("t", "quiet"), status="ok", language="sh")
    for _ in range(20_000):
        audit.record("file_write", Who("t", "loud"), path="x" * 256, status="ok")
    audit.record("file_write", Who("t", "quiet"), path="mine", status="ok")
    audit.sum_up_refusals()
    await audit.flush()
    first, *loud, mine, omitted = map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())
    assert (first["event"], mine["path"], omitted["event"]) == ("run", "mine", "entries_omitted")
    assert len(loud) + omitted["count"] == 20_000 and len(loud) < 2000


async def test_a_clean_stop_records_how_many_refusals_were_left_out():
    with Host() as host:
        async with host.client(token="jaild_wrong") as client:
            for _ in range(REFUSALS_PER_MINUTE + 7):
                with refused("unauthenticated"):
                    await client.identify()
        host.stop()
        last = json.loads((host.state / "audit/audit.jsonl").read_text().splitlines()[-1])
    assert (last["event"], last["count"]) == ("refusals_omitted", 7)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """It lacks the language `absent`, and has a bug that the code `crash` sets off."""
    folder = tmp_path_factory.mktemp("faulty")
    (folder / "absent.toml").write_text('name = "absent"\nsource = "a"\nrequires = ["/nonexistent"]\nrun = ["a"]\n')
    bug = Edit(
        "supervisor/work/call.py",
        "fresh = changes = None",
        "fresh = changes = {}[0] if call.code == b'crash' else None",
    )
    with Host("[limits]\njobs = 0", f'languages = "{folder}"', altered_jaild(folder, [bug])) as host:
        yield host
        host.log.write_text("")  # the bug's traceback


@pytest.mark.parametrize(
    ("code", "language", "options", "refusal", "recorded"),
    [
        ("1", "made-up", {}, "invalid_argument", None),
        ("1", "absent", {}, "language_unavailable", "absent"),
        ("1", "sh", {"context": "c"}, "invalid_argument", "sh"),
        ("1", "py", {"scratch": True, "filename": "f"}, "invalid_argument", "python"),
        ("crash", "sh", {}, "sandbox_error", "sh"),
    ],
)
async def test_a_run_that_is_refused_or_fails_inside_jaild_is_recorded_as_such(
    faulty, name, code, language, options, refusal, recorded
):
    async with faulty.client() as client:
        with refused(refusal):
            await client.run(code, language, user=name, **options)
        (entry,) = await client.audit(user=name)
        assert (entry["status"], entry["code"], entry["language"]) == ("refused", refusal, recorded)
        assert entry["sha256"] == hashlib.sha256(code.encode()).hexdigest()
        assert "made-up" not in await client.metrics()


async def test_a_language_that_is_not_installed_makes_no_workspace(faulty, name):
    async with faulty.client() as client:
        with refused("language_unavailable"):
            await client.run("1", "absent", user=name)
        assert name not in [each.user for each in await client.workspaces()]


async def test_a_job_that_is_refused_is_recorded(faulty, name):
    async with faulty.client() as client:
        with refused("busy"):
            await client.start_job("true", user=name)
        (entry,) = await client.audit(user=name)
    assert (entry["event"], entry["status"], entry["code"]) == ("job_start", "refused", "busy")
