"""The shipped units, as systemd's own tools judge them. tests/vm runs them."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from jaild import accounts, locations
from jaild.admin.install import access, layout

UNITS = Path(locations.UNITS)


def run(*argv: str | Path, **options: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)


def verify(directory: Path, extra: str = "") -> subprocess.CompletedProcess[str]:
    """`verify` wants each command to exist, so the units get a stand-in for the installed release."""
    (directory / "bin").mkdir()
    for name in ("python", "jaild"):
        (directory / "bin" / name).symlink_to(sys.executable)
    for unit in layout.UNITS:
        (directory / unit).write_text((UNITS / unit).read_text().replace(str(layout.CURRENT), str(directory)) + extra)
    return run("systemd-analyze", "verify", "--recursive-errors=no", *(directory / unit for unit in layout.UNITS))


def test_systemd_finds_no_fault_in_the_units(tmp_path: Path) -> None:
    done = verify(tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_misspelt_setting_would_be_found(tmp_path: Path) -> None:
    assert verify(tmp_path, "ProtectSistem=strict\n").returncode


@pytest.mark.parametrize(("unit", "tenths"), [(layout.SERVICE, 55), (layout.HTTP, 15), (layout.CLUSTER, 15)])
def test_a_service_is_no_more_exposed_than_its_job_demands(unit: str, tenths: int) -> None:
    done = run("systemd-analyze", "security", "--offline=true", f"--threshold={tenths}", UNITS / unit)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_installer_knows_every_shipped_file() -> None:
    assert {path.name for path in UNITS.iterdir()} == {*layout.UNITS, "jaild.sysusers"}


def test_the_units_use_the_default_paths() -> None:
    assert f"ListenStream={locations.SOCKET}\n" in (UNITS / layout.SOCKET).read_text()
    assert f"StateDirectory={Path(locations.STATE).relative_to('/var/lib')}\n" in (UNITS / layout.SERVICE).read_text()


def test_the_socket_runs_the_module_that_admits_accounts() -> None:
    """The unit ignores that command's failure, so a stale name would lock them out in silence."""
    assert f" -m {access.__name__}\n" in (UNITS / layout.SOCKET).read_text()


def test_the_supervisors_unit_forbids_no_call_that_a_jail_may_make() -> None:
    (setting,) = (line for line in (UNITS / layout.SERVICE).read_text().splitlines() if "SystemCallFilter=" in line)
    names = setting.removeprefix("SystemCallFilter=~").split()
    listing = run("systemd-analyze", "syscall-filter", *(name for name in names if name.startswith("@")), check=True)
    forbidden = {*names, *(line.strip() for line in listing.stdout.splitlines())}
    assert "reboot" in forbidden
    filters = list(Path(locations.POLICIES, "seccomp").glob("*.toml"))
    assert filters
    for path in filters:
        assert not forbidden & set(tomllib.loads(path.read_text())["allow"])


def test_sysusers_makes_the_accounts_and_lets_them_connect(tmp_path: Path) -> None:
    (tmp_path / "etc").mkdir()
    run("systemd-sysusers", f"--root={tmp_path}", UNITS / "jaild.sysusers", check=True)
    groups = dict(line.split(":")[::3] for line in (tmp_path / "etc/group").read_text().splitlines())
    assert set(groups[accounts.GROUP].split(",")) == {accounts.FRONT_END, accounts.HTTP, accounts.CLUSTER}
    assert all(line.endswith("nologin") for line in (tmp_path / "etc/passwd").read_text().splitlines())


def test_vagrant_accepts_the_vagrantfile(tmp_path: Path) -> None:
    shutil.copy(UNITS.with_name("Vagrantfile"), tmp_path)
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "LANG": "C.UTF-8", "VAGRANT_CHECKPOINT_DISABLE": "1"}
    done = run("vagrant", "validate", "--ignore-provider", cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
