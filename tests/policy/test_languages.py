import os
import re
from pathlib import Path

import pytest

from jaild import locations
from jaild.admin.toolchains.recipe import Toolchains, installed_version
from jaild.cli.run import language_of
from jaild.errors import JaildError
from jaild.policy.languages import Languages, stamp

PUBLIC = """python (py, python3), node (js, javascript), typescript (ts), bash (shell), sh, go, rust (rs), sql,
ruby (rb), perl (pl), php, lua, rust-script, csharp (cs, dotnet), dotnet-script, java, c, cpp (c++, cxx), deno, bun,
awk, tcl, r, julia (jl), elixir (exs), powershell (pwsh), zig, kotlin (kt, kts), swift, scala, dart, haskell (hs),
ocaml (ml), fortran (f90)"""

MINIMAL = {"name": '"demo"', "source": '"main.demo"', "requires": '["/bin/sh"]', "run": '["/bin/sh", "{source}"]'}


def load(folder: Path, tables: str = "", **keys: str) -> Languages:
    lines = [f"{key} = {value}" for key, value in (MINIMAL | keys).items() if value]
    (folder / "demo.toml").write_text("\n".join([*lines, tables]))
    return Toolchains(str(folder))


def test_every_public_name_and_alias_finds_its_language():
    languages = Languages()
    public = re.findall(r"([\w-]+)(?: \((.*?)\))?", PUBLIC)
    assert len(public) == 34
    assert sorted(languages.all) == sorted(name for name, _ in public)
    for name, aliases in public:
        for spelling in filter(None, [name, *aliases.split(", ")]):
            assert languages.find(f" {spelling.upper()}\n").name == name


def test_a_misspelt_language_gets_the_nearest_name():
    with pytest.raises(JaildError, match="did you mean 'kotlin'"):
        Languages().find("kotlyn")


def test_a_missing_language_is_refused_with_the_command_that_installs_it(tmp_path):
    languages = load(tmp_path, requires='["/nonexistent/demo"]', aliases='["dm"]', version_of='"dash"')
    with pytest.raises(JaildError, match="`jaild toolchain install demo`") as refusal:
        languages.find_installed("dm")
    assert refusal.value.code == "language_unavailable"
    assert installed_version(languages.all["demo"]) is None


@pytest.mark.parametrize(
    ("path", "name"),
    [("a.js", "node"), ("a.mjs", "node"), ("a.ts", "typescript"), ("a.sh", "bash"), ("d.e/a.R", "r"), ("a.rs", "rust")],
)
def test_a_shared_extension_means_its_commonest_language(path, name):
    assert language_of(path, Languages()).name == name


def test_an_operators_file_replaces_the_shipped_one(tmp_path):
    assert load(tmp_path, name='"lua"').find("lua").run == ("/bin/sh", "{source}")


def test_a_variant_applies_only_where_its_paths_exist(tmp_path):
    variant = f'[[variants]]\nrequires = ["{tmp_path}/tool"]\nrun = ["tool"]\nnote = "real"'
    assert load(tmp_path, variant, note='"fallback"').find("demo").note == "fallback"
    (tmp_path / "tool").touch()
    demo = load(tmp_path, variant, note='"fallback"').find("demo")
    assert (demo.run, demo.note, demo.source) == (("tool",), "real", "main.demo")


def test_rust_script_says_when_it_lacks_the_real_tool():
    real = os.path.exists("/usr/local/bin/rust-script") and os.path.exists("/usr/bin/cargo")
    assert ("only the standard library" in Languages().find("rust-script").note) != real


def test_prefix_is_the_real_folder_and_the_receipt_gives_the_version(tmp_path, monkeypatch):
    monkeypatch.setattr(locations, "TOOLCHAINS", str(tmp_path))
    before = stamp()
    (tmp_path / "demo-1").mkdir()
    (tmp_path / "demo-1/receipt.json").write_text('{"packages": {"demo-sdk": "4.5.6"}}')
    (tmp_path / "demo").symlink_to("demo-1")
    os.utime(tmp_path, (1, 1))  # the clock of a file system may not have ticked yet
    demo = load(tmp_path, bin='["{prefix}/bin"]', version_of='"other | demo-*"').find("demo")
    assert (demo.bin, installed_version(demo)) == ((f"{tmp_path}/demo-1/bin",), "4.5.6")
    assert stamp() != before


@pytest.mark.parametrize(
    ("keys", "tables", "message"),
    [
        ({"comple": "[]"}, "", "unknown key 'comple'; did you mean 'compile'"),
        ({"run": ""}, "", "missing required field `run`"),
        ({"run": "[]"}, "", "run: a command must be a program"),
        ({"compile": '["cc", "{source}"]'}, "", "compile.0.: Expected `array`"),
        ({"name": '"../Demo"'}, "", "name: '../Demo' must be a lower-case word"),
        ({"source": '"../main"'}, "", "source: .* a file name with no folder"),
        ({"extensions": '["demo"]'}, "", "extensions: .* a dot"),
        ({"requires": "[]"}, "", "requires: must name a path"),
        ({"paths": '["etc/demo"]'}, "", "paths: .* an absolute path"),
        ({"aliases": '["py"]'}, "", "aliases: py is taken by .*python.toml"),
        ({}, '[env]\n"A B" = "1"', "env: 'A B' must be a name"),
        ({}, '[install]\nconda = ["deno"]', "install: conda: 'deno' must be pinned"),
        ({}, '[install]\nnpm = ["esbuild@latest"]', "npm: .* must be pinned"),
        ({}, '[install]\napt = ["--purge"]', "apt: .* a package name"),
        ({}, '[install]\nneeds = ["jaba"]', "install.needs: no language 'jaba'; did you mean 'java'"),
        ({}, '[[variants]]\nrequires = ["/nonexistent"]\nrun = []', "run: a command must be a program"),
    ],
)
def test_a_mistake_is_refused_with_its_file_and_key(tmp_path, keys, tables, message):
    with pytest.raises(JaildError, match=f"demo.toml: .*{message}") as refusal:
        load(tmp_path, tables, **keys)
    assert refusal.value.code == "invalid_config"


def test_two_files_in_one_folder_cannot_define_one_language(tmp_path):
    load(tmp_path)
    (tmp_path / "copy.toml").write_text((tmp_path / "demo.toml").read_text())
    with pytest.raises(JaildError, match=r"copy\.toml defines demo too"):
        Languages(str(tmp_path))
