import re
import signal
import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.cli.forwarding import forwarding
from tests.support import Host

SERVER = "exec python3 -u -m http.server --bind 127.0.0.1 8000"


def fetch(url, path):
    with closing(HTTPConnection(url.split("/")[2], timeout=30)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_forward_serves_until_interrupted_and_says_why_a_connection_failed(host, mcp, user, interruption):
    with forwarding(host, "--user", user, "8000:0") as (process, url):
        for _ in range(2):
            with pytest.raises(ConnectionError):
                fetch(url, "/page")
        mcp.write("page", "served")
        mcp.call("start_job", command=SERVER, ports=[8000], wait_for="Serving")
        assert fetch(url, "/page") == "served"
        process.send_signal(interruption)
        errors = process.stderr.read()
        assert process.wait() == 0
    assert "No job runs" in errors and errors.count("Nothing listens on port 8000") == 1


@pytest.mark.long
def test_forward_outlasts_a_restart_of_the_supervisor():
    with Host() as host, forwarding(host, "8000:0") as (_, url):
        host.stop()
        with pytest.raises(ConnectionError):
            fetch(url, "/")
        host.start()
        host.mcp().call("start_job", command=SERVER, ports=[8000], wait_for="Serving", user_id="default")
        assert "Directory listing" in fetch(url, "/")


@pytest.mark.parametrize("wrong", ["0", "8000:65536", "http://localhost:8000"])
def test_forward_refuses_what_is_not_a_port(host, wrong):
    done = host.cli("forward", wrong)
    assert done.returncode == 2 and f"'{wrong}' is not a port" in done.stderr


def test_forward_names_a_local_port_that_is_taken(host):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = host.cli("forward", "8000:0", f"8000:{taken.getsockname()[1]}")
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search(r"Port \d+ of this host .*already in use.* Choose another", done.stderr)
