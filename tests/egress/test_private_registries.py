"""`jaild policy allow-registry` turns the host's credentials into a secret, and installs work with it."""

import base64
import os
import stat
import tomllib
from urllib.parse import quote

import pytest

from jaild.admin.registries.registry import Registry
from tests.egress import servers
from tests.egress.api import api, write_secret

KEY = "Zq7/w@3Lm9:Xv2Rt5Bn8"


@pytest.fixture
def index(service, certificate, tmp_path):
    service.use_policy("")
    with api(tmp_path / "served", certificate, KEY) as server:
        server.place, server.folder = f"index.test:{server.port}", tmp_path / "served"
        server.url = f"https://{server.place}"
        server.folder.mkdir()
        yield server


@pytest.fixture
def allow(service, mcp, allow_registry):
    """Also checks that the key is nowhere but in its own file."""

    def run(tool, **variables):
        done = allow_registry(tool, "--config", service.host.config, "--socket", service.host.socket, **variables)
        assert (done.returncode, done.stderr) == (0, "")
        shown = done.stdout + service.host.policy.read_text() + mcp.sh("env; cat /.config/* /.cargo/*").text
        assert KEY[-8:] not in shown and base64.b64encode(f"me:{KEY}".encode()).decode() not in shown
        return done.stdout

    return run


@pytest.mark.long
def test_pip_and_uv_install_with_the_password_and_only_the_index_gets_it(mcp, allow, index, certificate, tmp_path):
    leaf = servers.make_certificate(tmp_path / "files.pem", "files.test", ca=False)  # uv takes no CA for a server
    (bundle := tmp_path / "both.pem").write_text(certificate.read_text() + leaf.read_text())
    with servers.web_server(tmp_path, leaf) as files:
        for name in ("pip", "tiny"):
            servers.publish_wheel(index.folder / "simple", tmp_path, f"https://files.test:{files.port}", name)
        url = f"https://me:{quote(KEY, safe='')}@{index.place}/simple"
        assert "Saved a credential" in allow("pip", PIP_INDEX_URL=url, PIP_CERT=str(bundle))
        mcp.sh("pip install -q tiny && uv pip install -q --target t tiny && ls t/tiny.py").prints("t/tiny.py\n")
    mcp.python("import tiny; print(tiny.answer)").prints("42\n")
    assert files.seen and "Authorization" not in "".join(files.seen)


@pytest.mark.long
def test_a_second_run_takes_up_a_new_password_and_changes_nothing_else(allow_registry, offline, certificate, tmp_path):
    def run(password):
        (tmp_path / ".netrc").write_text(f"machine unknown.test login me password {password}\n")
        return allow_registry("pip", *offline, PIP_INDEX_URL="https://unknown.test/simple").stdout

    assert "Saved" in run("first-one") and "Saved" not in run("first-one")
    policy = (tmp_path / "etc/policy.toml").read_text()
    assert "Saved" in run("second-one") and (tmp_path / "etc/policy.toml").read_text() == policy
    [secret], [file] = tomllib.loads(policy)["secrets"].values(), (tmp_path / "etc/secrets").iterdir()
    assert secret == {"file": str(file), "hosts": ["unknown.test:443"]} and file.read_text() == "second-one\n"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]


@pytest.mark.long
@pytest.mark.parametrize(
    "npmrc",
    [
        "registry=https://PLACE/npm/\n//PLACE/npm/:_authToken=${MY_TOKEN}",
        "\ufeffregistry = https://PLACE/npm\r\n//PLACE/:username=me\r\n"
        f'//PLACE/:_password="{base64.b64encode(KEY.encode()).decode()}"\r\n',
        f"registry=https://me:{quote(KEY, safe='')}@PLACE/npm/",
    ],
    ids=["token", "password", "url"],
)
def test_npm_installs_with_each_kind_of_credential(mcp, allow, index, certificate, tmp_path, npmrc):
    for name in ("ms", "tiny"):
        servers.publish_tarball(index.folder / "npm", f"{index.url}/npm", name)
    (tmp_path / ".npmrc").write_text(npmrc.replace("PLACE", index.place))
    allow("npm", NODE_EXTRA_CA_CERTS=str(certificate), MY_TOKEN=KEY)
    mcp.sh("npm install --silent tiny && node -p 'require(\"tiny\")'").prints("42\n")


@pytest.mark.long
def test_npm_installs_a_scope_from_its_own_registry(mcp, allow, index, certificate, tmp_path):
    servers.publish_tarball(index.folder, index.url, "@ours/tiny")
    with servers.web_server(tmp_path / "npm") as public:
        servers.publish_tarball(tmp_path / "npm", url := f"http://localhost:{public.port}", "ms")
        (tmp_path / ".npmrc").write_text(
            f"registry={url}\n@ours:registry={index.url}\n//{index.place}/:_authToken={KEY}"
        )
        allow("npm", NODE_EXTRA_CA_CERTS=str(certificate))
        mcp.sh("npm install --silent ms @ours/tiny && node -p 'require(\"@ours/tiny\")'").prints("42\n")


@pytest.mark.long
def test_cargo_builds_from_a_mirror_and_a_named_registry_with_their_token(mcp, allow, index, certificate, tmp_path):
    for folder, name in (("mirror", "tiny"), ("ours", "mine")):
        servers.publish_crate(index.folder / folder, f"{index.url}/{folder}", name)
    (home := tmp_path / ".cargo").mkdir()
    (home / "config.toml").write_text(f"""
http.cainfo = "{certificate}"
source.crates-io.replace-with = "near"
source.near.registry = "sparse+{index.url}/mirror/"
registries.mirror.index = "sparse+{index.url}/mirror/"
registries.our-own.index = "sparse+{index.url}/ours/"
""")
    (home / "credentials.toml").write_text(f'registries.mirror.token = "Bearer {KEY}"')
    allow("cargo", CARGO_REGISTRIES_OUR_OWN_TOKEN=KEY)
    script = """cargo new -q app && cd app && cargo add -q tiny && cargo add -q --registry our-own mine
echo 'fn main() { println!("{}", tiny::ANSWER + mine::ANSWER) }' >src/main.rs && cargo run -q"""
    mcp.sh(script, timeout_seconds=200).prints("84\n")
    mcp.sh("test -r /.cargo/config.toml && ! echo >>/.cargo/config.toml").has(status="ok")


@pytest.mark.long
def test_cargo_tells_its_default_index_with_no_network(allow_registry, offline, tmp_path):
    done = allow_registry("cargo", *offline)
    policy = tomllib.loads((tmp_path / "etc/policy.toml").read_text())
    assert [entry.partition(".")[0] for entry in policy["network"]["allow"]] == ["index"], done.stderr
    assert "system" not in policy and "secrets" not in policy


@pytest.mark.long
def test_go_gets_a_module_with_the_password(mcp, allow, index, certificate):
    servers.publish_module(index.folder / "go", "example.test/tiny")
    proxy = f"https://me:{quote(KEY, safe='')}@{index.place}/go,off"
    allow("go", GOPROXY=proxy, GOSUMDB="off", SSL_CERT_FILE=str(certificate))
    mcp.write("main.go", 'package main\nimport ("fmt"; "example.test/tiny")\nfunc main() { fmt.Println(tiny.Answer) }')
    mcp.sh("go mod init app && go get example.test/tiny && go run .", timeout_seconds=200).prints("42\n")


def test_credentials_for_a_plain_http_index_are_left_out(allow_registry, offline, tmp_path):
    done = allow_registry("go", *offline, GOPROXY="http://me:hunter2@unknown.test", GOSUMDB="off")
    assert "left out" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr + (tmp_path / "etc/policy.toml").read_text()
    assert not (tmp_path / "etc/secrets").exists()


@pytest.fixture
def pip_with(allow_registry, offline, tmp_path):
    """Runs the command for pip, and gives what it printed and the policy that it left."""

    def run(url, *flags, **variables):
        done = allow_registry("pip", *offline, *flags, PIP_INDEX_URL=url, **variables)
        text = (tmp_path / "etc/policy.toml").read_text()
        assert done.returncode == 0 and "hunter2" not in done.stdout + done.stderr + text, done.stderr
        return done.stdout + done.stderr, tomllib.loads(text)

    return run


@pytest.mark.long
@pytest.mark.parametrize(
    "written",
    [
        "",
        '# why\n[secrets.OURS]  # kept\nfile = "FILE"\nhosts = ["a.test:443"]\n[network]\nallow = ["a.test:443"]\n',
        'network.allow = ["a.test:443"]\nenv.A = "b"\nsecrets.OURS.file = "FILE"\nsecrets.OURS.hosts = ["a.test:443"]',
        'network = { allow = ["a.test:443"] }\nsecrets = { OURS = { file = "FILE", hosts = ["a.test:443"] } }\n',
        '\ufeff[secrets.A]\r\nfile = "FILE"\r\nhosts = ["a.test:443"]\r\n[network]\r\nallow = ["a.test:443"]\r\n'
        '[secrets.B]\r\nfile = "FILE"\r\nhosts = ["a.test:443"]\r\n',
    ],
    ids=["empty", "tables", "dotted", "inline", "scattered"],
)
def test_a_credential_that_is_no_longer_used_goes_and_the_operators_own_stay(pip_with, tmp_path, written):
    (etc := tmp_path / "etc").mkdir()
    written = written.replace("FILE", str(write_secret(tmp_path / "ours", KEY)))
    (etc / "policy.toml").write_text(written)
    (etc / "jaild.toml").write_text('policy = "policy.toml"')
    own = tomllib.loads(written.lstrip("\ufeff")).get("secrets", {})
    url = "https://me:hunter2@unknown.test/simple"
    _, policy = pip_with(url, PIP_EXTRA_INDEX_URL="https://me:hunter2b@other.test/")
    assert policy["secrets"].keys() - own == {"JAILD_PIP_SECRET_1", "JAILD_PIP_SECRET_2"}
    _, policy = pip_with(url)
    assert policy["secrets"].keys() - own == {"JAILD_PIP_SECRET_1"} and "other.test" not in str(policy["env"])
    said, policy = pip_with(url, "--no-credentials")
    assert policy.get("secrets", {}) == own and policy["env"]["PIP_INDEX_URL"] == "https://unknown.test/simple"
    assert "Deleted" in said and not list((etc / "secrets").iterdir())


@pytest.mark.long
@pytest.mark.parametrize(
    ("login", "value", "shown"),
    [
        ("me:hunter2'\\", "hunter2'\\", "me:REFERENCE"),
        ("me%40corp:hunter2%C3%A9", "hunter2é", "me%40corp:REFERENCE"),
        ("hunter2", "hunter2", "REFERENCE:"),
        ("hunter2:x", "hunter2", "REFERENCE:x"),
    ],
)
def test_the_password_or_a_token_in_the_users_place_is_what_is_kept(pip_with, tmp_path, login, value, shown):
    _, policy = pip_with(f"https://{login}@unknown.test/")
    assert [file.read_text() for file in (tmp_path / "etc/secrets").iterdir()] == [f"{value}\n"]
    shown = shown.replace("REFERENCE", "{secrets.JAILD_PIP_SECRET_1}")
    assert policy["env"]["PIP_INDEX_URL"] == f"https://{shown}@unknown.test/"


@pytest.mark.long
@pytest.mark.parametrize("login", ["me:hunter2%0Ax@", "me:hunter2%E9@", "me:hunter2%20@", ""])
def test_a_credential_that_cannot_be_read_or_kept_is_left_out_with_a_warning(pip_with, tmp_path, login):
    (tmp_path / ".netrc").write_text("machine unknown.test login me hunter2")
    said, policy = pip_with(f"https://{login}unknown.test/")
    assert "left out" in said and "secrets" not in policy and policy["network"]["allow"] == ["unknown.test:443"]


def test_an_account_other_than_root_keeps_no_secret_and_is_told_so(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    registry = Registry("pip", True, "", "")
    assert registry.url_with_login(registry.add_index("https://me:hunter2@a.test/", None)) == "https://a.test/"
    assert not registry.secrets and "sudo" in registry.warnings[0]


@pytest.mark.long
def test_a_wrong_password_and_an_index_that_cannot_be_verified_are_told_apart(pip_with, index, certificate):
    url = f"https://me:hunter2@{index.place}/simple"
    assert "network.ca_bundle" in pip_with(url, PIP_TRUSTED_HOST=index.place)[0] and not index.seen
    assert "ones that work" in pip_with(url, PIP_CERT=str(certificate))[0]


@pytest.mark.long
def test_a_scope_that_no_jail_could_reach_does_not_cost_the_main_registry(allow_registry, offline, tmp_path):
    (tmp_path / ".npmrc").write_text("registry=https://unknown.test/\n@ours:registry=https://127.0.0.1:9/")
    done = allow_registry("npm", *offline)
    assert '["unknown.test:443"]' in done.stdout and "@ours:registry was left out" in done.stderr


def test_a_policy_that_would_not_load_leaves_no_credential_behind(allow_registry, offline, tmp_path):
    (policy := tmp_path / "mine.toml").write_text(written := 'env.JAILD_GO_SECRET_1 = "taken"')
    done = allow_registry("go", *offline, "--policy", policy, GOPROXY="https://me:hunter2@unknown.test", GOSUMDB="off")
    assert done.returncode and "[env] sets that variable" in done.stderr
    assert policy.read_text() == written and not list((tmp_path / "secrets").iterdir())
