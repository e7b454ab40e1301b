"""What the flags of `jaild mcp` ask of the tools."""

from dataclasses import dataclass

from jaild.errors import JaildError
from jaild.policy.languages import Languages


@dataclass(frozen=True)
class Options:
    known: Languages
    allow_execution: bool = False
    languages: frozenset[str] = frozenset()  # canonical names; empty allows all
    user: str | None = None
    tools: frozenset[str] = frozenset()  # empty offers all
    single_tool: bool = False
    timeout: float | None = None
    max_timeout: float | None = None
    max_output: int | None = None

    def require_execution(self, language: str | None) -> None:
        """None stands for the shell."""
        if not self.allow_execution:
            raise JaildError(
                "not_allowed",
                "Running code is switched off on this server. Ask its operator to start `jaild mcp` with "
                "--allow-execution. The file tools still work.",
            )
        if self.languages:
            name = (self.known.shell if language is None else self.known.find(language)).name
            if name not in self.languages:
                why = f" (shell commands and jobs count as {name})" if language is None else ""
                allowed = ", ".join(sorted(self.languages))
                raise JaildError("not_allowed", f"This server does not allow {name}{why}. Use one of: {allowed}.")
