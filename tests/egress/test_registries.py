"""`jaild policy allow-registry`, and installs from indexes that the tests serve."""

import stat
import tomllib

import pytest

from tests.egress import servers


def flags(service):
    return "--config", service.host.config, "--socket", service.host.socket


def test_pip_installs_into_the_workspace_and_can_be_denied_the_hosts_credentials(
    service, mcp, allow_registry, certificate, tmp_path
):
    service.use_policy('# why\n[network]\nallow = [\n  "api.test:443",  # ours\n]\n')
    with servers.web_server(tmp_path, certificate) as index, servers.web_server(tmp_path, certificate) as files:
        for name in ("pip", "tiny"):
            servers.publish_wheel(tmp_path / "simple", tmp_path, f"https://files.test:{files.port}", name)
        url = f"https://me:hunter2@index.test:{index.port}/simple"
        done = allow_registry("pip", *flags(service), "--no-credentials", PIP_INDEX_URL=url, PIP_CERT=str(certificate))
        assert done.returncode == 0 and "reloaded" in done.stdout, done.stderr
        mcp.sh("pip install tiny").has(status="ok", notes=[])
    mcp.python("import os, tiny; print(tiny.answer, tiny.__file__.startswith(os.getcwd()))").prints("42 True\n")
    written = service.host.policy.read_text()
    assert "# why" in written and '"api.test:443",  # ours' in written
    assert "hunter2" not in written + done.stdout + done.stderr + mcp.sh("env").text
    assert "Authorization" not in "".join(index.seen)


def test_uv_installs_from_pip_s_index(service, mcp, allow_registry, tmp_path):
    service.use_policy("")
    with servers.web_server(tmp_path) as index:
        for name in ("pip", "tiny"):
            servers.publish_wheel(tmp_path / "simple", tmp_path, "", name)
        allow_registry("pip", *flags(service), PIP_INDEX_URL=f"http://127.0.0.1:{index.port}/simple")
        mcp.sh("uv venv -q && uv pip install -q tiny && .venv/bin/python -c 'import tiny'").has(status="ok")


def test_npm_installs_into_the_workspace_from_a_registry_on_localhost(service, mcp, allow_registry, tmp_path):
    service.use_policy("")
    with servers.web_server(tmp_path / "npm") as registry:
        url = f"http://localhost:{registry.port}"
        for name in ("ms", "tiny"):
            servers.publish_tarball(tmp_path / "npm", url, name)
        (tmp_path / ".npmrc").write_text(f"registry={url}/\n//localhost:{registry.port}/:_authToken=hunter2\n")
        done = allow_registry("npm", *flags(service))
        assert (done.returncode, done.stderr) == (0, "")
        mcp.sh("npm install --no-audit tiny").has(status="ok", notes=[])
    mcp.code("node", "console.log(require('tiny'))").prints("42\n")
    assert "hunter2" not in service.host.policy.read_text() + "".join(registry.seen)


def test_a_blocked_install_fails_by_itself_and_names_the_index(service, mcp):
    service.use_policy("")
    for command in ("pip install -i https://index.test tiny", "npm install --registry https://index.test tiny"):
        mcp.sh(command).has(status="error").notes("index.test is blocked")


def test_a_fresh_host_gets_settings_and_a_second_run_changes_nothing(allow_registry, offline, tmp_path):
    with servers.web_server(tmp_path) as index:
        servers.publish_wheel(tmp_path / "simple", tmp_path, "", "pip")
        variables = {"PIP_INDEX_URL": f"http://127.0.0.1:{index.port}/simple", "PIP_PROXY": "me:hunter2@127.0.0.1:9"}
        first, second = (allow_registry("pip", *offline, **variables) for _ in range(2))
    assert "No supervisor" in first.stdout and "hunter2" not in first.stdout and not first.stderr
    assert "already allows" in second.stdout
    assert (tmp_path / "etc/jaild.toml").read_text() == 'policy = "policy.toml"\n'
    policy = tomllib.loads((tmp_path / "etc/policy.toml").read_text())
    assert policy["network"]["allow"] == [policy["env"]["PIP_TRUSTED_HOST"]] == [f"pip-index-1.internal:{index.port}"]
    assert policy["network"]["hosts"] == {"pip-index-1.internal": "127.0.0.1"}
    assert stat.S_IMODE((tmp_path / "etc/policy.toml").stat().st_mode) == 0o600  # it holds the proxy's password


@pytest.mark.parametrize(
    "npmrc",
    ["proxy=http://me:hunter2@127.0.0.1:9", "proxy=http://127.0.0.1:8\nhttps-proxy=http://me:hunter2@127.0.0.1:9"],
)
def test_npm_s_proxy_is_found_as_npm_finds_it(allow_registry, offline, tmp_path, npmrc):
    with servers.web_server(tmp_path / "npm") as registry:
        servers.publish_tarball(tmp_path / "npm", url := f"http://localhost:{registry.port}", "ms")
        (tmp_path / ".npmrc").write_text(f"registry={url}/\n{npmrc}\n")
        done = allow_registry("npm", *offline)
    assert done.returncode == 0 and "hunter2" not in done.stdout + done.stderr
    policy = tomllib.loads((tmp_path / "etc/policy.toml").read_text())
    assert policy["network"]["proxy"] == "http://me:hunter2@127.0.0.1:9"


def test_an_index_that_cannot_be_tried_is_allowed_with_a_warning(allow_registry, offline):
    done = allow_registry("pip", *offline, PIP_INDEX_URL="https://unknown.test/simple")
    assert '["unknown.test:443"]' in done.stdout and "trial download" in done.stderr


def test_the_policy_in_force_is_extended_and_never_replaced(allow_registry, offline, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/jaild.toml").write_text('policy = "batch"\n')
    index = {"PIP_INDEX_URL": "https://unknown.test/simple"}
    assert "names batch" in allow_registry("pip", *offline, "--policy", "default", **index).stderr
    assert allow_registry("pip", *offline, **index).returncode == 0
    assert tomllib.loads((tmp_path / "etc/policy.toml").read_text())["extends"] == "batch"


def test_settings_that_cannot_be_written_leave_no_new_policy(allow_registry, offline, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/jaild.toml").symlink_to("missing/jaild.toml")
    assert "cannot be written" in allow_registry("pip", *offline, PIP_INDEX_URL="https://unknown.test/simple").stderr
    assert not (tmp_path / "etc/policy.toml").exists()


def test_an_isolated_policy_and_a_file_index_are_refused_and_nothing_is_written(allow_registry, offline, tmp_path):
    assert "isolated" in allow_registry("pip", *offline, "--policy", "strict").stderr
    assert "not an http(s) server" in allow_registry("pip", *offline, PIP_INDEX_URL="file:///srv/wheels").stderr
    assert not (tmp_path / "etc").exists()
