"""What a jail must be like to serve some work."""

import re
from dataclasses import dataclass, field

from jaild.policy.languages import Language
from jaild.protocol.operations import Run
from jaild.supervisor.jails.environment import Environment

_IMPORT = re.compile(rb"(?:import|from) ([\w., ]{1,200})")  # a guess, which decides only how fast the call is


@dataclass(frozen=True)
class Flavor:
    language: Language = field(compare=False)
    made_for: str  # the language's name; empty for a plain jail, fit for any language that needs nothing special
    prestarted: bool = False
    preloads: frozenset[str] = frozenset()
    forked: bool = False  # from a template

    @classmethod
    def cold(cls, language: Language) -> "Flavor":
        special = language.root or language.overlays or language.database or language.on_host
        return cls(language, language.name if special else "")

    @classmethod
    def warmest(cls, environment: Environment, call: Run) -> "Flavor":
        """In which `call` cannot tell that it was started ahead."""
        language = environment.language
        # Only libraries that the code names, so that no program is handed one that it did not ask for.
        words = b" ".join(_IMPORT.findall(call.code, 0, 1 << 16)).replace(b",", b" ").replace(b".", b" ").split()
        named = frozenset(each for each in environment.preload if each.partition(".")[0].encode() in words)
        if environment.forks and not call.terminal:  # all or none, or a tenant would need a template for each set
            return cls(language, language.name, preloads=environment.preload if named else named, forked=True)
        path_unknown = call.filename and any("{source}" in argument for argument in language.run)
        if not environment.starts_ahead or call.working_directory or call.terminal or path_unknown:
            return cls.cold(language)
        return cls(language, language.name, True, named)

    def unstarted(self) -> "Flavor":
        """What to build for a call that is already waiting."""
        return self if self.forked else self.cold(self.language)

    def can_serve(self, wanted: "Flavor") -> bool:
        if self.forked or wanted.forked:
            return self == wanted
        if self.prestarted:
            return wanted.prestarted and self.made_for == wanted.made_for and self.preloads <= wanted.preloads
        return self == Flavor.cold(wanted.language)
