"""Runs a script as `python3 SCRIPT` would, but starts before the script is known.

Until its path arrives on descriptor 3, nothing of the workspace is on sys.path. The arguments name libraries to
import meanwhile. An image may bring any Python from 3.6 on, so this uses nothing newer.
"""

import gc
import os
import site
import sys

CODE_DIRECTORY = "/code"
OWN_FILES = {__file__}  # Python 3.13 deletes that name before it calls the excepthook
STEERING = (b"environ", b"putenv", b"sys.path", b"sys.modules", b"monkey")
PROGRAMS_HOOK = [sys.excepthook][:0]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from python_ending import Ending


def receive_path() -> str:
    data = b"".join(iter(lambda: os.read(3, 8192), b""))
    os.close(3)
    return os.fsdecode(data)


def add_user_site() -> "list[str]":
    """Do what start-up was kept from doing. Returns the directories that this adds."""
    del os.environ["PYTHONUSERBASE"]
    site.USER_BASE = site.USER_SITE = None
    user_site = site.getusersitepackages()
    if not os.path.isdir(user_site):
        return []
    before = list(sys.path)
    site.addsitedir(user_site)
    added = [path for path in sys.path if path not in before]
    system = set(site.getsitepackages())
    position = next((index for index, path in enumerate(before) if path in system), len(before))
    sys.path[:] = before[:position] + added + before[position:]
    return added


class Recorder:
    """Notes every top-level name that the preloads ask for, found or not: an optional import may appear later."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self.names.add(name.partition(".")[0])


def preload(libraries: "list[str]", started_with: "set[str]") -> "set[str]":
    """Returns the names that a cold start would have looked for."""
    recorder = Recorder()
    sys.meta_path.insert(0, recorder)
    path, os.environ["PATH"] = os.environ["PATH"], "/usr/bin:/bin"  # pandas runs `uname`, and PATH has the workspace
    try:
        for library in libraries:
            __import__(library)
    except Exception:
        recorder.names.add("")  # start again, and let the program meet the error itself
    os.environ["PATH"] = path
    sys.meta_path.remove(recorder)
    return recorder.names | {name.partition(".")[0] for name in sys.modules.keys() - started_with}


def shadowed(names: "set[str]", directories: "list[str]") -> bool:
    """Whether a cold start could import something other than what was preloaded."""
    for directory in filter(os.path.isdir, directories):
        with os.scandir(directory) as entries:
            for count, entry in enumerate(entries):
                if count == 2000:  # a huge directory: ask for each name instead
                    suffixes = ("", ".py", ".pyc", ".so")
                    if any(os.path.lexists(f"{directory}/{name}{suffix}") for name in names for suffix in suffixes):
                        return True
                    break
                stem, _, suffix = entry.name.partition(".")
                if stem and stem in names and suffix.rpartition(".")[2] in ("", "py", "pyc", "so"):
                    return True
    return "" in names


def steers_imports(path: str, words: "tuple[bytes, ...]") -> bool:
    """Whether the script may change how a library loads, before its own import of it."""
    with open(path, "rb") as file:
        source = file.read()
    return any(word in source for word in words)


def start_cold(path: str, environment: "dict[str, str]") -> None:
    reader, writer = os.pipe()
    os.write(writer, os.fsencode(path))
    os.close(writer)
    os.dup2(reader, 3)
    os.set_inheritable(3, True)
    os.execve(sys.executable, [sys.executable, __file__], environment)


def hide_own_frames(kind: "type[BaseException]", error: BaseException, traceback: object) -> None:
    """Installed only as an uncaught exception leaves the program, so Python still picks the exit status."""
    frame = error.__traceback__
    while frame is not None and frame.tb_frame.f_code.co_filename in OWN_FILES:
        frame = frame.tb_next
    sys.excepthook = PROGRAMS_HOOK[0]
    sys.last_traceback = frame
    sys.excepthook(kind, error.with_traceback(frame), frame)


def run(path: str, ending: "Ending | None") -> None:
    main = type(sys)("__main__")
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader("__main__", path)
    vars(main).update(__loader__=loader, __builtins__=sys.modules["builtins"], __file__=path)
    if sys.version_info < (3, 15):
        vars(main)["__cached__"] = None
    if sys.version_info < (3, 14):
        vars(main)["__annotations__"] = {}
    sys.modules["__main__"] = main
    sys.argv[:] = [path]
    getattr(sys, "orig_argv", [])[1:] = [path]
    if ending:
        ending.begin()
    try:
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
    except BaseException as error:
        if ending:
            ending.note(error)
        if not isinstance(error, SystemExit):
            PROGRAMS_HOOK.append(sys.excepthook)
            sys.excepthook = hide_own_frames
        raise


def new_ending() -> "Ending":
    """While this file's folder is on the path."""
    from python_ending import Ending

    del sys.modules["python_ending"]
    return Ending()


def start(
    script: str,
    environment: "dict[str, str]",
    preloaded: "set[str]",
    steering: "tuple[bytes, ...]",
    ending: "Ending | None",
) -> None:
    first = os.path.dirname(script)
    first = os.getcwd() if first == CODE_DIRECTORY else first
    added = add_user_site() if not (preloaded and steers_imports(script, steering)) else None
    if added is None or (preloaded and shadowed(preloaded, [first, *added])):
        start_cold(script, environment)
    sys.path.insert(0, first)
    run(script, ending)


if __name__ == "__main__":
    starting_environment = dict(os.environ)
    started_with = set(sys.modules)
    early_ending = new_ending() if sys.argv[1:] and sys.version_info >= (3, 10) else None
    del sys.path[0]
    compile("pass", "", "exec")  # the first call sets the compiler up
    names = preload(sys.argv[1:], started_with) if sys.argv[1:] else set()
    getattr(gc, "freeze", int)()  # spares the collections at exit, which cost more than most calls
    start(receive_path(), starting_environment, names, STEERING, early_ending)
