"""What `jaild toolchain install python` gives a jail."""

import json
import os
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from jaild.admin.toolchains.recipe import Toolchains
from tests.support import JAILD, Host

PINS = {
    pin.name: str(pin.specifier).removeprefix("==")
    for pin in map(Requirement, Toolchains().recipes["python"].pip)
    if not pin.marker or pin.marker.evaluate()
}
LABELS = ["苹果", "みかん", "포도", "مرحبا", "שלום", "नमस्ते", "สวัสดี", "Привет", "Γειά", "বাংলা", "தமிழ்", "🚀"]


async def listed_python(client):
    return next(language for language in await client.languages() if language.name == "python")


def test_a_jail_has_the_pinned_packages_and_none_of_the_distributions(mcp):
    listed = mcp.sh("pip check >&2 && pip list --format=freeze").has(status="ok")["stdout"]
    assert sorted(listed.lower().replace("_", "-").split()) == sorted(f"{name}=={pin}" for name, pin in PINS.items())


async def test_the_listed_versions_are_those_that_a_jail_has(client):
    python = await listed_python(client)
    assert python.libraries == {name: PINS[name] for name in python.packages}
    assert {"numpy", "pandas", "scipy", "matplotlib", "pyarrow", "pillow", "ipython"} <= set(python.packages)


async def test_one_setting_keeps_the_distributions_packages():
    code = "import numpy; print(numpy.__version__)"
    hosts_own = subprocess.check_output(["/usr/bin/python3", "-I", "-c", code], text=True)
    with Host('[system]\nhost_packages = ["python"]') as host:
        mcp = host.mcp()
        mcp.python(code).prints(hosts_own)
        mcp.python(code, context="kept").prints(hosts_own)
        async with host.client() as client:
            python = await listed_python(client)
    assert python.libraries["numpy"] == hosts_own.strip() != PINS["numpy"]
    assert python.packages == tuple(python.libraries)


@pytest.mark.parametrize("python", ["python3", "python3 -I", "PYTHONPATH=. python3", "v/bin/python"])
def test_the_hosts_sitecustomize_never_runs(mcp, python):
    show = "import os, sitecustomize; print(os.path.realpath(sitecustomize.__file__))"
    mcp.sh(f"uv -q venv v && {python} -c '{show}'").prints("/jaild/python/sitecustomize.py\n")


def test_the_distributions_own_programs_keep_their_modules(mcp):
    mcp.sh("echo text | /usr/bin/chardetect --minimal").prints("ascii\n")
    mcp.python("import chardet").has(status="error")


@pytest.mark.parametrize(
    "first",
    [
        "python3 -c 'import rate'",
        "env -i /usr/bin/python3 -c 'import rate'",
        "python3 -m py_compile rate.py",
    ],
)
def test_an_edit_of_the_same_size_in_the_same_second_is_seen(mcp, first):
    edit = "echo 'RATE = {}' >rate.py; touch -d @$second.{} rate.py"
    script = f"second=$(($(date +%s) + 60)); {edit.format(3, 1)}; {first}; {edit.format(4, 2)}"
    mcp.sh(f"{script}; python3 -c 'import rate; print(rate.RATE)'").prints("4\n")
    mcp.python("import rate; print(rate.RATE)").prints("4\n")


def test_only_installed_packages_get_bytecode(mcp):
    script = """uv -q venv v; touch own.py "$(echo v/lib/*/site-packages)/installed.py"
        v/bin/python -c 'import installed, own, sys; print(sys.dont_write_bytecode)'
        find . -name 'installed.*.pyc' -printf 'installed\\n' -o -name 'own.*.pyc' -printf 'own\\n'"""
    mcp.sh(script).prints("True\ninstalled\n")


def test_the_stack_is_compiled_and_matplotlib_builds_no_font_list(mcp):
    script = "python3 -v -c 'import matplotlib.font_manager' 2>&1 | grep -c 'code object from /usr/lib/python3/.*py$'"
    mcp.sh(f"{script}; find ~ /tmp -name 'fontlist*'").prints("0\n")


def test_plots_have_the_major_scripts_under_any_style(mcp):
    code = f"""import matplotlib.pyplot as plt
for style, name in (("default", "a.png"), ("seaborn-v0_8", "b.svg"), ({{"font.family": "serif"}}, "c.pdf")):
    with plt.style.context(style):
        figure = plt.figure()
        figure.text(0, 0.3, " ".join({LABELS}))
        figure.text(0, 0.6, " ".join({LABELS}), weight="bold")
        figure.text(0, 0.9, "面积（$m^2$）")
        figure.savefig(name)
        plt.close()"""
    mcp.python(code).has(status="ok", stderr="")


def test_a_font_in_the_workspace_is_found(mcp):
    mcp.sh("mkdir .fonts; cp /usr/share/fonts/truetype/noto/NotoSans-Regular.ttf .fonts/own.ttf; echo x >.fonts/no.ttf")
    code = "from matplotlib.font_manager import fontManager as m; print(sum('own.ttf' in f.fname for f in m.ttflist))"
    mcp.python(code).prints("1\n")


def test_before_the_stack_is_built_python_runs_and_doctor_names_the_cure():
    hide = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs tmpfs /opt/jaild/toolchains; exec "$@"', "-", *JAILD]
    with Host(command=hide) as host:
        host.mcp().python("import numpy; print(6 * 7)").prints("42\n")
        env = os.environ | {"JAILD_SOCKET": host.socket}
        done = subprocess.run([*hide, "doctor", "--json"], env=env, capture_output=True, text=True)
    cures = {each["name"]: each["cure"] for each in json.loads(done.stdout)["checks"] if each["status"] == "failed"}
    assert cures == {"python": "Run `sudo jaild toolchain install python`."}


@pytest.mark.long
@pytest.mark.parametrize(
    ("wanted", "modules"),
    [("opencv-python-headless scikit-learn seaborn", "cv2, sklearn, seaborn"), ("numpy<2", "numpy"), ("pandas", "os")],
)
def test_installing_or_upgrading_a_package_leaves_the_stack_working(host, mcp, tmp_path, wanted, modules):
    download = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", "-d", tmp_path / "wheels"]
    subprocess.run([*download, *wanted.split()], check=True, capture_output=True)
    host.cli("cp", "--user", mcp.user, tmp_path / "wheels", ":wheels", check=True)
    installed = mcp.sh(f"pip install -U --no-index -f wheels $(echo '{wanted}')", timeout_seconds=140)
    assert "Successfully installed" in installed.has(status="ok")["stdout"]
    code = f"""import {modules}, matplotlib.pyplot as plt, pandas as pd, scipy.stats
frame = pd.DataFrame({{"name": ["苹果", "b"], "n": [1, 3]}})
frame.to_parquet("a.parquet"); pd.read_parquet("a.parquet").to_excel("a.xlsx")
pd.read_excel("a.xlsx").plot.bar(x="name"); plt.show()
print(scipy.stats.tmean(frame.n))"""
    assert mcp.python(code, timeout_seconds=140).prints("2.0\n").has(stderr="").images
