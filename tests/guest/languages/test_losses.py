"""What single runtimes would drop, if they were left to themselves."""

import pytest

pytestmark = pytest.mark.long


@pytest.mark.parametrize(
    "code",
    [
        "process.stdout.isTTY; console.log('z'.repeat(999999))",
        "const out = Bun.stdout.writer(); out.write('z'.repeat(1e6)); process.exit(0)",
        "import { stdout } from 'node:process'; stdout.write('z'.repeat(1e6)); process.exit(0)",
    ],
)
def test_buns_output_arrives_whole_however_it_is_written(mcp, code):
    mcp.code("bun", code, filename="flood.ts").has(status="ok", stdoutBytes=1_000_000)
    mcp.sh("bun flood.ts").has(status="ok", stdoutBytes=1_000_000)


def test_powershell_prints_its_table_before_it_exits(mcp):
    result = mcp.code("powershell", "$input | % { [pscustomobject]@{ word = $_ } }; exit 3", stdin="kept\n")
    assert result.has(exitCode=3)["stdout"].split() == ["word", "----", "kept"]


def test_mix_sees_an_edit_made_at_once_after_its_build(mcp):
    mcp.write("mix.exs", 'defmodule P do\n use Mix.Project\n def project, do: [app: :p, version: "1.0.0"]\nend')
    rounds = """mkdir lib; for n in 1 2 3 4 5; do
        echo "defmodule N do def n, do: $n end" >lib/n.ex; mix run -e 'IO.puts(N.n)' | tail -1
    done"""
    mcp.sh(rounds).prints("1\n2\n3\n4\n5\n")


def test_rs_plots_are_shown_and_those_past_the_limit_are_counted(mcp):
    shown = mcp.code("r", "plot(1:3); dev.off(); hist(c(1, 2, 2)); print(lattice::xyplot(1 ~ 1))")
    assert len(shown.has(status="ok", stderr="", notes=[], filesChanged=[]).images) == 3
    assert len(mcp.call("eval_code", language="r", code="plot(1)").images) == 1
    mcp.code("r", "for (n in 1:6) plot(n)").notes("2 of 6")


def test_a_plot_that_r_saves_is_where_it_was_put(mcp):
    mcp.code("r", "pdf('kept.pdf'); plot(1)").has(filesChanged=["kept.pdf"])
    mcp.code("r", "png('/tmp/lost.png'); plot(1)").notes("/tmp/lost.png")


def test_powershell_keeps_every_column_of_a_wide_table(mcp):
    code = "[pscustomobject]@{ a = 'x' * 300; b = 'last' }"
    assert mcp.code("powershell", code).has(status="ok")["stdout"].split()[-2:] == ["x" * 300, "last"]


def test_output_that_a_runtime_leaves_unflushed_gets_a_note(mcp):
    mcp.code("elixir", 'require Logger; Logger.error("a"); System.halt(0)').notes("Logger.flush")
    java = "class A { public static void main(String[] a) { System.out.write(65); %s } }"
    mcp.code("java", java % "").notes("flush")
    mcp.code("java", java % "System.out.flush();").prints("A").has(notes=[])


def test_java_that_outgrows_the_jail_from_the_shell_is_told_its_flag(mcp):
    mcp.write("A.java", "class A { public static void main(String[] a) { var b = new long[170_000_000]; } }")
    mcp.sh("java -XX:MaxRAM=16g A.java").has(status="out_of_memory").notes("-Xmx")
