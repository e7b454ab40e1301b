"""A secret needs its file read, the issuer started and the relay's TLS, each of which the unit could have barred."""

import json
from collections.abc import Iterator

import pytest

from tests.vm.machine import FrontEnd, Machine, printed, until

pytestmark = pytest.mark.vm

POLICY, FILE = "/etc/jaild/reader.toml", "/etc/jaild/secrets/test"
KEYED = f"""
[network]
allow = ["api.test:8443"]
hosts = {{ "api.test" = "127.0.0.1" }}
ca_bundle = "/srv/api/server.pem"

[secrets.TOKEN]
file = "{FILE}"
hosts = ["api.test:8443"]
"""
# Answers with the key that it was sent, and keeps it in a file.
SERVER = """
import http.server, pathlib, ssl

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        pathlib.Path("/srv/api/seen").write_text(key := self.headers.get("X-Key", ""))
        self.send_response(200)
        self.send_header("Content-Length", len(key))
        self.end_headers()
        self.wfile.write(key.encode())

server, context = http.server.HTTPServer(("127.0.0.1", 8443), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/srv/api/server.pem", "/srv/api/server.key")
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""
CERTIFICATE = (
    "openssl req -x509 -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=api.test"
    " -addext subjectAltName=DNS:api.test -keyout /srv/api/server.key -out /srv/api/server.pem"
)


@pytest.fixture
def api(service: Machine, alice: FrontEnd) -> Iterator[None]:
    service.write("/srv/api/server.py", SERVER)
    service(f"{CERTIFICATE}; systemd-run --quiet --collect --unit=api python3 /srv/api/server.py")
    try:
        until(lambda: service.succeeds("curl -fks https://127.0.0.1:8443/"), "the server")
        yield
    finally:
        alice.call("stop_session", user_id="reader")
        service(f": >{POLICY}; jaild policy reload; systemctl stop api; rm -rf /srv/api /etc/jaild/secrets")


def test_a_secret_is_put_in_taken_out_rotated_and_audited(service: Machine, alice: FrontEnd, api: None) -> None:
    service.write(POLICY, KEYED)
    for value in ("first-hunter2-value", "second-hunter2-value"):
        service.run(f"umask 077; mkdir -p /etc/jaild/secrets; cat >{FILE}; jaild policy reload", input=value)
        command = 'echo $TOKEN; curl -fsS -H "X-Key: $TOKEN" https://api.test:8443/'
        placeholder, answer = printed(alice.sh(command, context="c", user_id="reader", timeout_seconds=200)).split()
        assert (service("cat /srv/api/seen"), answer) == (value, placeholder) and "hunter2" not in placeholder
    assert not service.succeeds("pgrep -f 'jaild.egress.issue[r]'")
    use = json.loads(service("jaild audit --json --user reader --event secret_use", "alice"))[-1]
    assert (use["secret"], use["host"]) == ("TOKEN", "api.test:8443")
    assert "hunter2" not in service("journalctl --sync; journalctl -q -t jaild; jaild audit")
