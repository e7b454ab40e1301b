"""The [network] and [sql] tables, as the loader sees them."""

import json

import pytest

from jaild.admin.policies import as_table
from jaild.errors import JaildError
from jaild.policy.load import load_policy
from jaild.policy.network import SqlPolicy

CERTIFICATE = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "mine.toml").write_text(text)
        return load_policy(str(tmp_path / "mine.toml"))

    return load


def refusal(load, text):
    with pytest.raises(JaildError) as caught:
        load(text)
    assert "mine.toml" in caught.value.message
    return caught.value.message


def test_the_default_policy_allows_no_host():
    assert load_policy("default").network.rules() == ()


def test_names_are_compared_in_one_spelling(load):
    network = load('[network]\nallow = ["API.Test.:443", "*.Wild.test:80"]\nhosts = { "API.test" = "::1" }').network
    assert network.rules() == (("api.test", False, 443), ("wild.test", True, 80))
    assert network.pinned() == {"api.test": "::1"}


@pytest.mark.parametrize(
    ("entry", "cure"),
    [
        *((entry, "port") for entry in ("", "api.test", "api.test:", "api.test:0", "api.test:65536", "api.test:*")),
        *((entry, "port") for entry in ("api.test:+80", "api.test:٨٠", "api.test:80\n", "api.test:80-90")),
        *((entry, "host name") for entry in ("*:443", "*.:443", "a.*.test:443", "*api.test:443", "a..test:443")),
        *((entry, "host name") for entry in (":443", "a b.test:443", "bücher.test:443", "127.1:80", "0x7f000001:80")),
        *((entry, "hosts") for entry in ("10.0.0.1:443", "10.0.0.1", "[::1]:443", "localhost:80", "a.localhost:80")),
        *((entry, "URL") for entry in ("https://api.test", "api.test:443/v1", "10.0.0.0/8:443")),
    ],
)
def test_a_malformed_entry_is_refused_by_name(load, entry, cure):
    message = refusal(load, f"[network]\nallow = ['ok.test:443', {json.dumps(entry)}]")
    assert repr(entry) in message
    assert cure in message


@pytest.mark.parametrize("pair", ['"a.test" = "b.test"', '"a.test" = "10.0.0.1:80"', '"*.a.test" = "10.0.0.1"'])
def test_hosts_maps_one_name_to_one_address(load, pair):
    assert "a.test" in refusal(load, f"[network]\nhosts = {{ {pair} }}")


def test_a_ca_bundle_gives_up_its_certificates_but_not_its_key(load, tmp_path):
    (tmp_path / "ca.pem").write_text(CERTIFICATE.replace("CERTIFICATE", "PRIVATE KEY") + CERTIFICATE)
    assert load(f'[network]\nca_bundle = "{tmp_path}/ca.pem"').network.certificates() == CERTIFICATE


def test_an_unusable_ca_bundle_is_refused(load, tmp_path):
    (tmp_path / "empty.pem").touch()
    assert "no certificate" in refusal(load, f'[network]\nca_bundle = "{tmp_path}/empty.pem"')
    assert "cannot be read" in refusal(load, f'[network]\nca_bundle = "{tmp_path}/missing.pem"')
    assert "absolute" in refusal(load, '[network]\nca_bundle = "empty.pem"')


@pytest.mark.parametrize("body", ["MIIBa", "AA=AAAAA", "AAA"])
def test_a_damaged_certificate_in_a_ca_bundle_is_refused_by_its_number(load, tmp_path, body):
    (tmp_path / "ca.pem").write_text(CERTIFICATE + CERTIFICATE.replace("AAAA", body))
    assert "certificate 2 in" in refusal(load, f'[network]\nca_bundle = "{tmp_path}/ca.pem"')


@pytest.mark.parametrize(
    "line",
    [
        'network.proxy = "socks5://me:hunter2@proxy.test:1080"',
        'network.proxy = "me:hunter2@proxy.test"',
        'network.proxy = "http://me:hunter2/@proxy.test"',
        'network.allow = ["https://me:hunter2@api.test"]',
        'sql.url = "mysql://me:hunter2@db.test/x"',
        'sql.url = "postgresql://me:hunter2@/x"',
        'sql.url = "postgresql://me:hunter2@db.test:port/x"',
        'sql.url = "postgresql://me:hunter2@a.test,b.test/x"',
        'sql.url = "postgresql://me:12/hunter2@db.test/x"',
        'sql.url = "postgresql://me:hunter2#@db.test/x"',
        'sql.url = "postgresql://me:hunter2@db.test/x?hostaddr=10.0.0.1"',
        'sql.url = "postgresql://db.test/x?password=hunter2"',
        'sql.url = "sqlite:////etc/hunter2"',
        'sql.url = "sqlite:///../hunter2"',
    ],
)
def test_a_bad_url_is_refused_without_repeating_its_password(load, line):
    message = refusal(load, line)
    assert "hunter2" not in message
    assert line.split()[0].replace(".", ": ") in message


def test_a_postgres_url_is_percent_decoded(load):
    server, parameters = load('sql.url = "postgres://me:p%40ss+@DB.test/my%20db?sslmode=require"').sql.postgres()
    assert (server.host, server.port) == ("db.test", 5432)
    assert parameters == {"user": "me", "password": "p@ss+", "dbname": "my db", "sslmode": "require"}


@pytest.mark.parametrize("rest", ["me:hunter2@db.test/x", "me:a@hunter2@[::1]:1/x", "me@db.test/x?%70assword=hunter2"])
def test_redacted_copies_hold_no_password(load, rest):
    policy = load(f'sql.url = "postgresql://{rest}"\nnetwork.proxy = "http://me:hunter2@proxy.test:3128"')
    assert "hunter2" not in json.dumps(shown := as_table(policy))
    assert SqlPolicy(shown["sql"]["url"]).postgres()[0][:3] == policy.sql.postgres()[0][:3]
    assert shown["network"]["proxy"] == "http://me:***@proxy.test:3128"
