"""[secrets] and [system.files], as a policy is loaded."""

import os
import re

import pytest
import tomlkit

from jaild.admin.policies import as_table
from jaild.errors import JaildError
from jaild.policy import secrets
from jaild.policy.load import load_policy

VALUE = "hunter2-hunter2-hunter2"


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "key").touch(0o600)
    path.write_text(VALUE)
    return path


@pytest.fixture
def load(tmp_path, file):
    def run(top="", name="KEY", policy="policy.toml", **keys):
        table = {"secrets": {name: {"file": str(file), "hosts": ["api.test:443"]} | keys}}
        allow = 'network.allow = ["api.test:443", "*.wild.test:443"]'
        (tmp_path / policy).write_text(f"{top}\n{allow}\n{tomlkit.dumps(table)}")
        return load_policy(str(tmp_path / policy))

    return run


def refused(load, words, *arguments, **keys):
    with pytest.raises(JaildError, match=re.escape(words)) as error:
        load(*arguments, **keys)
    assert "policy.toml" in str(error.value) and "hunter2" not in str(error.value)


@pytest.mark.parametrize("form", ["{}\n", "\ufeff{}\r\n", "  {} \n\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_value_is_read_as_any_editor_saves_it(load, file, form, encoding):
    file.write_bytes(form.format(VALUE).encode(encoding).replace(b"\xff\xfe\xff\xfe", b"\xff\xfe"))
    [grant] = secrets.grants(load().secrets)
    assert grant.value == VALUE.encode() and VALUE not in repr(grant)


def test_a_secret_file_that_is_missing_open_to_others_or_not_one_line_is_refused(load, file):
    for mode in (0o644, 0o640, 0o602):
        file.chmod(mode)
        refused(load, "chmod 600")
    file.chmod(0o600)
    for text, words in (("\n", "is empty"), ("hunter2\r\nX: y", "one line"), ("hunter2" * 2000, "8192 bytes")):
        file.write_text(text)
        refused(load, words)
    os.chown(file, 65534, 65534)
    refused(load, "chown root")
    file.unlink()
    refused(load, f"secrets.KEY: {file} cannot be read (No such file")
    os.mkfifo(file, 0o600)
    refused(load, "not a regular file")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"hosts": ["other.test:443"]}, "'other.test:443' is not allowed"),
        ({"hosts": ["api.test:8443"]}, "is not allowed"),
        ({"hosts": ["*.api.test:443"]}, "is not allowed"),
        ({"hosts": ["wild.test:443"]}, "is not allowed"),
        ({"hosts": ["api.test"]}, "must end in a port"),
        ({"hosts": []}, "hosts: name 1 to"),
        ({"file": VALUE}, "absolute path"),
        ({"value": VALUE}, "unknown key"),
        ({"name": "A-B"}, "names a variable"),
        ({"headers": ["X: y"]}, "a header's name"),
        ({"placeholder": "short"}, "16 to 200"),
        ({"placeholder": VALUE}, "must not be the value"),
        ({"top": 'env.KEY = "a"'}, "[env] sets that variable too"),
        ({"top": 'env.A = "{secrets.KYE}"'}, "no such secret"),
        ({"top": 'system.files."/etc/passwd" = "a"'}, "overlaps /etc"),
        ({"top": 'system.files."/a/../etc/b" = "a"'}, "plain absolute path"),
        ({"top": 'system.files = { "/a" = "", "/a/b" = "" }'}, "overlaps the file"),
    ],
)
def test_a_bad_secret_is_refused_by_name(load, keys, words):
    refused(load, words, **keys)


def test_the_strict_policy_refuses_secrets(load):
    refused(load, "secrets: the strict policy allows none", 'extends = "strict"')


def test_a_placeholder_is_its_policys_own_and_stays_when_the_value_changes(load, file):
    first = load('env.URL = "https://me:{secrets.KEY}@a"', hosts=["API.test:443", "a.wild.test:443", "*.wild.test:443"])
    file.write_text("another")
    placeholder = load().variables()["KEY"]
    assert first.variables() == {"KEY": placeholder, "URL": f"https://me:{placeholder}@a"}
    assert load(policy="other.toml").variables()["KEY"] != placeholder


def test_a_shown_policy_loads_again_and_holds_no_value(load, tmp_path):
    policy = load('system.files."/.config/a" = "{secrets.KEY}"', headers=["X-Key"])
    (tmp_path / "shown.toml").write_text(shown := tomlkit.dumps(as_table(policy)))
    assert load_policy(str(tmp_path / "shown.toml")) == policy and VALUE not in shown
