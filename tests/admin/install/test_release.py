import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from jaild import __version__
from jaild.admin.install import release
from jaild.errors import JaildError
from tests.support import ROOT, Host

NOBODY = 65534


@pytest.fixture(scope="module")
def built():
    with tempfile.TemporaryDirectory() as releases:
        os.chmod(releases, 0o755)
        yield release.build(Path(releases))


def test_a_release_runs_code_with_nothing_from_the_checkout(built):
    where = "import jaild, trio, sys; print(jaild.__file__, trio.__file__, *sys.path)"
    paths = subprocess.check_output([built / "bin/python", "-I", "-c", where], cwd=ROOT, text=True).split()
    assert all(path.startswith((str(built), "/usr/lib")) for path in paths), paths
    with Host(command=[built / "bin/jaild"]) as host:
        run = [built / "bin/jaild", "run", "--socket", host.socket, "-l", "python", "-c", "print(6 * 7)"]
        assert subprocess.check_output(run, stdin=subprocess.DEVNULL) == b"42\n"


def test_every_account_can_use_a_release_and_only_root_can_change_it(built):
    version = subprocess.check_output([built / "bin/jaild-mcp", "--version"], user=NOBODY, group=NOBODY, cwd="/")
    assert version.decode() == f"jaild {__version__}\n"
    assert all(path.stat().st_uid == 0 and not path.stat().st_mode & 0o022 for path in built.rglob("*"))


def test_a_release_holds_the_front_ends_libraries_and_no_test_tool(built):
    subprocess.run([built / "bin/python", "-I", "-c", "import jaild.frontend.mcp.server, hypercorn.trio"], check=True)
    assert not list(built.glob("lib/*/site-packages/pytest"))


def test_a_release_can_install_itself_again(built, tmp_path):
    again = "import pathlib, sys; from jaild.admin.install import release"
    again += "; print(release.build(pathlib.Path(sys.argv[1])))"
    copy = Path(subprocess.check_output([built / "bin/python", "-I", "-c", again, tmp_path], text=True).strip())
    assert {each.name for each in copy.glob("lib/*/*/*")} == {each.name for each in built.glob("lib/*/*/*")}


def test_pruning_spares_the_current_release_and_one_that_still_runs(tmp_path):
    for name in ("current", "running", "unused"):
        (tmp_path / name / "bin").mkdir(parents=True)
    with subprocess.Popen([tmp_path / "running/bin/python"], executable="cat", stdin=subprocess.PIPE, stdout=-1) as old:
        os.write(old.stdin.fileno(), b"\n")
        old.stdout.readline()
        release.prune(tmp_path, keep=tmp_path / "current")
    assert {path.name for path in tmp_path.iterdir()} == {"current", "running"}


def test_a_python_that_the_service_could_not_reach_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.base_prefix", str(tmp_path))
    with pytest.raises(JaildError, match="/usr/bin/python3"):
        release.build(tmp_path / "releases")
    assert not list(tmp_path.iterdir())
