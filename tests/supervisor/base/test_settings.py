"""Policies and languages are read again while the service runs."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaild.client import SyncClient
from tests.security.harness import Edit, altered_jaild
from tests.supervisor.helpers import refused
from tests.support import Host, until

LOAD = "    table = tomlfile.read(path)\n"
# Tells of each reading of the language files, and fails in one as no check foresees.
WATCHED_LOAD = """    if path.endswith("/bash.toml"):
        os.write(2, b"read the languages\\n")
        assert not os.path.exists("{0}/fault"), "a fault"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("settings")


@pytest.fixture(scope="module")
def own(folder):
    edits = [
        Edit("policy/languages.py", LOAD, WATCHED_LOAD.format(folder) + LOAD),
        Edit("policy/languages.py", "map(locations.modified, watched)", f"[locations.modified('{folder}/installed')]"),
    ]
    with Host(config=f'images = "{folder}"\nlanguages = "{folder}"', command=altered_jaild(folder, edits)) as running:
        yield running


def test_no_failure_of_a_reload_takes_the_service_down(own, folder):
    with SyncClient(own.socket) as client:
        (folder / "names/copied").mkdir(parents=True)
        own.policy.write_text('system.image = "copied"')
        with refused("invalid_config", "Copy the store with its links"):
            client.reload()
        own.policy.write_text("")
        (folder / "fault").touch()
        own.process.send_signal(signal.SIGHUP)
        until(lambda: "stay in force: a fault" in own.log.read_text(), "the refusal")
        (folder / "fault").unlink()
        assert client.run("true", scratch=True).status == "ok"


def test_many_calls_after_an_install_read_the_languages_once(own, folder):
    before = own.log.read_text().count("read the languages")
    (folder / "installed").touch()
    with SyncClient(own.socket) as client, ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: client.run("true", scratch=True).status, range(8))) == {"ok"}
    assert own.log.read_text().count("read the languages") == before + 1


def test_a_language_that_an_install_brings_is_checked_against_the_policies(own, folder):
    own.policy.write_text('[system.files]\n"/opt/late/settings" = ""')
    with SyncClient(own.socket) as client:
        client.reload()
        fields = 'source = "a"\nrequires = ["/usr"]\nrun = ["a"]\npaths = ["/opt/late"]'
        (folder / "late.toml").write_text(f'name = "late"\n{fields}')
        (folder / "installed").touch()
        assert client.run("true", scratch=True).status == "ok"
    assert "language files stay in force: A policy's system.files" in own.log.read_text()
