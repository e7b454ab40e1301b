"""All that root knows of OAuth: who may say that a user has signed in, and in which tenants."""

import grp
import pwd

import pytest

from jaild import accounts
from jaild.protocol import operations as op
from tests.supervisor.helpers import ask, refused

TENANT = "oauth:login.example"


@pytest.fixture
def front_end(service):
    return {"uid": pwd.getpwnam(accounts.HTTP).pw_uid, "gid": grp.getgrnam(accounts.OAUTH).gr_gid}


def test_a_front_end_with_oauth_can_act_only_as_oauth_users(service, front_end):
    alice = front_end | {"tenant": TENANT, "oauth_user": "alice"}
    identity = ask(service, op.Identify(), **alice)[0]
    assert (identity["tenant"], identity["user"]) == (TENANT, "alice")
    token = ask(service, op.CreateToken(None))[0]
    tenants = [{"tenant": name} for name in (accounts.FRONT_END, accounts.HTTP, "oauth", "", None)]
    for change in (*tenants, {"oauth_user": None}, {"token": token}):
        with refused("not_allowed"):
            ask(service, op.Identify(), **alice | change)
    for operation in (op.GetSession(user="bob"), op.CreateToken(None), op.EnableUser(user="alice"), op.TakeReadings()):
        with refused("not_allowed"):
            ask(service, operation, **alice)
    with refused("unauthenticated"):
        ask(service, op.Identify(), **front_end)
    for change in ({"tenant": "oauth:a/b"}, {"oauth_user": ""}, {"oauth_user": ".."}):
        with refused("invalid_argument"):
            ask(service, op.Identify(), **alice | change)


@pytest.mark.parametrize("name", [accounts.HTTP, accounts.FRONT_END, "nobody"])
def test_a_front_end_without_oauth_cannot_act_as_an_oauth_user(service, name):
    account = pwd.getpwnam(name)
    with refused("not_allowed", accounts.OAUTH):
        ask(service, op.Identify(), uid=account.pw_uid, gid=account.pw_gid, tenant=TENANT, oauth_user="alice")
