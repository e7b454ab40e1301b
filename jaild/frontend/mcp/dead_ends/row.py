"""How a dead end is described."""

from collections.abc import Callable
from dataclasses import dataclass, field

from jaild.client import SessionInfo
from jaild.frontend.mcp.dead_ends.evidence import Evidence

Advice = Callable[[str, Evidence, SessionInfo], str | None]  # from the line or command that gave it away


@dataclass(frozen=True)
class DeadEnd:
    note: str | Advice
    signs: dict[str, str] = field(default_factory=dict)  # text in a line of output, and a pattern for that line
    silenced: str = ""  # a command that is enough by itself when the code hides errors
    fact: Callable[[Evidence], bool] | None = None  # enough by itself
    only: Callable[[Evidence], bool] | None = None  # when the signs count
    own_words: bool = False  # a line counts even if the code quotes it


def missing(names: str, *, or_file: bool = True) -> dict[str, str]:
    """How shells and languages say that there is no such program. Some say the same of any file."""
    name = f"(?:{names})"
    as_file = rf"|directory(?:: '{name}'| - {name}\b)" if or_file else ""
    return {
        "not found": rf'(?:: |^){name}: command not found|: (?:line )?[0-9]+: {name}: not found|"{name}": executable',
        "not found in $PATH": f'PATH: "{name}"',
        "No such file": rf"(?:^(?:\S*env|make\S*|xargs): |run command |exec )\W?{name}\W?: No such{as_file}",
        "ENOENT": rf"spawn(?:Sync)? {name} ENOENT",
        "Cannot run program": f'program "{name}"',
        "Failed to spawn": f"spawn '{name}'",
    }
