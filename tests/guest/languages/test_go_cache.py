"""Go's cache is the workspace's own, laid over a read-only one that holds the standard library."""

import re

import pytest

from tests.guest.languages.programs import PROGRAMS

TEST = 'package demo\nimport (_ "net/http"; "testing")\nfunc TestNothing(t *testing.T) {}\n'


@pytest.fixture
def module(mcp):
    mcp.write("go.mod", "module demo\n\ngo 1.22\n")
    mcp.write("demo_test.go", TEST)
    mcp.sh("touch -d yesterday *").prints("")


def test_a_first_test_neither_compiles_nor_vets_the_standard_library(mcp, module):
    steps = mcp.sh("go test -x . 2>&1 | grep -E '/(compile|vet) '").has(status="ok")["stdout"]
    assert set(re.findall(r" -p (\S+)", steps)) == {"demo", "main"}
    assert steps.count("vet.cfg") == 1
    assert int(mcp.sh("du -sm .cache")["stdout"].split()[0]) < 5


def test_results_last_until_the_cache_is_cleaned(mcp, module):
    mcp.sh("go test .").has(status="ok", filesChanged=[])
    assert "(cached)" in mcp.sh("go test .")["stdout"]
    assert "(cached)" not in mcp.sh("go clean -cache && go test .").has(status="ok")["stdout"]
    mcp.sh("find . -path '*telemetry*'").prints("")


def test_the_prebuilt_cache_cannot_be_changed(mcp):
    assert "Read-only" in mcp.sh("touch /opt/jaild/toolchains/go/cache/mine").has(status="error")["stderr"]


def test_the_cache_holds_no_link_that_an_upgrade_would_break_and_drops_what_goes_unused(mcp, module):
    mcp.sh("go test . >/dev/null && find .cache -type l").prints("")
    mcp.sh("find .cache -type f -exec touch -d '9 days ago' {} + && go build fmt").prints("")
    mcp.sh("find .cache -name '*-[ad]' -mtime +5").prints("")


def test_a_snippet_imports_files_that_are_not_new_and_leaves_no_cache(mcp):
    for path, content in PROGRAMS["go"]["files"].items():
        mcp.write(path, content)
    mcp.sh("touch -d yesterday helper/*").prints("")
    mcp.code("go", PROGRAMS["go"]["imports"]).prints("42\n")
    mcp.sh("ls -A").prints("go.mod\nhelper\n")
