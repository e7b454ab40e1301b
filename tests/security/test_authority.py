"""Who may reach what, and what the supervisor makes of a jail that lies."""

import grp
import os
import socket
import stat
from contextlib import ExitStack
from pathlib import Path

import msgspec
import pytest

from jaild import accounts
from jaild.errors import JaildError
from jaild.protocol import framing, orders
from jaild.protocol import operations as op
from jaild.supervisor.api.authority import Authority
from jaild.supervisor.api.table import TABLE
from tests.security.harness import ANSWER, Blocking, Edit, altered_jaild, live_jail, look, refusal, request_frame
from tests.security.test_isolation import small_host
from tests.support import new_user

STRANGER = 0x6FFF_FFF0  # a uid with no account


def ask_as_stranger(host, operation, **request):
    """SO_PEERCRED reports the effective ids at the time of the connect."""
    with socket.socket(socket.AF_UNIX) as connection:
        own_gid = os.getegid()
        os.setegid(grp.getgrnam(accounts.GROUP).gr_gid)
        os.seteuid(STRANGER)
        try:
            connection.connect(host.socket)
        finally:
            os.seteuid(0)
            os.setegid(own_gid)
        connection.sendall(request_frame(operation, **request))
        return framing.BlockingChannel(connection).receive(ANSWER)


def test_only_root_and_the_group_may_connect(small):
    info = os.stat(small.socket)
    assert (info.st_uid, grp.getgrgid(info.st_gid).gr_name, stat.S_IMODE(info.st_mode)) == (0, accounts.GROUP, 0o660)


def test_the_state_directory_is_closed_to_other_accounts(small):
    assert (small.state.stat().st_uid, stat.S_IMODE(small.state.stat().st_mode)) == (0, 0o700)


def test_an_account_is_a_tenant_of_its_own(small):
    user = new_user()
    with Blocking(small) as client:
        client.write_file("secret", "root's", user=user)
    reading = {"type": "ReadFiles", "user": user, "request": {"type": "ReadFile", "path": "secret"}}
    assert ask_as_stranger(small, reading).code == "not_found"
    assert ask_as_stranger(small, reading, tenant=accounts.FRONT_END).code == "not_allowed"


def test_a_tenant_neither_sees_nor_kills_anothers_jails(small):
    user = new_user()
    with live_jail(small, user), Blocking(small) as root, Blocking(small, tenant="other") as other:
        job = root.session(user=user).jobs[0].id
        assert other.jails() == []
        assert refusal(other.kill, job) == refusal(other.stop_job, job, user=user) == "not_found"
        assert not other.stop_session(session_id=root.session(user=user).id).stopped
        assert root.read_job(job, user=user).job.status == "running"


def example_of(kind):
    """The least that decodes as `kind`, so that only a lack of authority can refuse it."""
    if isinstance(kind, msgspec.inspect.StructType):
        fields = {field.encode_name: example_of(field.type) for field in kind.fields if field.required}
        return fields | ({kind.tag_field: kind.tag} if kind.tag else {})
    return {msgspec.inspect.IntType: 1, msgspec.inspect.ListType: []}.get(type(kind), "x")


def test_roots_operations_are_refused_to_other_accounts_and_to_tokens(small):
    roots = [operation for operation, (authority, _) in TABLE.items() if authority is Authority.ROOT]
    assert {op.Reload, op.CreateToken, op.ListTokens, op.RevokeToken, op.ResizeWorkspace} <= set(roots)
    assert {op.DisableUser, op.EnableUser, op.PurgeUser, op.BackUpIndex, op.BackUpImage, op.Restore} <= set(roots)
    with Blocking(small) as client:
        token = client.create_token(None)
    for operation in map(example_of, msgspec.inspect.multi_type_info(roots)):
        assert ask_as_stranger(small, operation).code == "not_allowed", operation
        with socket.socket(socket.AF_UNIX) as as_root:
            as_root.connect(small.socket)
            as_root.sendall(request_frame(operation, token=token))
            assert framing.BlockingChannel(as_root).receive(ANSWER).code == "not_allowed", operation


def test_a_token_reaches_one_user_until_it_is_revoked(small):
    user = new_user()
    with Blocking(small) as root:
        token = root.create_token(user)
        with Blocking(small, token=token) as holder:
            assert refusal(holder.write_file, "file", "") is None
            assert refusal(holder.read_file, "file", user="other") == "not_allowed"
            root.revoke_token(token)
            assert refusal(holder.read_file, "file") == "unauthenticated"


def test_a_client_that_stalls_holds_up_nobody_else(small):
    with ExitStack() as stack:
        for number in range(200):
            stalled = stack.enter_context(socket.socket(socket.AF_UNIX))
            stalled.connect(small.socket)
            stalled.sendall(framing.MAX_FRAME.to_bytes(4)[: number % 4] if number % 20 else b"\0\1\0\0half")
        assert look(small, "seen = 'still serving'") == "still serving"


def test_no_token_code_or_output_is_kept_in_the_index_or_the_logs():
    secret = os.urandom(16).hex()
    with small_host() as host:
        with Blocking(host) as root, Blocking(host, token=(token := root.create_token(None))) as holder:
            assert holder.run(f"echo {secret}").stdout.text == f"{secret}\n"
        host.stop()
        kept = b"".join(map(Path.read_bytes, [host.log, *host.state.glob("index*"), *host.state.glob("audit/*")]))
    assert b'"run"' in kept
    assert secret.encode() not in kept and token.rpartition("_")[2].encode() not in kept


@pytest.fixture(scope="module")
def lying(tmp_path_factory):
    """In this copy, init answers a call that has a filename with the call's code, byte for byte, then falls silent."""
    honest = "    def _run(self, order: orders.Start) -> orders.Finished:\n"
    lie = """\
        if order.source.save_as:
            self._control.socket.sendall(order.source.code)
            select.select([], [], [], 30)
"""
    command = altered_jaild(tmp_path_factory.mktemp("lying"), [Edit("guest/init.py", honest, honest + lie)])
    with small_host(command) as host:
        yield host


FALSE_REPORTS = {
    "not MessagePack": b"\0\0\0\2\xc1\xc1",
    "ten times the size limit": (10 * orders.MAX_REPORT).to_bytes(4),
    "an impossible exit code": framing.encode({"type": "Finished", "code": 1 << 40}),
    "too many figures": framing.encode({"type": "Finished", "code": 0, "figures": [b""] * 10 * orders.MAX_FIGURES}),
    "an order": framing.encode(orders.Interrupt()),
    "out of turn": framing.encode(orders.Ready()),
}


@pytest.mark.parametrize("report", FALSE_REPORTS)
def test_a_false_report_fails_only_its_own_call(lying, report):
    with Blocking(lying) as client, pytest.raises(JaildError) as refused:
        client.run(FALSE_REPORTS[report], filename="lie")
    assert refused.value.code == "sandbox_error"
    assert look(lying, "seen = 'still serving'") == "still serving"


def test_a_silent_init_is_stopped_by_the_supervisors_clock(lying):
    with Blocking(lying) as client:
        assert client.run(b"\0\0\0\x09half", filename="lie", timeout=0.2).status == "timeout"
