"""What the cluster's feature tests share."""

import io
import tarfile
import time

import pytest
import trio

from jaild.cluster.base.credentials import Credentials
from jaild.cluster.operator import Operator
from jaild.cluster.state.codec import Codec
from jaild.errors import JaildError
from jaild.policy.config import load_config
from jaild.protocol.identity import Who
from tests.support import new_user, until


def user_on(cluster, host):
    """A new user whose owner is `host`. The others that this tries get no workspace."""
    with host.sync_client() as root:
        for _ in range(200):
            root.session(user=(user := new_user()), start=False)
            if owner_of(host, user) == host.name:
                return user
    raise AssertionError(f"{host.name} takes no users")


def described(host, user):
    """The user's row in `jaild cluster status --users`, as that host sees it."""
    return next((each for each in status_of(host, users=True).users if each.user == user), None)


def owner_of(host, user):
    return until(lambda: described(host, user), "that host to hear of the user").host


def status_of(host, **options):
    async def ask():
        async with Operator(host.socket) as operator:
            return await operator.status(**options)

    return trio.run(ask)


def checkpointed(host, user):
    """Ends the user's main session, and waits for the checkpoint that this causes."""
    began = time.time()
    with host.sync_client() as root:
        root.stop_session(user=user)

    def newer():
        time.sleep(0.1)
        return (at := described(host, user).checkpoint) and at > began and at

    return until(newer, "a checkpoint", 90)


def others(cluster, host):
    return [each for each in cluster if each is not host]


def exported(host, user, name, tenant=None):
    archive = io.BytesIO()
    with host.sync_client(tenant=tenant) as root:
        root.export_workspace(archive.write, user=user)
    with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as opened:
        return opened.extractfile(next(each for each in opened if each.name.removeprefix("./") == name)).read()


def refusal(call, *arguments, **options):
    with pytest.raises(JaildError) as caught:
        call(*arguments, **options)
    return caught.value


def folder_of(cluster, user, tenant="jaild-mcp"):
    """Where the store has the user's repositories."""
    settings = load_config(str(cluster["a"].config)).cluster
    return f"users/{Codec(settings.prefix, Credentials(settings)).name_of(Who(tenant, user))}"


def stored(cluster, user, kind):
    """The keys of the user's `data`, `snapshots` and so on, in all of their repositories."""
    return {key for key in cluster.store.objects(f"{folder_of(cluster, user)}/") if f"/{kind}/" in key}
