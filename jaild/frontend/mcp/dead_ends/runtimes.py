"""Habits of one language or another that lose output or state in a jail."""

import re

from jaild.frontend.mcp.dead_ends.evidence import Evidence
from jaild.frontend.mcp.dead_ends.row import DeadEnd

_LONG_OUTPUT = 8000


def _is_a_script(seen: Evidence) -> bool:
    return not (seen.is_shell or seen.context)


def _killed_after_showing(seen: Evidence) -> bool:
    killed = seen.status in ("timeout", "output_limit") and seen.exit_code == 137
    return killed and not seen.job and bool(re.search(r"\.show\(|\b(?:display|(?:gg|bar)?plot|hist)\(", seen.code))


def _replaced_node_options(seen: Evidence) -> bool:
    replaced = "NODE_OPTIONS=" in seen.code and not re.search(r"\$\{?NODE_OPTIONS", seen.code)
    return replaced and max(len(seen.stdout), len(seen.stderr)) > _LONG_OUTPUT


def _java_outgrew_the_jail(seen: Evidence) -> bool:
    unbounded = seen.status == "out_of_memory" and "-Xmx" not in seen.code
    return unbounded and any(re.match(r"(?:java|\S*gradlew?) ", words) for words in seen.commands)


DEAD_ENDS = (
    DeadEnd(
        "display, top-level await, %magics and !commands need a notebook. Run the code with execute_code and any "
        "`context`.",
        {"name 'display' is not": "^NameError", "name 'get_ipython' is not": "^NameError", "'await' outside f": "^Syn"},
        only=_is_a_script,
        fact=lambda seen: _is_a_script(seen) and bool(re.search(r"(?m)^ +[!%].*\n +\^+\nSyntaxError", seen.stderr)),
    ),
    DeadEnd("There are no widgets. Import tqdm from tqdm.auto instead.", {"IProgress not found": "^ImportError"}),
    DeadEnd(
        "Any figure that was shown went with the stopped sandbox. Save figures in the workspace, which keeps them.",
        fact=_killed_after_showing,
    ),
    DeadEnd(
        "Without jaild's NODE_OPTIONS, Node may drop the end of long output at process.exit. Add to them instead: "
        'NODE_OPTIONS="$NODE_OPTIONS --flag".',
        fact=_replaced_node_options,
    ),
    DeadEnd(
        "System.halt drops the lines that Logger has not yet written. Call Logger.flush() before it.",
        fact=lambda seen: "System.halt" in seen.code and "Logger." in seen.code and "Logger.flush" not in seen.code,
    ),
    DeadEnd(
        "Java drops the single bytes of System.out.write after the last newline. Call System.out.flush() at the end.",
        fact=lambda seen: "System.out.write(" in seen.code and "flush" not in seen.code and seen.stdout[-1:] != "\n",
    ),
    DeadEnd(
        "From the shell, Java sizes its heap by the host's memory. Pass -Xmx with three quarters of the jail's limit.",
        fact=_java_outgrew_the_jail,
    ),
)
