import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaild.admin.policies import exact
from jaild.errors import JaildError
from jaild.policy.config import load_config
from jaild.policy.load import load_policy
from jaild.policy.sizes import Size
from jaild.policy.syscalls import allow_list


@pytest.fixture
def load(tmp_path):
    def write_and_load(text):
        (tmp_path / "p.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_policy("p.toml", str(tmp_path))

    return write_and_load


def test_a_policy_overrides_only_what_it_names(load, tmp_path):
    (tmp_path / "base.toml").write_text('[limits]\ntasks = 9\n[env]\nA = "1"')
    policy = load('extends = "base.toml"\n[limits]\nmemory = "1.5 GiB"\n[env]\nB = "2"')
    assert (policy.limits.memory, policy.limits.tasks, policy.limits.timeout) == (3 << 29, 9, 30)
    assert policy.env == {"A": "1", "B": "2"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(load, encoding):
    assert load("[limits]\r\ntasks = 9\r\n".encode(encoding)).limits.tasks == 9


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[limits]\nmemroy = 1", "'limits.memroy'; did you mean 'memory'"),
        ("[limit]", "did you mean 'limits'"),
        ("timeout = 1", "belongs under [limits]"),
        ('extend = "strict"', "did you mean 'extends'"),
        ('extends = "strcit"', "did you mean 'strict'"),
        ('extends = "missing.toml"', "missing.toml"),
        ('extends = "p.toml"', "loops"),
        ('seccomp = "none"', "seccomp"),
        ('[limits]\nmemory = "lots"', "limits.memory"),
        ("[limits]\nmemory = 512", "memory must be at least 16 MiB"),
        ("[limits]\ntasks = -1", "limits.tasks"),
        ("[limits]\ncpus = nan", "limits.cpus"),
        ("[limits]\ntimeout = inf", "limits.timeout"),
        ('[env]\n"A=B" = "1"', "env.A=B"),
        ("[env]\nA = 1", "env"),
        ("limits = 1", "limits"),
        ("[limits", "not valid TOML"),
        ('extends =\u00a0"strict"', "no-break space"),
        ("a = " + "[" * 5000, "not valid TOML"),
        (b"# caf\xe9", "UTF-8"),
        ("#" * (2 << 20), "1 MiB"),
        ('extends = "strict"\n[network]\nallow = ["a.test:443"]', "network.allow"),
        ('extends = "strict"\nisolated = false', "isolated"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_mistake_is_refused_with_the_file_and_the_key(load, tmp_path, text, words):
    with pytest.raises(JaildError) as refusal:
        load(text)
    assert words in refusal.value.message and str(tmp_path / "p.toml") in refusal.value.message


def test_strict_is_nowhere_looser_than_default():
    default, strict = load_policy("default").limits, load_policy("strict").limits
    assert all(getattr(strict, key) <= getattr(default, key) for key in default.__struct_fields__)
    assert allow_list("strict").allow < allow_list("default").allow


def test_a_user_entry_beats_its_tenant_which_beats_the_default(tmp_path):
    (tmp_path / "big.toml").write_text("[limits]\ntasks = 999")
    (tmp_path / "jaild.toml").write_text('[tenants.t]\npolicy = "strict"\nusers = { "a@b" = "big.toml" }')
    config = load_config(str(tmp_path / "jaild.toml"))
    tasks = [config.policy_for(*who).limits.tasks for who in (("t", "a@b"), ("t", "c"), ("u", "a@b"))]
    assert tasks == [999, 64, 256]


@given(st.integers(0, 1 << 50))
def test_a_size_survives_being_written_and_read(number):
    assert Size.parse(exact(number)) == number
