"""The [install] table of a language file: where its toolchain comes from."""

from msgspec import Struct

from jaild.client import versions
from jaild.errors import quote
from jaild.policy import tomlfile
from jaild.policy.languages import Language, Languages
from jaild.policy.tomlfile import expect

_PACKAGE = r"[a-z0-9][a-z0-9+.-]+"
_VERSION = r"[0-9][A-Za-z0-9.+_-]*"


class DebianRoot(Struct, frozen=True):
    """Packages of a later Debian, for a host whose own distribution lacks them."""

    suite: str
    packages: tuple[str, ...]

    def __post_init__(self) -> None:
        expect("suite", [self.suite], "[a-z]+", "a Debian release, such as trixie")
        expect("packages", self.packages, _PACKAGE, "a package name")


class Recipe(Struct, frozen=True, omit_defaults=True):  # so that a new key leaves the digests of receipts alone
    needs: tuple[str, ...] = ()  # languages to install first
    apt: tuple[str, ...] = ()  # `a | b` takes the first that the distribution has
    apt_unless: dict[str, str] = {}  # path: the package to install if nothing provides that path
    conda: tuple[str, ...] = ()
    conda_dependencies: bool = True
    npm: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()  # wheels for the host's Python: all of them, since no dependency is added
    root: DebianRoot | None = None
    commands: tuple[str, ...] = ()  # programs to link into commands/, so that PATH gains none of their dependencies
    prepare: str = ""  # a shell script that finishes the folder: caches, launchers

    def __post_init__(self) -> None:
        expect("apt", self.apt, rf"{_PACKAGE}( *\| *{_PACKAGE})*", "a package name, or several joined by |")
        expect("apt_unless", list(self.apt_unless), "/.+", "an absolute path")
        expect("apt_unless", list(self.apt_unless.values()), _PACKAGE, "a package name")
        expect("conda", self.conda, rf"[a-z0-9_][a-z0-9_.-]*={_VERSION}", "pinned, as in deno=2.8.0")
        expect("commands", self.commands, r"[^/\0][^\0]*", "a path inside the toolchain's folder, such as bin/deno")
        expect("npm", self.npm, rf"(@[\w.-]+/)?\w[\w.-]*@{_VERSION}", "pinned, as in esbuild@0.28.2")
        expect("pip", self.pip, rf"\w[\w.-]*=={_VERSION}(;.+)?", "pinned, as in numpy==2.4.6")

    def has_folder(self) -> bool:
        return bool(self.conda or self.npm or self.pip or self.root or self.prepare)


class InstallTable(Struct):
    install: Recipe


class Toolchains(Languages):
    """The languages, with their recipes checked."""

    def __init__(self, operator_directory: str | None = None) -> None:
        super().__init__(operator_directory)
        self.recipes: dict[str, Recipe] = {}
        for name, path in self.files.items():
            self.recipes[name] = tomlfile.convert(path, {"install": self.all[name].install}, InstallTable).install
            for need in self.recipes[name].needs:
                if need not in self.all:
                    hint = tomlfile.suggestion(need, self.all)
                    raise tomlfile.invalid(path, f"install.needs: no language {quote(need)}; {hint}")


def installed_version(language: Language) -> str | None:
    return versions.version(language.name, language.version_of) if language.available() else None
