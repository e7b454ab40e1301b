"""What single toolchains promise beyond the common ground."""

import pytest

from jaild.policy.languages import Languages
from tests.guest.languages.programs import PROGRAMS, case
from tests.support import Host

GO = 'package main\nimport ("fmt"; "runtime"; "runtime/debug")\nfunc main() { %s }'
JAVA = "class A { public static void main(String[] a) { var r = Runtime.getRuntime(); %s } }"
# Each prints the number of processors that the runtime believes in, and its heap's limit in MiB.
LIMITS = [
    case("go", GO % "fmt.Println(runtime.GOMAXPROCS(0), debug.SetMemoryLimit(-1) >> 20)"),
    case("node", "console.log(1, require('v8').getHeapStatistics().heap_size_limit >> 20)"),
    case("java", JAVA % 'System.out.println(r.availableProcessors() + " " + (r.maxMemory() >> 20));'),
    case(
        "csharp",
        'Console.WriteLine($"{Environment.ProcessorCount} {GC.GetGCMemoryInfo().TotalAvailableMemoryBytes >> 20}");',
    ),
    case("julia", 'println(Sys.CPU_THREADS, " ", Base.JLOptions().heap_size_hint >> 20)'),
]
# Each prints a line, and is then killed without a chance to flush.
KILLED = [
    case("c", '#include <signal.h>\n#include <stdio.h>\nint main(void) { puts("before"); raise(SIGKILL); }'),
    case("cpp", '#include <csignal>\n#include <iostream>\nint main() { std::cout << "before\\n"; raise(SIGKILL); }'),
    case("ruby", 'puts "before"; Process.kill(:KILL, $$)'),
    case("perl", 'print "before\\n"; kill "KILL", $$;'),
    case("swift", 'import Glibc\nprint("before"); raise(SIGKILL)'),
]


# Each prints 42.
HABITS = [
    case("kotlin", "fun main() { println(42) }\nmain()"),
    case("deno", 'import path from "path"; console.log(40 + path.sep.length + require("os").EOL.length)'),
    case("bun", 'import { Database } from "bun:sqlite"; console.log(new Database().query("select 42 n").get().n)'),
    case("swift", "import FoundationNetworking\nimport RegexBuilder\nprint(42)"),
    case("powershell", "$answer = [pscustomobject]@{ n = 42 }; $answer.n; /bin/false; if ($false) { exit 1 }"),
    case("c", '\ufeff#include <stdio.h>\r\nint main() { puts("42"); }\r\n'),
]


# Each imports 42 from the folder above.
UPWARD = [
    case("rust", '#[path = "../helper.rs"] mod helper; fn main() { println!("{}", helper::ANSWER); }'),
    case("rust-script", '#[path = "../helper.rs"] mod helper; println!("{}", helper::ANSWER);'),
    case("c", PROGRAMS["c"]["imports"].replace("helper.h", "../helper.h")),
    case("ruby", 'require_relative "../a"; puts A + 2'),
    case("deno", 'import { answer } from "../helper.ts"; console.log(answer)'),
    case("bun", 'import { a } from "../a"; console.log(a + 2)'),
    case("julia", 'include("../helper.jl"); println(answer)'),
]


@pytest.fixture(scope="module")
def small():
    with Host(policy='[limits]\ncpus = 1\nmemory = "512MiB"') as host:
        yield host.mcp()


@pytest.mark.parametrize(("language", "code"), LIMITS)
def test_a_runtime_sizes_itself_from_the_jail_and_not_the_host(small, language, code):
    processors, heap = map(int, small.code(language, code).has(status="ok")["stdout"].split())
    assert processors == 1
    assert 256 < heap < 512


@pytest.mark.parametrize(("language", "code"), KILLED)
def test_a_killed_program_keeps_the_lines_that_it_printed(mcp, language, code):
    mcp.code(language, code).has(stdout="before\n", signal="SIGKILL")


@pytest.mark.parametrize(("language", "code"), HABITS)
def test_code_runs_as_models_write_it(mcp, language, code):
    mcp.code(language, code).prints("42\n")


@pytest.mark.long
@pytest.mark.parametrize("language", ["zig", "swift"])
def test_a_build_that_writes_to_its_cache_leaves_the_shared_one_alone(mcp, language):
    listing = f"find /opt/jaild/toolchains/{language}/cache -printf '%p %s %T@\\n' | sort | cksum"
    before = mcp.sh(listing)["stdout"]
    mcp.code(language, PROGRAMS[language]["threads"]).prints("42\n")
    mcp.sh(listing).prints(before)


@pytest.mark.parametrize(
    "guard", ["require.main === module", "import.meta.url === `file://${process.argv[1]}`", "import.meta.main"]
)
def test_only_the_typescript_file_that_was_run_takes_itself_for_main(mcp, guard):
    mcp.write("other.ts", f'export const n: number = 42; if ({guard}) console.log("other")')
    mcp.code("typescript", f'import {{ n }} from "./other.js"; if ({guard}) console.log(n)').prints("42\n")


def test_typescript_sees_itself_in_the_workspace(mcp):
    code = """import { dirname } from "path"; import { fileURLToPath } from "url";
        const __dirname = dirname(fileURLToPath(import.meta.url)); console.log(__dirname === process.cwd())"""
    mcp.code("typescript", code).prints("true\n")


def test_a_saved_typescript_file_imports_from_beside_itself(mcp):
    mcp.write("src/util.ts", "export default 42")
    mcp.code("typescript", 'import n from "./util"; console.log(n)', filename="src/app.ts").prints("42\n")


def test_a_typescript_error_names_the_sources_line(mcp):
    code = "interface A {\n  a: number\n}\n\nthrow new Error('late')"
    assert "main.ts:5" in mcp.code("typescript", code).has(status="error")["stderr"]


@pytest.mark.long
def test_a_saved_java_file_finds_the_rest_of_its_package(mcp):
    mcp.write("src/com/x/B.java", "package com.x; class B { static int n = 42; }")
    code = "package com.x; public class App { public static void main(String[] a) { System.out.println(B.n); } }"
    mcp.code("java", code, filename="src/com/x/App.java").prints("42\n")


@pytest.mark.long
def test_java_without_a_main_method_is_told_so(mcp):
    assert "no main method" in mcp.code("java", "class A {}").has(status="compile_error")["stderr"]


@pytest.mark.long
def test_a_rust_script_that_needs_a_crate_is_told_why_it_cannot_have_it(mcp):
    code = "//! ```cargo\n//! [dependencies]\n//! rand = '0.8'\n//! ```\nfn main() { rand::random::<u8>(); }"
    result = mcp.code("rust-script", code)
    assert result.is_error
    assert "only the standard library" in result["stderr"] or not Languages().all["rust-script"].compile


@pytest.mark.parametrize(("language", "code"), UPWARD)
def test_unnamed_code_imports_from_above_its_working_directory(mcp, language, code):
    for path, content in PROGRAMS[language]["files"].items():
        mcp.write(path, content)
    mcp.write("app/other", "")
    mcp.code(language, code, working_directory="app").prints("42\n").has(notes=[], filesChanged=[])


def test_a_folder_named_figures_keeps_its_files(mcp):
    mcp.write("figures/mine.png", "mine")
    mcp.code("rust", PROGRAMS["rust"]["hello"]).prints("hello\n")
    mcp.read("figures/mine.png", encoding="utf-8").has(content="mine")


@pytest.mark.long
def test_dart_code_imports_the_packages_of_its_project(mcp):
    mcp.write("pubspec.yaml", "name: demo\nenvironment: { sdk: ^3.0.0 }")
    mcp.write("lib/demo.dart", "const answer = 42;")
    mcp.sh("dart pub get --offline").has(status="ok")
    mcp.code("dart", "import 'package:demo/demo.dart';\nvoid main() => print(answer);").prints("42\n")


@pytest.mark.long
def test_dotnet_does_not_take_the_hosts_memory_for_used(mcp):
    load = "[GC]::Collect(); $it = [GC]::GetGCMemoryInfo(); $it.MemoryLoadBytes * 2 -lt $it.TotalAvailableMemoryBytes"
    mcp.sh(f"pwsh -Command '{load}'").prints("True\n")


def test_an_operator_adds_a_language_by_adding_a_file(tmp_path):
    (tmp_path / "sed.toml").write_text(
        'name = "sed"\nsource = "main.sed"\nrequires = ["/usr/bin/sed"]\nrun = ["sed", "-f", "{source}"]\n'
    )
    with Host(config=f'languages = "{tmp_path}"') as host:
        host.mcp().code("sed", "s/a/b/", stdin="a\n").prints("b\n")
