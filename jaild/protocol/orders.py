"""Between the supervisor and a jail's init. Whatever init sends is untrusted."""

from typing import Annotated

from msgspec import Meta, Struct

from jaild.protocol.envelope import Refusal, Resize

CODE_DIRECTORY = "/code"
OUTPUT_DIRECTORY = "/output"
FOLDER_LIST = "/etc/jaild-mounts"  # the targets of the policy's [mounts], one a line, if it has any
IMAGE_SETTINGS = "/jaild/etc"  # what would be in /etc, where that is an image's
SUDO = "/jaild/bin/sudo"
SYSTEM_PATH = "JAILD_SYSTEM_PATH"  # the variable with an image's own PATH, on which its languages are sought
AGENT_PORT = 49983
MAX_FIGURES = 4
MAX_FIGURE_BYTES = 1 << 20
MAX_NOTES = 8
MAX_NOTE = 600
MAX_REPORT = MAX_FIGURES * MAX_FIGURE_BYTES + (64 << 10)

Argv = tuple[str, ...]


class Ready(Struct, tag=True):
    """Every layer is in place."""


class Prestart(Struct, tag=True):
    """Start the interpreter now. On descriptor 3 it waits for the path of a `Start`, or of each `Cell`."""

    argv: Argv
    env: dict[str, str]


class Source(Struct):
    code: bytes
    name: str
    extensions: tuple[str, ...]
    verbatim: bool
    save_as: str | None = None


class Start(Struct, tag=True, kw_only=True):
    source: Source
    compile: tuple[Argv, ...]
    run: Argv
    env: dict[str, str]
    path_on_fd3: bool
    requires: tuple[str, ...] = ()  # programs that an image may lack
    working_directory: str | None = None
    terminal: tuple[int, int] | None = None
    merge_output: bool = False
    acknowledge: bool = False  # send Ready once the program runs


class Cell(Struct, tag=True):
    source: Source
    stdin: bytes
    working_directory: str | None = None


class Interpreter(Struct):
    argv: Argv
    env: dict[str, str]


class Serve(Struct, tag=True):
    """Become a sandbox's agent, for good. Answered by Ready, once it listens on AGENT_PORT."""

    env: dict[str, str]  # a shell command's
    interpreters: dict[str, Interpreter]  # by language, each that has contexts


class Interrupt(Struct, tag=True):
    pass


class Saved(Struct, tag=True):
    """Sent before the code runs, if the order said `save_as`, so that it is known however the run ends."""

    path: Annotated[str, Meta(max_length=8192)] | None  # None: the workspace was full


class Finished(Struct, tag=True, kw_only=True):
    code: Annotated[int, Meta(ge=-64, le=255)]  # negative: a signal
    compiling: bool = False
    left_behind: bool = False
    tmp_full: bool = False
    interpreter_alive: bool = False
    notes: Annotated[list[Annotated[str, Meta(max_length=MAX_NOTE)]], Meta(max_length=MAX_NOTES)] = []
    figures: Annotated[list[Annotated[bytes, Meta(max_length=MAX_FIGURE_BYTES)]], Meta(max_length=MAX_FIGURES)] = []


Order = Prestart | Start | Cell | Serve | Interrupt | Resize
Report = Ready | Finished | Refusal
