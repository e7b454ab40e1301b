"""The promises that every language keeps, each in a real jail under the default policy."""

import re

import pytest

from jaild.policy.languages import Languages
from tests.guest.languages.programs import PROGRAMS, each
from tests.support import Host


def files_of(mcp):
    return {file["path"] for file in mcp.call("list_files", recursive=True)["files"] if file["type"] != "directory"}


def test_every_language_has_its_programs():
    languages = Languages().all
    assert PROGRAMS.keys() == languages.keys()
    for name in languages.keys() - {"sql"}:
        assert {"hello", "echo", "fail"} <= PROGRAMS[name].keys(), name
        assert "broken" in PROGRAMS[name] or not languages[name].compile, name


@each("hello")
def test_hello_world_runs_without_a_workspace_and_the_version_is_listed(mcp, language, code):
    result = mcp.call("eval_code", language=language, code=code).has(status="ok", stderr="", notes=[])
    assert "hello" in result["stdout"]
    listed = next(entry for entry in mcp.call("list_languages")["languages"] if entry["name"] == language)
    assert listed["available"] and re.fullmatch(r"\d+(\.\d+)+", listed["version"])


@each("echo")
def test_stdin_and_non_ascii_text_pass_and_the_workspace_stays_empty(mcp, language, code):
    mcp.code(language, code, stdin="Zoë\n").prints("é世 Zoë\n").has(stderr="", notes=[])
    assert mcp.sh("ls -A")["stdout"] == ""


@each("fail")
def test_a_saved_program_keeps_its_output_and_exit_code_and_leaves_only_itself(mcp, language, code):
    filename = "my src/a-job" + Languages().all[language].extensions[0]
    mcp.code(language, code, filename=filename).has(status="error", exitCode=3, stdout="before\n", notes=[])
    assert files_of(mcp) == {filename}


@each("broken")
def test_a_failed_build_is_a_compile_error_with_the_compilers_message(mcp, language, code):
    assert "oops" in mcp.code(language, code).has(status="compile_error", stdout="")["stderr"]


@each("threads")
def test_threads_work(mcp, language, code):
    mcp.code(language, code).prints("42\n")


@each("imports")
def test_unnamed_code_imports_the_workspaces_files_and_changes_none(mcp, language, code):
    files = PROGRAMS[language]["files"] | {"main": "not to be overwritten by a build"}
    for path, content in files.items():
        mcp.write(path, content)
    mcp.code(language, code).prints("42\n").has(filesChanged=[], notes=[])
    assert set(mcp.sh("ls -A")["stdout"].split()) - {"__pycache__"} == {path.split("/")[0] for path in files}


@each("flood")
def test_a_megabyte_of_output_survives_the_exit_call(mcp, language, code):
    mcp.code(language, code).has(status="ok", stdoutBytes=1_000_000)


@each("imports")
def test_unnamed_code_imports_from_the_working_directory_and_sees_an_edit_of_the_same_size_and_second(
    mcp, language, code
):
    for path, content in PROGRAMS[language]["files"].items():
        mcp.write(f"my work/app/{path}", content)
    mcp.code(language, code, working_directory="my work/app").prints("42\n").has(notes=[])
    edit = "touch -r $f /tmp/.was; sed -i 's/42/43/; s/40/41/; s/38/39/' $f; touch -r /tmp/.was $f"
    mcp.sh(f"for f in {' '.join(PROGRAMS[language]['files'])}; do {edit}; done", working_directory="my work/app")
    mcp.code(language, code, working_directory="my work/app").prints("43\n")


@pytest.fixture(scope="module")
def full():
    with Host(policy='[limits]\nworkspace = "16MiB"') as host:
        mcp = host.mcp()
        mcp.sh("head -c 20M /dev/zero >big; for n in $(seq 999); do echo >$n || exit; done").has(status="error")
        yield mcp


@each("hello")
def test_a_full_workspace_still_runs_a_snippet(full, language, code):
    assert "hello" in full.code(language, code, timeout_seconds=120).has(status="ok", stderr="")["stdout"]
