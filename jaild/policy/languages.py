"""The language files: what each holds, and how a name finds one. docs/languages.md describes the keys."""

import glob
import os
import re
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from jaild import locations
from jaild.errors import JaildError, quote
from jaild.policy import tomlfile
from jaild.policy.tomlfile import expect

Argv = tuple[str, ...]

_NAME = r"[a-z0-9][a-z0-9+#_-]{0,63}"
_TOOLCHAINS = "|".join(map(re.escape, (locations.TOOLCHAINS, os.path.realpath(locations.TOOLCHAINS))))
_PROGRAMS = rf"^(/usr/local/bin|/usr/bin|/bin|({_TOOLCHAINS})/.+/commands)/(?=[^/]+$)"


class Variant(Struct, frozen=True):
    """Another way to run a language, taken where its `requires` exist. The keys that it sets replace the file's."""

    requires: tuple[str, ...]
    run: Argv | None = None
    compile: tuple[Argv, ...] | None = None
    env: dict[str, str] | None = None
    overlays: tuple[str, ...] | None = None
    root: str | None = None
    note: str | None = None
    version_of: str | None = None


class InImage(Struct, frozen=True):
    """How a language runs in a container image. Programs are named without a folder, and sought on its PATH."""

    requires: tuple[str, ...] | None = None
    run: Argv | None = None
    compile: tuple[Argv, ...] | None = None
    version: Argv = ("--version",)  # with these, the first program that it requires prints its version


class Language(Struct, frozen=True):
    name: str
    source: str  # the file name that unnamed code gets
    run: Argv
    requires: tuple[str, ...]  # host paths that all exist once the language is installed
    aliases: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    secondary: bool = False  # shares its extensions with another language, which a bare file name then means
    compile: tuple[Argv, ...] = ()
    shell: bool = False  # runs shell commands, jobs and terminals
    verbatim: bool = False  # the runtime copes with a BOM and CRLF itself
    standby: bool = False  # `run` may start ahead of the call, and reads the source's path from descriptor 3
    startup_env: tuple[str, ...] = ("*",)  # globs of the variables that can make `run` load code as it starts
    preload: tuple[str, ...] = ()  # libraries that a standby imports ahead, for a session whose code names them
    template: Argv = ()  # forks each jail, under a policy with templates
    context: Argv = ()  # the live interpreter
    database: bool = False  # receives the policy's [sql] url
    env: dict[str, str] = {}  # for this language's calls
    shared_env: dict[str, str] = {}  # for every jail, so that the toolchain also works from a shell
    bin: tuple[str, ...] = ()  # added to every jail's PATH
    paths: tuple[str, ...] = ()  # host paths (globs) shown read-only in every jail
    mounts: dict[str, str] = {}  # a path (a glob) of every jail, and the host path shown there, read-only
    overlays: tuple[str, ...] = ()  # read-only paths that get a throwaway writable layer in this language's calls
    root: str = ""  # a folder whose usr/ replaces the host's in this language's calls
    packages: tuple[str, ...] = ()
    note: str = ""  # shown by list_languages
    version_of: str = ""  # the package whose version is the language's
    image: InImage = InImage()
    on_host: bool = False  # keeps the host's system under a policy with an image
    variants: tuple[Variant, ...] = ()
    install: dict[str, Any] = {}  # read by `jaild toolchain` alone

    def __post_init__(self) -> None:
        expect("name", [self.name], _NAME, "a lower-case word")
        expect("aliases", self.aliases, _NAME, "a lower-case word")
        expect("extensions", self.extensions, r"\.[a-z0-9+_-]+", "a dot and lower-case letters, such as .py")
        expect("source", [self.source], r"\w[\w.-]*", "a file name with no folder, such as main.py")
        for key in ("requires", "paths", "overlays"):
            expect(key, getattr(self, key), r"/[^\0:]+", "an absolute path")
        expect("bin", self.bin, r"(\{home\})?/[^\0:]+", "an absolute path, or one below {home}")
        expect("mounts", [*self.mounts, *self.mounts.values()], r"/[^\0]+", "an absolute path")
        expect("root", [self.root], r"(/[^\0]+)?", "an absolute path")
        for key in ("env", "shared_env"):
            expect(key, list(getattr(self, key)), "[A-Za-z_][A-Za-z0-9_]*", "a name of letters, digits and _")
            expect(key, list(getattr(self, key).values()), r"[^\0]*", "text without NUL")
        for key, argv in [("run", self.run), *(("compile", step) for step in self.compile)]:
            if not argv or not argv[0] or "\0" in "".join(argv):
                raise ValueError(f'{key}: a command must be a program and its arguments, such as ["lua", "{{source}}"]')
        if not self.requires:
            raise ValueError("requires: must name a path that exists once the language is installed")

    def available(self) -> bool:
        return all(os.path.exists(path) for path in self.requires)

    def in_image(self) -> "Language | None":
        """As it runs there; `requires` then names programs. None if it needs the files of one of jaild's toolchains."""

        def bare(argv: Argv) -> Argv:
            return tuple(re.sub(_PROGRAMS, "", word) for word in argv)

        own, programs = self.image, tuple(path for path in self.requires if re.match(_PROGRAMS, path))
        found = replace(
            self,
            run=own.run or bare(self.run),
            compile=tuple(map(bare, self.compile)) if own.compile is None else own.compile,
            context=bare(self.context),
            env=_without_toolchains(self.env),
            shared_env=_without_toolchains(self.shared_env),
            bin=tuple(path for path in self.bin if path.startswith("{home}")),
        )
        force_setattr(found, "requires", own.requires or bare(programs))
        words = (*found.run, *(word for step in found.compile for word in step))
        return found if found.requires and not any(re.search(_TOOLCHAINS, word) for word in words) else None


def _without_toolchains(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not re.search(_TOOLCHAINS, value)}


class Languages:
    """Every language, as installed when this was made. Make a new one when `stamp()` changes."""

    def __init__(self, operator_directory: str | None = None) -> None:
        self.all: dict[str, Language] = {}
        self.files: dict[str, str] = {}
        for directory in filter(None, (f"{locations.POLICIES}/languages", operator_directory)):
            for path in sorted(glob.glob(f"{glob.escape(directory)}/*.toml")):
                language = _load(path)
                if os.path.dirname(self.files.get(language.name, "")) == os.path.dirname(path):
                    raise tomlfile.invalid(path, f"name: {self.files[language.name]} defines {language.name} too")
                self.all[language.name] = language
                self.files[language.name] = path
        self._names = dict(self.all)
        for name, language in self.all.items():
            for alias in language.aliases:
                if (other := self._names.setdefault(alias, language)) is not language:
                    raise tomlfile.invalid(self.files[name], f"aliases: {alias} is taken by {self.files[other.name]}")
        self.installed = {name: language for name, language in self.all.items() if language.available()}
        self.in_image = {name: found for name, each in self.all.items() if (found := each.in_image())}
        self.shipped = {name for name, path in self.files.items() if path.startswith(f"{locations.POLICIES}/")}
        self.paths = frozenset(path for language in self.installed.values() for path in language.paths)
        self.mounts = tuple((name, *pair) for name, each in self.installed.items() for pair in each.mounts.items())
        shells = [language for language in self.all.values() if language.shell]
        if not shells:
            raise tomlfile.invalid(str(operator_directory), "no language is left with shell = true; one must have it")
        self.shell = shells[0]

    def find(self, name: str) -> Language:
        if language := self._names.get(name.strip().lower()):
            return language
        hint = tomlfile.suggestion(name.strip(), self._names)
        raise JaildError("invalid_argument", f"Unknown language {quote(name)}; {hint} list_languages shows them all.")

    def find_installed(self, name: str, in_image: bool = False) -> Language:
        """Whether an image has its programs shows only in a jail."""
        language = self.find(name)
        if in_image and not language.on_host:
            if language.name not in self.in_image:
                cure = "If the image has its tools, use them through run_shell_command"
                raise JaildError("language_unavailable", f"{language.name} is not offered in an image. {cure}.")
        elif language.name not in self.installed:
            raise JaildError(
                "language_unavailable",
                f"{language.name} is not installed on this host. Use another language, or ask the operator to run "
                f"`jaild toolchain install {language.name}`.",
            )
        return language


def stamp() -> tuple[int, ...]:
    """A value that changes when a toolchain is installed or upgraded. Cheap enough to take on every call."""
    watched = (locations.DPKG_STATUS, "/etc/ld.so.cache", "/usr/local/bin", locations.TOOLCHAINS)
    return tuple(map(locations.modified, watched))


def _load(path: str) -> Language:
    table = tomlfile.read(path)
    table = _with_prefix(table, locations.toolchain(str(table.get("name")).replace("\0", "")))
    language = tomlfile.convert(path, table, Language)
    # Every variant is checked, so that a mistake in one shows before the day that it applies.
    variants = [tomlfile.convert(path, table | variant, Language) for variant in table.get("variants", ())]
    return next(filter(Language.available, variants), language)


def _with_prefix(value: Any, prefix: str) -> Any:
    match value:
        case str():
            return value.replace("{prefix}", prefix)
        case list():
            return [_with_prefix(item, prefix) for item in value]
        case dict():
            return {key: item if key == "install" else _with_prefix(item, prefix) for key, item in value.items()}
    return value
