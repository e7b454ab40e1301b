"""Which languages a container image has. Only a jail can tell, since a user may have installed more."""

import re
import shlex

from jaild.protocol.orders import SYSTEM_PATH
from jaild.protocol.results import LanguageInfo, ListedLanguage

_PRELUDE = f"""\
PATH=${SYSTEM_PATH}
has() {{ for program; do command -v "$program" >/dev/null || return; done; }}
if has timeout; then limit="timeout 5"; fi
ask() {{ echo "$1" $(shift && $limit "$@" 2>&1 </dev/null | head -n 3); }}
"""
_LIBRARIES = """\
import sys
from importlib.metadata import distributions
print(*{"%s=%s" % (each.metadata["Name"], each.version) for each in distributions()})
"""


def survey(languages: list[ListedLanguage]) -> str:
    """A script that prints a line for each that is there: its name, and what it says of its version."""
    lines = [_PRELUDE]
    for each in filter(lambda each: each.programs, languages):
        question = shlex.join([each.name, each.programs[0], *each.version_arguments])
        lines.append(f"has {shlex.join(each.programs)} && ask {question}")
    return "\n".join([*lines, f"has python3 && ask . python3 -c {shlex.quote(_LIBRARIES)}", ":"])


def as_surveyed(listed: ListedLanguage, answers: str) -> LanguageInfo:
    said = {name: rest for name, _, rest in (line.partition(" ") for line in answers.splitlines())}
    version = re.search(r"\d+(\.\d+)+", said.get(listed.name, ""))
    info = LanguageInfo(listed.name, listed.aliases, listed.name in said, version[0] if version else None, ())
    if not info.available:
        missing = f"It needs {' and '.join(listed.programs)}, which the image lacks."
        info.note = missing if listed.programs else "It is not offered in an image."
    elif listed.version_of == "python3":
        found = {name.lower(): number for name, number in re.findall(r"([\w.-]+)=(\S+)", said.get(".", ""))}
        info.libraries = {name: found[name] for name in listed.packages if name in found}
        info.packages = tuple(info.libraries)
    return info
