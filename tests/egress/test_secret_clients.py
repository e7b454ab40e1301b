"""Every runtime with an HTTPS client uses a secret, with no set-up."""

import base64
import subprocess
import time
import tomllib
import uuid
from pathlib import Path

import pytest

from jaild import locations
from tests.egress import servers
from tests.egress.api import api, policy, write_secret
from tests.support import Host

CLIENTS = tomllib.loads(Path(__file__).with_name("clients.toml").read_text())
QUICK = ("python", "node")
NO_CLIENT = {"awk", "c", "cpp", "fortran", "haskell", "lua", "ocaml", "perl", "rust", "rust-script", "sql", "tcl"}
KEY = "sk-Zq7w3Lm9Xv2Rt5Bn8Kd4Hs6"
GIT_HELPER = """
[env]
GIT_CONFIG_COUNT = "1"
GIT_CONFIG_KEY_0 = "credential.URL.helper"
GIT_CONFIG_VALUE_0 = "!f() { echo username=me; echo password={secrets.TOKEN}; }; f"
"""
USES = """set -e
curl -fsS -H "Authorization: Bearer $TOKEN" URL/check
curl -sS -i -u "me:$TOKEN" URL/echo URL/encoded URL/head URL/gzip >repeated
git clone -q URL/work.git 2>/dev/null
git -C work commit -qm first --allow-empty && git -C work push -q origin HEAD:main
pip install -q -i "https://me:$TOKEN@PLACE/simple" tiny
echo "//PLACE/:_authToken=$TOKEN" >.npmrc && npm install --silent --registry URL/npm/ tiny
"""
# A file that has not changed since before the key was made cannot hold it. Each pattern has a [class], to miss itself.
SEARCH = """
find / -path /proc -prune -o -type f -newerct @START -print0 2>/dev/null | xargs -0 grep -lsaif patterns
find /proc -type f ! -name pagemap ! -name 'k[cmp]*' -print0 2>/dev/null | xargs -0 grep -lsaif patterns
echo searched
"""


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


def test_each_language_that_ships_with_an_https_client_is_tried():
    assert {path.stem for path in Path(locations.POLICIES, "languages").glob("*.toml")} - NO_CLIENT == {*CLIENTS, "sh"}


@pytest.mark.long
@pytest.mark.timeout(900)
def test_after_every_kind_of_client_has_used_a_secret_no_search_finds_its_value(certificate, tmp_path):
    start, key, served = int(time.time()) - 1, uuid.uuid4().hex, tmp_path / "served"
    forms = [key, key.encode().hex(), *(base64.b64encode(bytes(n) + key.encode()).decode()[4:-4] for n in range(3))]
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", served / "work.git"], check=True)
    with api(served, certificate, key) as server:
        url = f"https://{(place := f'api.test:{server.port}')}"
        servers.publish_wheel(served / "simple", served, "", "tiny")
        servers.publish_tarball(served / "npm", f"{url}/npm", "tiny")
        file = write_secret(tmp_path / "key", key)
        with Host(policy(certificate, file, [place], extra=GIT_HELPER.replace("URL", url))) as host:
            mcp = host.mcp()
            shell = {"context": "shell", "timeout_seconds": 300}  # so its /tmp and processes are searched too
            results = [mcp.sh(f"({USES})".replace("URL", url).replace("PLACE", place), **shell).prints("yes\n")]
            for language in ("python", "node", "go", "java"):
                results += [
                    mcp.code(language, CLIENTS[language].replace("ADDRESS", f"{url}/check"), timeout_seconds=240)
                ]
                assert results[-1]["stdout"].strip() == "yes", results[-1].text
            results += [mcp.call("get_session_info"), mcp.read("repeated")]
            assert host.cli("backup", tmp_path / "backup").returncode == 0
            assert subprocess.run(["grep", "-rqF", "\n".join(forms), tmp_path / "backup", host.state]).returncode == 1

            mcp.write("patterns", "".join(f"[{form[0]}]{form[1:]}\n" for form in (*forms, uuid.uuid4().hex)))
            mcp.sh("tail -1 patterns | tr -d '[]' >/tmp/decoy", **shell)
            mcp.sh(SEARCH.replace("START", str(start)), **shell).prints("/tmp/decoy\nsearched\n")

            shown = [host.cli("policy", "show", "--config", host.config, *flags).stdout for flags in ([], ["--json"])]
            audit = host.cli("audit", "--json").stdout
            assert all(str(file) in text for text in shown) and "secret_use" in audit
            said = "".join([*shown, audit, host.log.read_text(), *(result.text for result in results)])
            assert not [form for form in forms if form in said]
    assert (served / "work.git/refs/heads/main").exists()


@pytest.mark.long
def test_javas_store_keeps_the_hosts_cas_and_opens_with_its_usual_password(mcp, server):
    count = "keytool -list -cacerts -storepass changeit | grep -c trustedCertEntry; grep -c BEGIN $SSL_CERT_FILE"
    in_java, in_all = map(int, mcp.sh(count, timeout_seconds=120)["stdout"].split())
    assert in_java == in_all > 2


@pytest.mark.long
def test_a_secret_keeps_to_its_headers_outlasts_a_bad_reload_and_leaves_a_host_that_is_removed(certificate, tmp_path):
    file, placeholder = write_secret(tmp_path / "key", KEY), "sk-not-the-real-one"
    with api(tmp_path, certificate, KEY) as server:
        places = [f"{name}:{server.port}" for name in ("api.test", "files.test")]
        keys = f'headers = ["authorization"]\nplaceholder = "{placeholder}"'
        urls = " ".join(f"https://{place}/check" for place in places)
        command = f'curl -sS -H "Authorization: Bearer $TOKEN" -H "X-Key: $TOKEN" {urls}'
        with Host(policy(certificate, file, places) + keys) as host:
            mcp = host.mcp()
            mcp.sh(command, context="shell").prints("yes\nyes\n").notes("in x-key")
            assert f"X-Key: {placeholder}" in server.seen[0]
            write_secret(file, "a-newer-value").chmod(0o644)
            assert "chmod 600" in host.cli("policy", "reload").stderr
            mcp.sh(command, context="shell").prints("yes\nyes\n")
            write_secret(file, KEY).chmod(0o600)
            host.policy.write_text(policy(certificate, file, places[:1], places[1:]) + keys)
            assert host.cli("policy", "reload").returncode == 0
            mcp.sh(command, context="shell").prints("yes\nno\n")
