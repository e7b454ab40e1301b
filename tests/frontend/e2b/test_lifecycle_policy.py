"""Sandboxes under a policy of their own, and across restarts."""

import pytest

from jaild.client import SyncClient
from jaild.errors import JaildError
from jaild.frontend.e2b.network import within
from jaild.frontend.token_spelling import for_e2b
from tests.egress.servers import web_server
from tests.frontend.e2b.api import DOMAIN, Api
from tests.frontend.e2b.sdks import PythonSdk, variables
from tests.frontend.http.service import Service
from tests.support import Host, new_user

POLICY = """
[limits]
sandboxes = 2
snapshots = 1

[network]
allow = ["one.test:{0}", "two.test:{0}"]
hosts = {{ "one.test" = "127.0.0.1", "two.test" = "127.0.0.1" }}
"""


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with web_server(tmp_path_factory.mktemp("site")) as server:
        yield server.port


@pytest.fixture(scope="module")
def own_host(port):
    with Host(POLICY.format(port)) as running:
        yield running


@pytest.fixture(scope="module")
def e2b_service(own_host):
    with Service(own_host.socket, "--e2b") as running:
        yield running


@pytest.fixture
def root(own_host):
    with SyncClient(own_host.socket) as client:
        yield client


def test_a_sandbox_narrows_the_network_and_never_widens_it(sdk, port):
    sdk(
        """
        async def reached(box):
            script = f"for n in one two; do curl -so /dev/null $n.test:{port} && echo $n; done; true"
            return (await box.commands.run(script)).stdout.split()

        closed = await Sandbox.create(allow_internet_access=False)
        assert await reached(closed) == []
        box = await Sandbox.create(network={"allow_out": ["ONE.test"], "deny_out": [e2b.ALL_TRAFFIC]})
        assert await reached(box) == ["one"] and (await box.get_info()).network["allow_out"] == ["one.test"]
        for wider in ("three.test", "*.test"):
            with raises(e2b.SandboxException, "policy does not allow"):
                await box.update_network({"allow_out": ["two.test", wider]})
        assert await reached(box) == ["one"]
        await box.update_network({"allow_out": ["two.test"]})
        assert await reached(box) == ["two"]
        await box.update_network({"deny_out": [e2b.ALL_TRAFFIC]})
        assert await reached(box) == []
        await box.update_network({})
        assert await reached(box) == ["one", "two"]
        """,
        port=port,
    )


def test_a_name_gets_the_ports_that_the_policy_gives_it():
    policy = ["*.a.test:443", "b.a.test:80", "c.test:22"]
    assert within(["b.a.test", "*.b.a.test"], policy) == ("b.a.test:443", "b.a.test:80", "*.b.a.test:443")
    assert within(["*.a.test"], policy) == ("*.a.test:443",)
    for wider in ("a.test", "*.c.test", "*.test", "xa.test"):
        with pytest.raises(JaildError, match="policy does not allow"):
            within([wider], policy)


def test_a_limit_is_shown_without_retries(newest, api):
    newest("""
        box = await Sandbox.create()
        made, refused = await box.fork(count=2)
        assert await made.is_running() and isinstance(refused, e2b.RateLimitException)
        await made.pause()
        with raises(e2b.RateLimitException, "sandboxes"):
            await Sandbox.create()
        await box.create_snapshot()
        with raises(e2b.SandboxException, "snapshots"):
            await box.create_snapshot()
    """)
    assert api("POST", "/sandboxes").headers["Should-Retry"] == "false"


def test_without_a_preview_domain_no_address_leads_to_another_host(newest, api):
    host = newest("result = (await Sandbox.create()).get_host(80)")
    assert host.endswith(".invalid")
    api("GET", "/", None, {"Host": host}).refused(421)
    api("GET", "/", None, {"E2b-Sandbox-Id": api.names()[0], "E2b-Sandbox-Port": "80"}).refused(421, "--preview-domain")


def test_processes_outlive_the_front_end_and_files_the_supervisor(own_host, root, drivers):
    key = for_e2b(root.create_token(new_user()))

    def through(service):
        return PythonSdk(drivers["newest"], "newest", True, variables(Api(service, key).url, key))

    with Service(own_host.socket, "--e2b") as first:
        name = through(first)("""
            box = Sandbox.create(metadata={"a": "b"}, envs={"C": "d"}, idempotency_key="k")
            box.commands.run("echo kept >file; python3 -m http.server 8000 >/dev/null 2>&1 &")
            box.commands.run("curl -s --retry 20 --retry-connrefused localhost:8000")
            result = box.sandbox_id
        """)
    with Service(own_host.socket, "--e2b", "--preview-domain", DOMAIN) as second:
        assert second.request("GET", "/file", {"Host": f"8000-{name}.{DOMAIN}"}).body == b"kept\n"
        own_host.stop()
        own_host.start()
        through(second)(
            """
            box = Sandbox.create(metadata={"a": "b"}, envs={"C": "d"}, idempotency_key="k")
            assert box.sandbox_id == name and box.get_info().metadata == {"a": "b"}
            assert box.commands.run("cat file; echo $C; pgrep -f http[.]server; true").stdout == "kept\\nd\\n"
            assert box.kill()
            """,
            name=name,
        )
