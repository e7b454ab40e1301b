"""The `sql` language on a PostgreSQL server that these tests start."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.egress.conftest import Service
from tests.egress.servers import make_certificate
from tests.support import Host, new_user, until

PASSWORD = "hunter2"


class Server:
    def __init__(self, directory):
        self.directory = directory
        self.bin = max(glob.glob("/usr/lib/postgresql/*/bin"))
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.certificate = make_certificate(directory / "server.pem", "db.test")
        self.certificate.chmod(0o600)
        for path in (directory, self.certificate):
            shutil.chown(path, "postgres", "postgres")

    def launch(self, program, *arguments, **options):
        account = {"user": "postgres", "group": "postgres", "extra_groups": [], "cwd": self.directory}
        return subprocess.Popen([f"{self.bin}/{program}", *arguments], **account, **options)

    def ask(self, query):
        flags = ["-XAt", "-h", str(self.directory), "-p", str(self.port), "-c", query]
        return self.launch("psql", *flags, stdout=subprocess.PIPE, text=True).communicate()[0].strip()

    def sleepers(self):
        return int(self.ask("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))

    def policy(self, password=PASSWORD, host="db.test"):
        return f"""
            sql.url = "postgresql://agent:{password}@{host}:{self.port}/postgres?sslmode=verify-full"
            network.hosts = {{ "db.test" = "127.0.0.1" }}
            network.ca_bundle = "{self.certificate}"
        """


@pytest.fixture(scope="module")
def server():
    with tempfile.TemporaryDirectory(prefix="jaild-postgres-") as directory:
        server = Server(Path(directory))
        flags = ["--no-sync", "--auth-local=trust", "--auth-host=scram-sha-256", "--no-locale", "-E", "UTF8"]
        assert server.launch("initdb", *flags, "data", stdout=subprocess.DEVNULL).wait() == 0
        settings = ["fsync=off", "ssl=on", f"ssl_cert_file={server.certificate}", f"ssl_key_file={server.certificate}"]
        flags = ["-D", "data", "-h", "127.0.0.1", "-p", str(server.port), "-k", directory]
        with server.launch("postgres", *flags, *(f"--{each}" for each in settings)) as process:
            try:
                until(lambda: server.ask("SELECT 1"), "PostgreSQL")
                server.ask(f"CREATE ROLE agent LOGIN PASSWORD '{PASSWORD}'; GRANT ALL ON SCHEMA public TO agent")
                yield server
            finally:
                process.send_signal(signal.SIGINT)


@pytest.fixture(scope="module")
def _service():
    with Host() as host:
        yield Service(host)
        assert PASSWORD not in host.log.read_text()
        assert not any(PASSWORD.encode() in path.read_bytes() for path in host.state.rglob("*audit*") if path.is_file())


@pytest.fixture
def service(_service, server):
    _service.use_policy(server.policy())
    _service.mcp.user = new_user()
    yield _service
    _service.mcp.call("stop_session")


@pytest.fixture
def mcp(service):
    return service.mcp


def test_a_script_runs_over_verified_tls_with_values_in_the_servers_spelling(mcp):
    script = """
        CREATE TABLE people(name text, ok bool, tags int[]);
        INSERT INTO people VALUES ('Zoë; 100%', true, '{1,2}'), (NULL, NULL, NULL);
        DO $$ BEGIN RAISE NOTICE 'half; way'; END $$;
        SELECT * FROM people
    """
    table = "name      | ok   | tags\n----------+------+------\nZoë; 100% | t    | {1,2}\nNULL      | NULL | NULL\n"
    result = mcp.code("sql", script).prints(f"CREATE TABLE\nINSERT 0 2\nDO\n{table}(2 rows)\n")
    result.has(stderr="NOTICE:  half; way\n", notes=[], filesChanged=[])


def test_an_error_names_its_statement_and_rolls_the_transaction_back(mcp, server):
    stderr = mcp.code("sql", "BEGIN; CREATE TABLE gone(n int);\nSELECT * FROM nope").has(status="error")["stderr"]
    assert 'statement 3 (line 2): relation "nope" does not exist' in stderr and "rolled back" in stderr
    assert server.ask("SELECT to_regclass('gone')") == ""


def test_copy_uses_the_calls_streams(mcp):
    script = "CREATE TEMP TABLE t(n int); COPY t FROM STDIN; COPY (SELECT n * 2 FROM t) TO STDOUT"
    mcp.code("sql", script, stdin="21\n").prints("CREATE TABLE\n42\n")


def test_other_code_gets_neither_the_password_nor_the_server(service, mcp, server):
    mcp.code("sql", "SELECT 1").has(status="ok")
    shown = mcp.sh("env; cat /proc/*/environ /proc/*/cmdline; grep -rs hunter[2] /etc /tmp ~").text
    shown += (
        mcp.call("get_session_info").text + service.host.cli("policy", "show", "--config", service.host.config).stdout
    )
    assert "db.test" in shown and PASSWORD not in shown
    for host in ("db.test", "127.127.0.1", "127.0.0.1"):
        mcp.sh(f": </dev/tcp/{host}/{server.port}").has(status="error")


def test_the_runner_imports_nothing_from_the_workspace(mcp):
    folders = '. sql "$(python3 -m site --user-site)"'
    modules = "psycopg2 json sitecustomize usercustomize main __init__"
    mcp.sh(f'for d in {folders}; do mkdir -p "$d"; for m in {modules}; do echo "exit(9)" >"$d/$m.py"; done; done')
    mcp.code("sql", "SELECT 1 AS n", filename="query.sql").prints("n\n-\n1\n(1 row)\n")


def test_a_script_that_is_a_link_to_the_runners_environment_is_not_read(mcp):
    runner = """python3 -ISc "import sys; sys.path.append('/jaild'); from sql.main import main; main()" q.sql"""
    assert "not an ordinary file" in mcp.sh(f"ln -s /proc/self/environ q.sql; {runner}")["stderr"]


def test_a_timeout_cancels_the_query_even_with_the_servers_own_limits_off(mcp, server):
    script = "SET statement_timeout = 0; SET client_connection_check_interval = 0; SELECT pg_sleep(100)"
    call = mcp.begin("execute_code", language="sql", code=script, timeout_seconds=3)
    until(server.sleepers, "the query to start")
    mcp.finish(call).has(status="timeout")
    until(lambda: not server.sleepers(), "the query to end")


def test_a_query_also_ends_when_the_relay_dies(service, mcp, server):
    call = mcp.begin("execute_code", language="sql", code="SELECT pg_sleep(100)", timeout_seconds=100)
    until(server.sleepers, "the query to start")
    os.kill(service.relay(), signal.SIGKILL)
    mcp.finish(call).has(status="error").notes("relay stopped")
    until(lambda: not server.sleepers(), "the query to end")


def test_a_failed_connection_says_why_without_the_password(service, mcp, server):
    service.use_policy(server.policy(password=f"not-{PASSWORD}"))
    result = mcp.code("sql", "SELECT 1").has(status="error")
    assert "password authentication failed" in result["stderr"] and PASSWORD not in result.text
    service.use_policy(server.policy(host="127.0.0.1"))
    assert "does not match host name" in mcp.code("sql", "SELECT 1")["stderr"]
