"""What a call or job tried and what it was told, as far as its code and output show."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from jaild.client import JobInfo

_CODE = 16 << 10
_COMMANDS = 500
_OUTPUT_END = 32 << 10
_LINE_REACH = 300
_LINES_A_CUE = 10

_NOT_COMMANDS = re.compile(
    r"""<<-?[ \t]*['"\\]?(\w++)(?:.*?\n\t*\1$|.*)|'[^']*+'?|"(?:[^"\\]++|\\.)*+"?|(?<!\S)#[^\n]*+|\\.|[0-9]?>&[0-9-]""",
    re.DOTALL | re.MULTILINE,
)
_COMMAND = re.compile(
    r"(?:\A|(?P<piped>(?<!\|)\|(?!\|)&?\s*+)|\|\||[;&\n(`])[ \t]*+"
    r"(?:(?:if|then|else|elif|do|while|until|time|exec|env|nohup|timeout \S++|[!{]|\w++=[^\s;&|(]*+)[ \t]++)*+"
    r"(?:/(?:usr/)?s?bin/)?(?P<words>[^;&|\n()`]*+)"
)
# A notebook's shell line, or the usual ways to start a program.
_STARTED = re.compile(
    r"""^[ \t]*+!(.++)|\b(?:system|run|call|check_output|[Pp]open|exec\w{0,8}|spawn\w{0,4}|Command(?:::new)?)"""
    r"""\(\s{0,40}\[?["'`]([^\n\])]{1,200})""",
    re.MULTILINE,
)
_VIEWER = re.compile(r"(?:cat|head|tail|less|more|sed|awk|nl|[ez]?grep|rg|jq|diff|git (?:show|log|diff|grep|blame))\b")
_INERT = re.compile(r"(?:echo|printf|cd|ls|find|wc|pwd|sleep|true|false|exit|for|done|fi|set)\b|\}|$")
_READS_A_FILE = re.compile(r"open\(|\bread_\w|[rR]eadFile|readText|File\.read|file_get_contents")
_MERGES = re.compile(r"2>&1|&>|\|&|2> ?[^/ ]|2> ?/tmp|stderr|STDOUT|getoutput|CombinedOutput|except\b|catch\b")
_HIDES = re.compile(r"2>|&>|\|&|capture_output|DEVNULL|PIPE|stdio|except\b|catch\b")


@dataclass(frozen=True)
class Evidence:
    source: str
    is_shell: bool
    status: str
    exit_code: int | None
    stdout: str  # for a job, both streams
    stderr: str = ""
    job: JobInfo | None = None
    context: str | None = None
    context_outdated: bool = False
    scratch: bool = False

    @cached_property
    def code(self) -> str:
        return self.source[:_CODE]

    @cached_property
    def commands(self) -> list[str]:
        """Each with its arguments. Quotes, comments and here-documents hold none."""
        return [words for words, _ in self._commands]

    @cached_property
    def hides_errors(self) -> bool:
        return bool(_HIDES.search(self.code))

    @cached_property
    def output(self) -> str:
        return "\n".join(text for _, text in self._texts)

    def complaints(self, cue: str) -> Iterator[str]:
        """The first few lines with this text, unless they come from a file that the code shows."""
        for is_stdout, text in self._texts:
            end = 0
            for _ in range(_LINES_A_CUE):
                if (found := text.find(cue, end)) < 0 or (is_stdout and self._shows_a_file):
                    break
                before = text[max(0, found - _LINE_REACH) : found].rpartition("\n")[2]
                after = text[found : found + _LINE_REACH].partition("\n")[0]
                end = found + len(after)
                yield (before + after).strip()

    @cached_property
    def _texts(self) -> list[tuple[bool, str]]:
        return [
            (is_stdout, text if len(text) <= 2 * _OUTPUT_END else f"{text[:_OUTPUT_END]}\n{text[-_OUTPUT_END:]}")
            for is_stdout, text in ((False, self.stderr), (True, self.stdout))
            if text
        ]

    @cached_property
    def _commands(self) -> list[tuple[str, bool]]:
        """And whether each reads from a pipe."""
        script = self.code
        if not self.is_shell:
            script = "\n".join(line or re.sub("[\"'`,]", "", call) for line, call in _STARTED.findall(script))
        found = _COMMAND.finditer(_NOT_COMMANDS.sub(" ", script))
        first = islice((each for each in found if each["words"]), _COMMANDS)
        return [(" ".join(each["words"].split())[:_LINE_REACH], bool(each["piped"])) for each in first]

    @cached_property
    def _shows_a_file(self) -> bool:
        """Then an error in stdout is likely a quotation, unless the code sends errors there."""
        sources = [words for words, piped in self._commands if not piped and not _INERT.match(words)]
        views = [bool(_VIEWER.match(words)) for words in sources]
        if self.is_shell and all(views):
            return True
        reads = any(views) or bool(_READS_A_FILE.search(self.code))
        return reads and not (self.job or _MERGES.search(self.code))
