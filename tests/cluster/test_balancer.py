"""What docs/haproxy.cfg promises, with the real HAProxy."""

import http.client
from collections import Counter

import pytest

from tests.cluster.rig.certificates import client_context
from tests.frontend.http.service import LEGACY, Reply, bearer, tool_call
from tests.support import new_user, pids_of, unique_sleep, until

pytestmark = pytest.mark.long


@pytest.fixture
def token(cluster):
    return cluster.token(new_user())


def begin_sleep(cluster, token, headers=None):
    command = unique_sleep()
    connection = cluster.http.begin_call(token, "run_shell_command", headers, command=f"{command}; true", request_id=7)
    until(lambda: pids_of(command), "the call to start")
    return connection, command


def test_it_serves_calls_over_tls(cluster, token):
    machine, (headers, body) = cluster.balancer.machine, tool_call("run_shell_command", command="echo 42")
    connection = http.client.HTTPSConnection(machine.address, timeout=60, context=client_context(cluster.balancer.dir))
    with machine.inside():
        connection.request("POST", "/mcp", body, headers | bearer(token) | {"Host": "localhost"})
    Reply.read(connection).result.prints("42\n")


def test_requests_without_a_session_reach_every_host(cluster):
    def served():
        lines = cluster.balancer.log.read_text().splitlines()
        return Counter(
            host.name for host in cluster for line in lines if f" jaild/{host.name} " in line and "?turn" in line
        )

    for _ in range(9):
        assert cluster.http.request("GET", "/healthz?turn").status == 200
    until(lambda: served().total() == 9, "the log")
    assert len(served()) == 3


def test_a_cancellation_meets_its_call(cluster, token):
    hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "tests", "version": "1"}}
    for _ in range(5):
        reply = cluster.http.rpc(token, {"id": 1, "method": "initialize", "params": hello})
        session = {"Mcp-Session-Id": reply.headers["Mcp-Session-Id"]}
        connection, command = begin_sleep(cluster, token, session)
        cluster.http.rpc(token, {"method": "notifications/cancelled", "params": {"requestId": 7}}, session)
        until(lambda command=command: not pids_of(command), "the call to end", 15)
        assert b"data:" not in Reply.read(connection).body


def test_a_client_that_hangs_up_ends_its_call(cluster, token):
    connection, command = begin_sleep(cluster, token)
    connection.close()
    assert until(lambda: not pids_of(command), "the call to end", 15)


def test_a_file_link_stays_out_of_the_log(cluster, token):
    cluster.http.call(token, "write_file", filepath="note", content="text")
    link = cluster.http.call(token, "file_link", filepath="note")["url"]
    assert cluster.http.request("GET", link).body == b"text"
    cluster.http.request("GET", "/healthz?after-the-link")
    until(lambda: "after-the-link" in cluster.balancer.log.read_text(), "the log")
    assert "/files/" not in cluster.balancer.log.read_text()


def test_no_request_fails_for_a_front_end_that_has_just_died(cluster, token):
    cluster["a"].front_end.kill()
    try:
        for number in range(12):
            session = {"Mcp-Session-Id": f"session-{number}"} if number % 2 else {}
            assert cluster.http.request("GET", "/healthz", session).status == 200
    finally:
        cluster["a"].start()
        cluster.wait_until_serving()


def test_without_etcd_a_client_gets_the_refusal_that_names_it(cluster, token):
    cluster.etcd.kill()
    try:
        until(lambda: not cluster.balancer.healthy(), "every check to fail")
        assert b"etcd" in cluster.http.post(token, "run_shell_command", command="true").body
    finally:
        cluster.etcd.start()
        cluster.wait_until_serving()
