"""Between a front end and the agent, in jaild's frames. A request is followed by its answers, or by Refused."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from jaild.protocol.envelope import Refusal

PIECE = 64 << 10  # of a file or a stream
MAX_COMMAND = 1 << 20
MAX_CODE = 8 << 20
MAX_REQUEST = MAX_CODE + (1 << 20)
MAX_ANSWER = MAX_COMMAND + PIECE

Piece = Annotated[bytes, Meta(max_length=PIECE)]
Selector = int | str  # a command's pid, or its tag
Stream = Literal["stdout", "stderr", "pty", "results"]
Kind = Literal["file", "folder", "other"]
Event = Literal["create", "write", "remove", "rename", "chmod"]
Variables = dict[str, str]


class Message(Struct, tag=True, array_like=True):
    pass


class Data(Message):
    data: Piece


class Done(Message):
    """Ends a series, in either direction, or answers a request that has no result."""


class Program(Struct, array_like=True):
    argv: Annotated[list[str], Meta(min_length=1)]
    env: Variables
    directory: str | None
    tag: str | None


class Start(Message):
    """-> Started, any Output, Ended. The command goes on if the connection ends."""

    program: Program
    sandbox_env: Variables
    terminal: tuple[int, int] | None  # rows and columns
    stdin: bool
    sudo: bool
    seconds: float | None


class Attach(Message):
    """-> as Start"""

    command: Selector


class ListCommands(Message):
    """-> any Running, Done"""


class Feed(Message):
    """Any Data, Done -> Done, once all is in the command's pipe or terminal"""

    command: Selector


class CloseInput(Message):
    command: Selector


class Signal(Message):
    command: Selector
    number: Literal[9, 15]


class Resize(Message):
    command: Selector
    rows: int
    columns: int


class Started(Message):
    pid: Annotated[int, Meta(ge=1, le=1 << 22)]


class Running(Message):
    pid: Annotated[int, Meta(ge=1, le=1 << 22)]
    program: Program


class Output(Message):
    stream: Stream
    data: Piece


class Ended(Message):
    code: Annotated[int, Meta(ge=-64, le=255)]  # negative: a signal
    cause: Literal["itself", "request", "timeout"] = "itself"


class Stat(Message):
    """-> Entry, as do the next two"""

    path: str


class MakeFolder(Message):
    path: str


class Move(Message):
    source: str
    destination: str


class Remove(Message):
    path: str


class ListFolder(Message):
    """-> any Entry, Done"""

    path: str
    depth: int


class Read(Message):
    """-> Opened, any Data, Done"""

    path: str
    start: int = 0  # these two are a slice's, and apply only if the file's size is known
    stop: int | None = None


class Write(Message):
    """Any Data, Done -> Entry, once the file is on disk"""

    path: str
    metadata: dict[str, str]


class Opened(Message):
    size: Annotated[int, Meta(ge=0)] | None  # None: only reading it tells, as in /proc


class Entry(Message):
    path: str
    kind: Kind  # of a link, its target's
    size: Annotated[int, Meta(ge=0)]
    mode: Annotated[int, Meta(ge=0, le=0xFFFF)]
    owner: str
    group: str
    modified: tuple[int, Annotated[int, Meta(ge=0, lt=10**9)]]  # seconds and nanoseconds
    target: str | None
    metadata: dict[str, str]


class Watch(Message):
    """-> Watching, and then each Change unless they are `kept` for TakeChanges"""

    path: str
    recursive: bool
    entries: bool
    kept: bool


class TakeChanges(Message):
    """-> any Change, Done"""

    watcher: str


class Unwatch(Message):
    watcher: str


class Watching(Message):
    watcher: str


class Change(Message):
    name: str
    event: Event
    entry: Entry | None


class Execute(Message):
    """-> Context, then in its turn Began, any Output, Finished. The code is interrupted if the connection ends.

    Each line of the stream `results` is a JSON object: something that the code displayed, or its error.
    """

    code: str
    context: str | None  # None: the language's default one
    language: str
    env: Variables  # for this cell alone
    sandbox: str  # its name
    sandbox_env: Variables


class MakeContext(Message):
    """-> Context"""

    language: str
    directory: str | None
    sandbox_env: Variables


class ListContexts(Message):
    """-> any Context, Done"""


class RestartContext(Message):
    context: str


class RemoveContext(Message):
    context: str


class Context(Message):
    id: str
    language: str
    directory: str


class Began(Message):
    count: int


class Finished(Message):
    code: Annotated[int, Meta(ge=-64, le=255)]
    interpreter: Literal["alive", "ended", "stopped"]  # stopped: by a restart or a removal


CommandRequest = Start | Attach | ListCommands | Feed | CloseInput | Signal | Resize
FileRequest = Stat | MakeFolder | Move | Remove | ListFolder | Read | Write
WatchRequest = Watch | TakeChanges | Unwatch
ContextRequest = Execute | MakeContext | ListContexts | RestartContext | RemoveContext
Request = CommandRequest | FileRequest | WatchRequest | ContextRequest


class Refused(Message):
    refusal: Refusal
