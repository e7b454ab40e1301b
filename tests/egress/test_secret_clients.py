"""Every runtime with an HTTPS client uses a secret, with no set-up."""

import tomllib
from pathlib import Path

import pytest

from tests.egress.api import api, policy, write_secret

CLIENTS = tomllib.loads(Path(__file__).with_name("clients.toml").read_text())
QUICK = ("python", "node")
KEY = "sk-Zq7w3Lm9Xv2Rt5Bn8Kd4Hs6"


@pytest.fixture(scope="module")
def server(_service, certificate, tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    with api(folder, certificate, KEY) as running:
        _service.use_policy(policy(certificate, write_secret(folder / "key", KEY), [f"api.test:{running.port}"]))
        yield running


@pytest.mark.parametrize(
    "language", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.long) for name in CLIENTS]
)
def test_a_runtime_trusts_the_relay_and_its_request_gets_the_value(mcp, server, language):
    code = CLIENTS[language].replace("ADDRESS", f"https://api.test:{server.port}/check")
    done = mcp.code(language, code, timeout_seconds=240).has(status="ok", stderr="", notes=[])
    assert done["stdout"].strip() == "yes"


@pytest.mark.long
def test_javas_store_keeps_the_hosts_cas_and_opens_with_its_usual_password(mcp, server):
    count = "keytool -list -cacerts -storepass changeit | grep -c trustedCertEntry; grep -c BEGIN $SSL_CERT_FILE"
    in_java, in_all = map(int, mcp.sh(count, timeout_seconds=120)["stdout"].split())
    assert in_java == in_all > 2
