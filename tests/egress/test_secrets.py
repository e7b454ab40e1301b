"""A jail uses a secret that it never sees."""

import base64
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.egress import servers
from tests.egress.api import api, policy, write_secret
from tests.support import Host, descendants_of, is_running, until

KEY = "sk-Zq7/w+3Lm9Xv2Rt5Bn8Kd4Hs6"
CURL = 'curl -sS -H "Authorization: Bearer $TOKEN"'
KEPT = """
import http.client, os
kept = http.client.HTTPSConnection("api.test", {port})
def ask(path, method="GET", body=None, **headers):
    kept.request(method, path, body, {{"Authorization": "Bearer " + os.environ["TOKEN"]}} | headers)
    return kept.getresponse().read().decode()
"""
RAW = """
import os, socket, ssl
token = os.environ["TOKEN"]
def raw(text):
    plain = socket.create_connection(("api.test", {port}), 20)
    with ssl.create_default_context().wrap_socket(plain, server_hostname="api.test") as tls:
        tls.sendall(text.replace("TOKEN", token).encode())
        return tls.makefile("rb").read().decode()
"""


@pytest.fixture(scope="module")
def _servers(certificate, tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    with (
        api(folder, certificate, KEY) as server,
        api(folder, certificate, KEY) as other,
        api(folder, None, KEY) as plain,
    ):
        server.url, server.other, server.plain, server.folder = f"https://api.test:{server.port}", other, plain, folder
        server.file = write_secret(tmp_path_factory.mktemp("secret") / "key", KEY)
        with_secret = [f"{name}:{each.port}" for name, each in (("api.test", server), ("api.test", plain))]
        with_secret.append(f"unverified.test:{server.port}")
        server.policy = policy(
            certificate, server.file, with_secret, [f"files.test:{other.port}", f"api.test:{other.port}"]
        )
        yield server


@pytest.fixture
def server(service, _servers):
    if service.host.policy.read_text() != _servers.policy or _servers.key != KEY:
        _servers.key = KEY
        write_secret(_servers.file, KEY)
        service.use_policy(_servers.policy)
    for each in (_servers, _servers.other, _servers.plain):
        each.seen.clear()
    return _servers


def kept(server, code):
    return KEPT.format(port=server.port) + code


def raw(mcp, server, *requests):
    """The answers, each on a connection of its own."""
    result = mcp.python(RAW.format(port=server.port) + f"import json; print(json.dumps([*map(raw, {requests!r})]))")
    assert KEY not in result.has(status="ok").text
    return result, json.loads(result["stdout"])


def test_the_server_gets_the_value_and_the_jail_only_a_placeholder(mcp, server):
    placeholder = mcp.sh("printf $TOKEN")["stdout"]
    mcp.sh(f"{CURL} {server.url}/check; curl -sS -u me:$TOKEN {server.url}/check").prints("yes\nyes\n").has(notes=[])
    mcp.sh(f'curl -sS -H "X-Api-Key: $TOKEN" -d "$TOKEN" {server.url}/echo').prints("")
    assert f"X-Api-Key: {KEY}" in server.seen[-1] and placeholder not in "".join(server.seen)
    mcp.call("eval_code", language="sh", code=f"{CURL} {server.url}/check").has(stdout="yes\n")
    [secret] = mcp.call("get_session_info")["secrets"]
    assert secret["name"] == "TOKEN" and f"api.test:{server.port}" in secret["hosts"]


def test_a_value_that_a_server_repeats_is_taken_out(mcp, server):
    paths = "echo gzip split unframed"
    done = mcp.sh(f'for path in {paths}; do [ "$({CURL} {server.url}/$path)" = "Bearer $TOKEN" ] && echo $path; done')
    assert done["stdout"].split() == paths.split()
    done = mcp.sh(f"""
for path in echo encoded head gzip split brotli malformed; do
    {CURL} -i --raw {server.url}/$path; curl -sSi -u me:$TOKEN {server.url}/$path
done
{CURL} {server.url}/long | tr -s .* | cut -c-20""")
    done.notes("cannot search").notes("malformed")
    shown = done.text.lower()
    forms = [KEY[-12:], KEY[:6], KEY.encode().hex()]
    forms += [base64.b64encode(b"x" * shift + KEY.encode()).decode()[8:24] for shift in range(3)]
    assert not [form for form in forms if form.lower() in shown]
    assert done["stdout"].endswith(".Bearer *.Bearer *.B\n")


def test_a_placeholder_stays_one_for_other_hosts_ports_redirects_and_plain_http(mcp, server):
    other = f"files.test:{server.other.port}/check"
    done = mcp.sh(f"""
{CURL} https://{other}
{CURL} https://api.test:{server.other.port}/check
{CURL} --location-trusted {server.url}/redirect/{other}
{CURL} http://api.test:{server.plain.port}/check""")
    done.prints("no\n" * 4).notes("without TLS")
    elsewhere = server.other.seen + server.plain.seen
    assert len(elsewhere) == 4 and all("Bearer jaild_secret_" in each for each in elsewhere)


def test_a_request_for_another_site_gets_no_value(mcp, server):
    ours, rest = f"api.test:{server.port}", "Authorization: Bearer TOKEN\r\n\r\n"
    done, answers = raw(
        mcp,
        server,
        f"GET /check HTTP/1.1\r\nHost: files.test:{server.port}\r\n{rest}",
        f"GET /check HTTP/1.1\r\nHost: api.test:1\r\n{rest}",
        f"GET /check HTTP/1.1\r\nHost: {ours}@files.test\r\n{rest}",
        f"GET https://files.test/check HTTP/1.1\r\nHost: {ours}\r\n{rest}",
        f"GET /check HTTP/1.1\r\nHost: {ours}\r\nX-Forwarded-Host: files.test\r\n{rest}",
        f"GET /check HTTP/1.0\r\n{rest}",
        f"GET /check HTTP/1.1\r\nHost: {ours}\r\nHost: files.test\r\n{rest}",
        f"CONNECT files.test:443 HTTP/1.1\r\nHost: {ours}\r\n{rest}",
        f"TRACE / HTTP/1.1\r\nHost: {ours}\r\n{rest}",
        f"POST /echo HTTP/1.1\r\nHost: {ours}\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n{rest}0\r\n\r\n",
        f"GET /check HTTP/1.1\r\nHost: {ours}\r\nX: {'TOKEN' * 17}\r\n\r\n",
        f"GET /check?TOKEN HTTP/1.1\r\nHost: {ours}\r\nOrigin: TOKEN\r\nConnection: close\r\n\r\n",
    )
    assert [answer.split()[1] for answer in answers] == ["401"] * 6 + ["400"] * 5 + ["401"]
    assert KEY not in "".join(server.seen)
    done.notes("names another site").notes("in origin").notes("in its URL")


def test_no_request_follows_a_body_that_could_be_taken_for_one(mcp, server):
    head = f"Host: api.test:{server.port}\r\n"
    hidden = f"POST /digest HTTP/1.1\r\n{head}Content-Length: 100\r\n\r\n"
    carrier = f"GET /next HTTP/1.1\r\n{head}Content-Length: {len(hidden)}\r\n\r\n{hidden}"
    victim = f"GET /check HTTP/1.1\r\n{head}Authorization: Bearer TOKEN\r\n\r\n"
    assert raw(mcp, server, carrier + victim)[1][0].count("HTTP/1.1 ") == 1
    assert server.next.acquire(timeout=0)


def test_a_server_that_cannot_be_verified_is_sent_nothing(mcp, server):
    mcp.sh(f"{CURL} -k https://unverified.test:{server.port}/check").has(status="error").notes("could not verify")
    assert not server.seen


def test_malformed_tls_or_http_costs_only_that_connection(mcp, server):
    code = f"""
first = ask("/port")
for junk in (b"\\x16\\x03\\x01\\x00\\x05junk!", b"\\x00" * 100):
    with socket.create_connection(("api.test", {server.port})) as plain:
        plain.sendall(junk)
        try:
            plain.makefile("rb").read()
        except OSError:
            pass
heads = ("\\0\\r\\n\\r\\n", "GET / HTTP/1.1\\r\\n" + "a: b\\r\\n" * 20000)
print([raw(head)[9:12] for head in heads], ask("/port") == first)
"""
    mcp.python(RAW.format(port=server.port) + kept(server, code)).prints("['400', '400'] True\n").notes("TLS to")


def test_kept_connections_pipelines_and_large_bodies_work_and_a_cut_response_is_an_error(mcp, server):
    code = """
import hashlib
data = bytes(range(256)) * 20000
print(len({ask("/port", method, body) for method, body in (("GET", None), ("POST", b"{}"), ("PUT", iter([b"a"])))}))
print(ask("/digest", "POST", data, Expect="100-continue") == hashlib.sha256(data).hexdigest(), len(ask("/long")))
"""
    mcp.python(kept(server, code)).prints(f"1\nTrue {(1007 + len(KEY)) * 2000}\n")
    request = f"GET /check HTTP/1.1\r\nHost: API.test:{server.port}\r\nAuthorization: Bearer TOKEN\r\n"
    assert raw(mcp, server, f"{request}\r\n{request}Connection: close\r\n\r\n")[1][0].count("yes") == 2
    mcp.sh(f"curl -sS {server.url}/cut").has(status="error")


def test_a_stream_is_not_held_back(mcp, server):
    code = f"""
from urllib.request import urlopen
events = urlopen("{server.url}/events", timeout=15)
for size in (11, 13):
    print(events.read(size))
    ask("/next")
print(events.read())
"""
    mcp.python(kept(server, code)).prints("b'data: one\\n\\n'\nb'no line end s'\nb''\n")


def test_a_websocket_gets_the_value_and_does_not_give_it_back(mcp, server):
    code = f"""
const socket = new WebSocket("wss://api.test:{server.port}/socket", {{headers: {{Authorization: process.env.TOKEN}}}})
socket.onopen = () => socket.send("hello")
socket.onmessage = event => console.log(event.data.replace(process.env.TOKEN, "placeholder"))
socket.onclose = event => console.log(event.code)
"""
    mcp.write("socket.js", code)
    mcp.sh("node --experimental-websocket --no-warnings socket.js").prints("placeholder\nhello\n1000\n")
    assert KEY in server.seen[0] and "deflate" not in server.seen[0]


def test_a_reload_rotates_a_value_on_a_kept_connection_and_can_take_it_back(service, mcp, server):
    mcp.python(kept(server, "port = ask('/port')"), context="c").prints("")
    write_secret(server.file, "another-key-entirely")
    mcp.python("print(ask('/check'))", context="c").prints("yes\n\n")
    server.key = "another-key-entirely"
    service.use_policy(server.policy + "[limits]\ntimeout = 20")
    mcp.python("print(ask('/check'), ask('/port') == port)", context="c").prints("yes\n True\n")
    service.use_policy(server.policy.partition("[secrets")[0])
    mcp.python("print(ask('/check'), ask('/port') == port)", context="c").prints("no\n True\n")
    mcp.python("kept.close(); print(ask('/check'))", context="c").prints("no\n\n")


def test_a_running_jail_keeps_its_trust_and_placeholder_through_a_reload_and_a_new_relay(service, mcp, server):
    mcp.sh(f"{CURL} {server.url}/check", context="shell").prints("yes\n")
    service.use_policy(server.policy.replace(f', "unverified.test:{server.port}"', ""))
    os.kill(relay := service.relay(), signal.SIGKILL)
    until(lambda: not is_running(relay))
    mcp.sh(f"{CURL} {server.url}/check", context="shell").prints("yes\n")
    mcp.sh(f"{CURL} {server.url}/check").prints("yes\n")


def test_git_clones_and_pushes_with_a_secret(mcp, server):
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", server.folder / "work.git"], check=True)
    mcp.sh(f"""set -e
git clone -q https://me:$TOKEN@api.test:{server.port}/work.git 2>/dev/null && cd work
head -c 2000000 /dev/urandom >data && git add data && git -c user.name=t -c user.email=t@t commit -qm data
git push -q origin HEAD:main
git clone -q https://me:$TOKEN@api.test:{server.port}/work.git ../again && cmp data ../again/data""").prints("")


def test_the_audit_log_says_which_secret_went_to_which_host(service, mcp, server):
    mcp.sh(f"curl -sS {server.url}/check; {CURL} {server.url}/check {server.url}/check").prints("no\nyes\nyes\n")
    [entry] = json.loads(service.host.cli("audit", "--json", "--user", mcp.user, "--event", "secret_use").stdout)
    assert (entry["secret"], entry["host"]) == ("TOKEN", f"api.test:{server.port}")


def test_a_request_that_outlives_its_jail_cannot_take_a_secret_past_the_audit_log(mcp, server):
    head = f"HTTP/1.1\r\nHost: api.test:{server.port}\r\n"
    requests = f"GET /held {head}\r\nGET /check/late {head}Authorization: Bearer TOKEN\r\n\r\n"
    code = f"""
tls = ssl.create_default_context().wrap_socket(socket.socket(), server_hostname="api.test")
tls.connect(("api.test", {server.port}))
tls.sendall({requests!r}.replace("TOKEN", token).encode())
tls.settimeout(0.2)
try:
    tls.recv(1)  # or the session tickets, left unread, would reset the connection
except TimeoutError:
    pass
"""
    mcp.python(RAW.format(port=server.port) + code).prints("")
    until(lambda: server.seen)
    server.next.release()
    until(lambda: {"/held", "/check/late"} & {*server.ended})
    assert KEY not in "".join(server.seen)


@pytest.mark.long
def test_no_value_or_private_key_is_in_a_jail_a_log_a_shown_policy_or_a_backup(certificate, server, tmp_path):
    with Host(server.policy) as host:
        mcp = host.mcp()
        mcp.sh(f"{CURL} {server.url}/echo {server.url}/malformed >saved; env >>saved", context="shell").has(status="ok")
        mcp.write("pattern", KEY[:-1] + "[6]")
        places = "$(ls -d /* | grep -vxE '/(proc|dev|usr|opt|s?bin|lib.*)') /proc/[0-9]*/{environ,cmdline,mountinfo}"
        mcp.sh(f"grep -rlsa -f pattern {places}; grep -rlsa 'PRIVATE KEY-' /etc/ssl /etc/pki /etc/jaild*").has(
            stdout=""
        )
        assert mcp.sh(f"cat {server.file}")["exitCode"] == 1
        jailed = descendants_of(host.launcher())
        assert jailed and not [pid for pid in (host.launcher(), *jailed) if KEY.encode() in memory_of(pid)]
        assert KEY.encode() in memory_of(host.process.pid)  # so the search can find it
        assert not [pid for pid in descendants_of(host.process.pid) if b"issuer" in command_of(pid)]
        shown = host.cli("policy", "show", "--config", host.config).stdout + host.cli("audit").stdout
        assert str(server.file) in shown and KEY not in shown + host.log.read_text()
        assert host.cli("backup", tmp_path / "backup").returncode == 0
        assert subprocess.run(["grep", "-rqF", KEY, tmp_path / "backup", host.state]).returncode == 1


def command_of(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return b""


def memory_of(pid):
    """What it may have written. Empty if it has ended."""
    found = bytearray()
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            for span, mode, *_ in map(str.split, Path(f"/proc/{pid}/maps").read_text().splitlines()):
                start, end = (int(each, 16) for each in span.split("-"))
                if mode.startswith("rw") and end - start < 256 << 20:
                    found += os.pread(memory.fileno(), end - start, start)
    except (FileNotFoundError, ProcessLookupError):
        pass
    return found


@pytest.mark.long
def test_another_policy_neither_trusts_the_ca_nor_gets_anything_for_the_placeholder(certificate, server, tmp_path):
    theirs = write_secret(tmp_path / "theirs", "their-own-key")
    (tmp_path / "same.toml").write_text(server.policy.replace(str(server.file), str(theirs)))
    (tmp_path / "none.toml").write_text(server.policy.partition("[secrets")[0])
    users = f'[tenants.jaild-mcp.users]\nsame = "{tmp_path}/same.toml"\nnone = "{tmp_path}/none.toml"'
    with Host(server.policy, users) as host:
        mcp = host.mcp()
        placeholder, authority = mcp.sh("echo $TOKEN; sed -n 4p $NODE_EXTRA_CA_CERTS")["stdout"].split()
        for user in ("same", "none"):
            mcp.sh(f"TOKEN={placeholder}; {CURL} {server.url}/check", user_id=user).prints("no\n")
            assert placeholder in server.seen[-1]
        mcp.sh(f"grep -rlF {authority} /etc; printenv TOKEN", user_id="none").has(stdout="")
        host.stop()
        host.start()
        host.mcp().sh(f"TOKEN={placeholder}; {CURL} {server.url}/check").prints("yes\n")


@pytest.mark.long
def test_a_jail_forked_from_a_template_uses_a_secret(server):
    code = f"""
import os, requests
print("python_template" in open("/proc/self/cmdline").read())
print(requests.get("{server.url}/check", auth=("me", os.getenv("TOKEN"))).text, end="")
"""
    with Host('extends = "batch"\n' + server.policy) as host:
        for _ in range(2):
            host.mcp().python(code).prints("True\nyes\n")
            host.mcp().call("eval_code", language="python", code=code).has(stdout="True\nyes\n")
            assert host.cli("policy", "reload").returncode == 0


def test_a_secret_goes_through_the_companys_proxy_to_one_level_of_a_wildcard(service, mcp, _servers, tmp_path):
    names = ("a.api.test", "b.a.api.test")
    certificate = servers.make_certificate(tmp_path / "wild.pem", *names)
    with (
        api(tmp_path, certificate, KEY) as far,
        servers.proxy("me:pw", {f"{name}:443": far.port for name in names}) as proxy,
    ):
        service.use_policy(f"""
secrets.TOKEN = {{ file = "{write_secret(tmp_path / "key", KEY)}", hosts = ["*.api.test:443"] }}
network = {{ allow = ["*.test:443"], ca_bundle = "{certificate}", proxy = "http://me:pw@127.0.0.1:{proxy.port}" }}""")
        mcp.sh(f"{CURL} https://{names[0]}/check https://{names[1]}/check").prints("yes\nno\n")


def test_a_connection_that_the_server_closes_ends_with_close_notify(service, server):
    program = f"""
import socket, ssl
context = ssl.create_default_context()
context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
plain = socket.create_connection(("api.test", {server.port}), 20)
with context.wrap_socket(plain, server_hostname="api.test", suppress_ragged_eofs=False) as tls:
    tls.sendall(b"GET / HTTP/1.1\\r\\nHost: api.test:{server.port}\\r\\nConnection: close\\r\\n\\r\\n")
    print(tls.makefile("rb").read()[:8])
"""
    service.mcp.python(program).prints("b'HTTP/1.1'\n")
