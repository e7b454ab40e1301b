"""Walks the supervisor's table. An operation that is added to it fails here until it has an example."""

import msgspec
import pytest
import trio

from jaild import accounts
from jaild.protocol import cluster as many
from jaild.protocol import envelope, files
from jaild.protocol import operations as op
from jaild.protocol import sandboxes as box
from jaild.protocol.envelope import Peer
from jaild.protocol.results import Catalog
from jaild.supervisor.api.authority import Authority, identify
from jaild.supervisor.api.table import TABLE
from tests.supervisor.helpers import ask, refused, tar_of
from tests.support import new_user

OWNER, STRANGER = 64101, 64102  # uids with no account
SECRET, VICTIM = b"the-owner's-secret", "victim"
# Stated again here, so that loosening the table takes two edits.
NEED_ROOT = {
    *(op.Reload, op.CreateToken, op.ListTokens, op.RevokeToken, op.ResizeWorkspace),
    *(op.DisableUser, op.EnableUser, op.PurgeUser, op.BackUpIndex, op.BackUpImage, op.Restore),
    *(many.GetStanding, many.SetMembership, many.Attach, many.ExtendLease, many.GetAccess, many.SetAccess),
    *(many.ListHoldings, many.StopUser, many.AdoptUser, many.RetireUser),
}
NEED_NOTHING = {op.CheckTokens, box.ListSandboxKeys, many.GetLinkKey}
NEED_A_KEY = {box.FindSandbox, box.ConnectSandbox}  # tests/supervisor/work/test_sandboxes.py has these

every_operation = pytest.mark.parametrize(
    "kind", [kind for kind in TABLE if kind not in NEED_NOTHING | NEED_A_KEY], ids=lambda kind: kind.__name__
)


class World:
    """OWNER's tenant has a user with a file, a session, a job, a snapshot, a fork, a sandbox and a token."""

    def __init__(self, host):
        self.host, self.tenant = host, f"uid:{OWNER}"
        self.own(op.CreateSnapshot(user=VICTIM, name="kept"))
        self.own(op.WriteFiles(user=VICTIM, request=files.WriteFile("secret", SECRET)))
        self.own(op.RestoreSnapshot(user=VICTIM, name="kept", into="fork"))
        self.sandbox = self.own(box.CreateSandbox(user=VICTIM, seconds=3600, note=SECRET))
        self.job = self.own(op.StartJob(user=VICTIM, command=b"cat secret; exec sleep 200"))["id"]
        self.session = self.own(op.GetSession(user=VICTIM))["id"]
        self.token = self.token_for(self.tenant, VICTIM)
        self.neighbour = self.token_for(self.tenant, "neighbour")
        self.any_user = self.token_for(self.tenant, None)
        self.foreign = self.token_for(f"uid:{STRANGER}", None)

    def own(self, operation):
        return ask(self.host, operation, uid=OWNER)[0]

    def token_for(self, tenant, user, lifetime=None):
        return ask(self.host, op.CreateToken(user, lifetime), tenant=tenant)[0]

    def example(self, kind, user=VICTIM):
        fields = {
            op.Run: {"code": b"cat secret; echo spoiled > secret"},
            op.ReadFiles: {"request": files.ReadFile("secret")},
            op.WriteFiles: {"request": files.WriteFile("secret", b"spoiled")},
            op.StopSession: {"session_id": self.session},
            op.StartJob: {"command": b"echo spoiled > secret"},
            op.ReadJob: {"job_id": self.job},
            op.WriteJob: {"job_id": self.job, "data": b"x"},
            op.StopJob: {"job_id": self.job},
            op.ConnectPort: {"port": 8000, "job_id": self.job},
            op.RestoreSnapshot: {"name": "kept"},
            op.DeleteSnapshot: {"name": "kept"},
            op.DeleteWorkspace: {"name": "fork"},
            box.CreateSandbox: {"seconds": 1, "copy_of": self.sandbox["name"]},
            box.ResumeSandbox: {"name": self.sandbox["name"], "seconds": 1, "shorten": True},
            box.PauseSandbox: {"name": self.sandbox["name"]},
            box.NarrowSandbox: {"name": self.sandbox["name"], "allow": ()},
            op.Kill: {"id": self.job},
            op.CreateToken: {"user": None},
            op.RevokeToken: {"id": self.token},
            op.ImportWorkspace: {"replace": True},
            op.ResizeWorkspace: {"size": 128 << 20},
            op.BackUpImage: {"uid": 0},
            op.Restore: {"catalog": Catalog([], [], []), "replace": True},
            many.SetMembership: {"id": "0" * 16},
            many.ExtendLease: {"until": 0},
            many.SetAccess: {"access": many.Access([], [])},
            many.StopUser: {"cause": "was spoiled."},
            many.AdoptUser: {"workspaces": []},
            many.RetireUser: {"into": None},
        }.get(kind, {})
        return kind(**fields, **({"user": user} if issubclass(kind, op.UserOperation) else {}))

    def attempt(self, kind, user=VICTIM, **caller):
        upload = tar_of(("secret", b"spoiled")) if kind is op.ImportWorkspace else b""
        return ask(self.host, self.example(kind, user), upload=upload, **caller)

    def assert_untouched(self):
        read = op.ReadFiles(request=files.ReadFile("secret"))
        assert msgspec.msgpack.decode(ask(self.host, read, token=self.token)[0])["data"] == SECRET
        session = self.own(op.GetSession(user=VICTIM))
        assert (session["id"], [job["status"] for job in session["jobs"]]) == (self.session, ["running"])
        names = [each["name"] for each in session["snapshots"] + session["workspaces"]]
        assert names == ["kept", "main", "fork", self.sandbox["name"]]
        assert self.own(box.ListSandboxes(user=VICTIM)) == [self.sandbox]


@pytest.fixture(scope="module")
def world(service):
    built = World(service)
    yield built
    built.own(op.StopSession(user=VICTIM))


def test_the_table_lists_every_operation_with_the_authority_that_was_promised():
    defined = {
        kind
        for kind in (vars(op) | vars(box) | vars(many)).values()
        if isinstance(kind, type) and issubclass(kind, op.Operation)
    }
    assert set(TABLE) == defined - {op.Operation, op.UserOperation, op.WorkspaceOperation}
    assert {kind for kind, (authority, _) in TABLE.items() if authority is Authority.ROOT} == NEED_ROOT
    assert {kind for kind, (authority, _) in TABLE.items() if authority is Authority.ANYONE} == NEED_NOTHING
    assert {kind for kind, (authority, _) in TABLE.items() if authority is Authority.KEY} == NEED_A_KEY


def test_checking_tokens_needs_none_and_tells_only_which_are_valid(world):
    check = op.CheckTokens([world.token, world.token[:-1], world.token_for(world.tenant, VICTIM, 1e-6)])
    assert ask(world.host, check, uid=STRANGER, token="wrong")[0] == [True, False, False]


@every_operation
def test_no_operation_runs_on_a_wrong_expired_or_revoked_token(world, kind):
    expired, revoked = world.token_for(world.tenant, VICTIM, 1e-6), world.token_for(world.tenant, VICTIM)
    ask(world.host, op.RevokeToken(revoked))
    for token in ("", world.token[:-1], expired, revoked):
        with refused("unauthenticated"):
            world.attempt(kind, token=token)
    world.assert_untouched()


@every_operation
def test_only_root_without_a_token_names_a_tenant(world, kind):
    for caller in ({"uid": STRANGER}, {"token": world.foreign}):
        with refused("not_allowed", "Only root"):
            world.attempt(kind, tenant=world.tenant, **caller)
    world.assert_untouched()


@pytest.mark.parametrize("kind", [kind for kind in TABLE if kind in NEED_ROOT], ids=lambda kind: kind.__name__)
def test_roots_operations_are_refused_to_accounts_and_to_tokens(world, kind):
    for caller in ({"uid": OWNER}, {"uid": STRANGER}, {"token": world.token}, {"token": world.any_user}):
        with refused("not_allowed", "Only root"):
            world.attempt(kind, **caller)
    world.assert_untouched()


@every_operation
def test_no_operation_reaches_or_reveals_another_tenants_user(world, kind):
    for caller in ({"uid": STRANGER}, {"token": world.foreign}):
        for user in (VICTIM, None):
            try:
                seen = repr(world.attempt(kind, user, **caller))
            except Exception as error:
                assert error.code in ("not_allowed", "not_found"), error
            else:
                assert not any(each in seen for each in (world.tenant, world.job, world.session, "s-secret"))
    world.assert_untouched()


@every_operation
def test_a_users_token_reaches_no_other_user_of_its_tenant(world, kind):
    if issubclass(kind, op.UserOperation) or kind in NEED_ROOT or kind is op.TakeReadings:
        with refused("not_allowed"):
            world.attempt(kind, token=world.neighbour)
    try:
        seen = repr(world.attempt(kind, None, token=world.neighbour))
    except Exception as error:
        assert error.code in ("not_allowed", "not_found"), error
    else:
        assert not any(each in seen for each in (VICTIM, world.job, world.session, "s-secret"))
    world.assert_untouched()


@every_operation
def test_every_operation_is_refused_for_a_disabled_user(world, kind):
    user = new_user()
    token = world.token_for(world.tenant, user)
    ask(world.host, op.DisableUser(user=user), tenant=world.tenant)
    with refused("not_allowed"):
        world.attempt(kind, user, token=token)
    if issubclass(kind, op.UserOperation):
        for caller in ({"uid": OWNER}, {"token": world.any_user}):
            with refused("not_allowed"):
                world.attempt(kind, user, **caller)


def test_the_body_of_a_request_that_needs_root_is_not_decoded_for_anyone_else(service):
    garbled = {"type": "Restore", "catalog": "not one"}
    with refused("not_allowed"):
        ask(service, garbled, uid=STRANGER)
    for request in (garbled, {"type": "Unheard"}, {}):
        with refused("invalid_argument"):
            ask(service, request)


def test_the_http_services_account_can_do_nothing_without_a_token():
    with refused("unauthenticated", "A token is needed"):
        identify(Peer(999, accounts.HTTP), envelope.Request(envelope.VERSION, msgspec.Raw()), index=None)


async def test_a_token_is_stored_only_as_a_hash_and_stops_working_when_it_expires(service, root, name):
    token = await root.create_token(name, lifetime=1.5)
    assert (await root.with_token(token).identify()).user == name
    await root.audit()
    index, audit = list(service.state.glob("index.sqlite*")), list(service.state.glob("audit/*"))
    for paths in (index, audit):
        assert any(name.encode() in path.read_bytes() for path in paths), "the token's record is elsewhere"
    stored = [*index, *audit, service.log]
    assert not any(token.split("_")[2].encode() in path.read_bytes() for path in stored)
    await trio.sleep(1.5)
    with refused("unauthenticated"):
        await root.with_token(token).identify()
