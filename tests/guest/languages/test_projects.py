"""Each language's project tool works from the shell, under the default policy and so without a network."""

import time
import tomllib
from pathlib import Path

import pytest

from tests.guest.languages.programs import COMMON

PROJECTS = tomllib.loads(Path(__file__).with_name("projects.toml").read_text(encoding="utf-8"))


def each(key):
    cases = [
        pytest.param(project, id=tool, marks=[] if project["language"] in COMMON else [pytest.mark.long])
        for tool, project in PROJECTS.items()
        if key in project
    ]
    return pytest.mark.parametrize("project", cases)


def write(mcp, project):
    for path, content in project["files"].items():
        mcp.write(f"demo/{path}", content)


def needless_notes(project, result):
    return [note for note in result["notes"] if not ("noted" in project and project["noted"] in note)]


@each("test")
def test_a_project_passes_its_tests_after_a_pause_and_fails_them_after_an_edit(mcp, project):
    write(mcp, project)
    time.sleep(3)  # tools treat files that have been still for a while differently
    passed = mcp.sh(project["test"], working_directory="demo").has(status="ok")
    assert not needless_notes(project, passed)
    assert [path for path in passed["filesChanged"] if not path.startswith(("demo/", ".local/bin/"))] == []
    mcp.call("edit_file", filepath=f"demo/{project['edit']}", old_text="40", new_text="41").has(replacements=1)
    failed = mcp.sh(project["test"], working_directory="demo").has(status="error")
    assert not needless_notes(project, failed)
    assert "got 43" in failed["stdout"] + failed["stderr"], failed.text


@each("install")
def test_an_installed_command_is_on_the_path_of_later_calls(mcp, project):
    write(mcp, project)
    assert not needless_notes(project, mcp.sh(project["install"], working_directory="demo").has(status="ok"))
    assert mcp.sh("answer").has(status="ok")["stdout"].splitlines()[-1] == "42"


@pytest.mark.long
def test_a_swift_package_is_tested_from_swift_code(mcp):
    targets = '[.target(name: "Base"), .testTarget(name: "Answer", dependencies: ["Base"])]'
    manifest = f'import PackageDescription\nlet package = Package(name: "demo", targets: {targets})'
    mcp.write("Package.swift", f"// swift-tools-version:5.9\n{manifest}")
    mcp.write("Sources/Base/Base.swift", "public let n = 40")
    test = "final class T: XCTestCase { func testN() { XCTAssertEqual(n + 2, 42) } }"
    mcp.write("Tests/Answer/T.swift", f"import Base\nimport XCTest\n{test}")
    code = """import Foundation
        let tool = try Process.run(URL(fileURLWithPath: "/usr/libexec/swift/bin/swift"), arguments: ["test"])
        tool.waitUntilExit()
        exit(tool.terminationStatus)"""
    assert "Executed 1 test, with 0 failures" in mcp.code("swift", code).has(status="ok")["stdout"]
