"""Tools and runtimes that need more of the kernel than most."""

import pytest

from tests.guest.languages.programs import case

# For each sanitizer: a program with a fault that shows only when it is given an argument, and the report's words.
FAULTS = {
    "address": (
        "int main(int n, char **a) { char *p = (char *)malloc(2); p[n] = 0; free(p); }",
        "heap-buffer-overflow",
    ),
    "undefined": ("int main(int n, char **a) { volatile int most = 2147483646; most = most + n; }", "overflow"),
    "thread": (
        """static int shared;
        static void *work(void *unused) { shared++; return 0; }
        int main(int n, char **a) {
            pthread_t other;
            pthread_create(&other, 0, work, 0);
            if (n > 1) { usleep(100000); shared++; }
            pthread_join(other, 0);
        }""",
        "data race",
    ),
}


@pytest.mark.parametrize("sanitizer", FAULTS)
@pytest.mark.parametrize(("language", "compiler"), [case("c", "gcc"), case("cpp", "g++")])
def test_a_sanitizer_passes_a_sound_run_and_reports_a_fault(mcp, language, compiler, sanitizer):
    code, report = FAULTS[sanitizer]
    mcp.write(f"a.{language}", "#include <pthread.h>\n#include <stdlib.h>\n#include <unistd.h>\n" + code)
    sound = mcp.sh(f"{compiler} -g -fsanitize={sanitizer} a.{language} && ./a.out").prints("").has(stderr="")
    assert [note[:19] for note in sound["notes"]] == ["Leak checks are off"] * (sanitizer == "address")
    stderr = mcp.sh("./a.out fault")["stderr"]
    assert report in stderr and f"a.{language}:" in stderr


@pytest.mark.long
def test_bun_serves_a_large_file(mcp):
    code = """await Bun.write('big', new Uint8Array(5e6));
        const server = Bun.serve({ port: 8000, fetch: () => new Response(Bun.file('big')) });
        console.log((await (await fetch('http://127.0.0.1:8000')).arrayBuffer()).byteLength);
        server.stop(true);"""
    mcp.code("bun", code).prints("5000000\n")


@pytest.mark.long
def test_swift_copies_a_file(mcp):
    mcp.write("a", "text")
    mcp.code("swift", 'import Foundation\ntry FileManager.default.copyItem(atPath: "a", toPath: "b")').prints("")
    mcp.read("b").has(content="text")
