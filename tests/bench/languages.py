"""Hello world in each language: a whole `execute_code` call against the bare toolchain.

    python -m tests.bench.languages [LANGUAGE...]

A call may take 1.25 times the bare toolchain plus bubblewrap's overhead, and half the default time-out. Prints a
Markdown table, and exits with 1 if a language is over its budget or is not installed. Needs root and bubblewrap.
"""

import contextlib
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

from jaild import locations
from jaild.policy.languages import Language, Languages
from jaild.policy.load import load_policy
from tests.guest.languages.programs import PROGRAMS
from tests.support import Host, Mcp

BARE = tomllib.loads(Path(__file__).with_name("bare_commands.toml").read_text())
BUBBLEWRAP = shlex.split("bwrap --unshare-all --die-with-parent --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp")
LIMITS = load_policy("default").limits
NOBODY = 65534  # as root, a bare compiler would write to the shared caches
PAUSE = 0.15  # a model's thinking time, in which jaild destroys one jail and builds the next


@dataclass(frozen=True)
class Row:
    language: str
    bare: float
    jailed: float
    budget: float

    def __str__(self) -> str:
        times = " | ".join(f"{seconds * 1000:.0f}" for seconds in (self.bare, self.jailed, self.budget))
        return f"| {self.language} | {times} | {'yes' if self.jailed <= self.budget else 'no'} |"


def timed(commands: list[list[str]], **options) -> float:
    start = time.perf_counter()
    for command in commands:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, **options)
        assert done.returncode == 0, (command, done.stderr)
    return time.perf_counter() - start


@contextlib.contextmanager
def as_nobody():
    """subprocess's own `user` argument would replace vfork with fork, and add milliseconds to the bare figure."""
    os.setresuid(NOBODY, NOBODY, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


def bubblewrap_overhead() -> float:
    return statistics.median(timed([[*BUBBLEWRAP, "/bin/true"]]) - timed([["/bin/true"]]) for _ in range(41))


def bare_environment(languages: Languages, language: Language, home: str) -> dict[str, str]:
    settings = {name: value for each in languages.installed.values() for name, value in each.shared_env.items()}
    path = [folder for each in languages.installed.values() for folder in each.bin] + ["/usr/bin", "/bin"]
    env = {"HOME": home, "LANG": "C.UTF-8", "PATH": ":".join(path)}
    values = {
        "{cpus}": int(LIMITS.cpus),
        "{heap_mib}": LIMITS.memory * 3 // 4 >> 20,
        "{memory_hex}": f"{int(LIMITS.memory):x}",
        "{network}": "offline",
        "{source}": language.source,
        "{home}": home,
        "/tmp/.cache": f"{home}/.cache",
        "/jaild/": f"{locations.RUNNERS}/",
    }
    placeholder = re.compile("|".join(rf"(?<![\w/]){re.escape(name)}" if "/" in name else name for name in values))
    for name, value in (settings | language.env).items():
        env[name] = placeholder.sub(lambda found: str(values[found[0]]), value)
    return env


def measure(mcp: Mcp, languages: Languages, language: Language, overhead: float) -> Row:
    places = {"source": language.source, "prefix": locations.toolchain(language.name), "runners": locations.RUNNERS}
    commands = [shlex.split(command.format(**places)) for command in BARE[language.name]]
    if language.root:  # it cannot run without its own /usr
        own_usr = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", f"{language.root}/usr", "/usr"]
        commands = [own_usr + command for command in commands]
    bare, jailed = [], []
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, NOBODY, NOBODY)
        # An empty list of package sources keeps dotnet-script's first restore off the network.
        Path(home, "nuget.config").write_text(
            "<configuration><packageSources><clear/></packageSources></configuration>"
        )
        env = bare_environment(languages, language, home)
        while len(bare) < 6 or (len(bare) < 22 and sum(bare[1:]) < 2):
            code = PROGRAMS[language.name]["hello"] + "\n" * (len(bare) + 1)  # new to every cache of results
            Path(home, language.source).write_text(code)
            time.sleep(PAUSE)
            with as_nobody():
                bare.append(timed(commands, cwd=home, env=env))
            time.sleep(PAUSE)
            start = time.perf_counter()
            result = mcp.code(language.name, code)
            jailed.append(time.perf_counter() - start)
            assert "hello" in result.has(status="ok")["stdout"]
    typical = statistics.median(bare[1:])  # the first run warms the caches
    return Row(
        language.name, typical, statistics.median(jailed[1:]), min(1.25 * typical + overhead, LIMITS.timeout / 2)
    )


def main(names: list[str]) -> int:
    languages = Languages()
    chosen = [languages.find(name) for name in names or sorted(languages.all)]
    overhead = bubblewrap_overhead()
    print(f"bubblewrap adds {overhead * 1000:.1f} ms\n")
    print("| Language | Bare (ms) | jaild (ms) | Budget (ms) | Within |\n|---|--:|--:|--:|---|")
    missed = False
    with Host() as host:
        mcp = host.mcp()
        for language in chosen:
            row = measure(mcp, languages, language, overhead) if language.available() else None
            print(row or f"| {language.name} | | | | not installed |", flush=True)
            missed |= row is None or row.jailed > row.budget
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
