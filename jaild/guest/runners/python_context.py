"""A live Python: runs each cell in one IPython shell.

A line with a cell's path arrives on descriptor 3, and is answered by a line with its exit code. In a
sandbox, where several share a jail, JAILD_CONTEXT names this one's folder, and results go to descriptor 4.
"""

import sys

if sys.version_info < (3, 11):  # noqa: UP036 (an image may have an older one)
    open(3, "rb", buffering=0).read(4096)  # noqa: SIM115
    sys.exit("A context needs Python 3.11 or later, and this image's is older. Leave context out.")

import fcntl
import gc
import os
import socket
from collections.abc import Callable
from importlib.util import decode_source, find_spec
from signal import SIGINT, signal
from types import FrameType

from python_main import add_user_site

OWN_FOLDER = os.environ.pop("JAILD_CONTEXT", None)
DIRECTORY = "/code/.directory"
# For a policy that keeps the distribution's packages, and for an image.
IPYTHON_ALONE = ("/opt/jaild/toolchains/python/ipython", "/jaild/stack/ipython")
HELPERS = "/jaild/python"
RESULTS = 99


class Interpreter:
    def __init__(self) -> None:
        self._busy = False
        signal(SIGINT, self._interrupt)
        before_ipython = set(sys.modules)
        gc.disable()  # for a quicker start
        from python_notebook.imports import Imports

        if OWN_FOLDER:
            from python_notebook.sandbox import SandboxShell as Shell
        else:
            from python_notebook.shell import Shell

        del sys.path[0]
        self._shell = Shell.start()
        if OWN_FOLDER:
            self._shell.report_to(RESULTS, OWN_FOLDER)
        self._imports = Imports(before_ipython)
        gc.freeze()
        gc.enable()

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if self._busy:
            raise KeyboardInterrupt

    def wait(self, channel: socket.socket) -> None:
        """Tasks that cells have started go on meanwhile."""
        self._attempt(lambda: self._shell.loop.run_until_readable(channel), quiet=KeyboardInterrupt)

    def run(self, path: str) -> int:
        self._shell.streams.open_input(f"{OWN_FOLDER or '/code'}/stdin")
        sys.argv[:] = [path]
        self._attempt(lambda: self._execute(path))
        self._shell.streams.restore_output()
        if plots := sys.modules.get("jaild_plots"):
            self._attempt(plots.end_cell)
        return int(self._shell.exit_code)

    def _execute(self, path: str) -> None:
        if os.path.islink(DIRECTORY):
            os.chdir(DIRECTORY)
        with open(path, "rb") as file:
            source = decode_source(file.read())
        self._imports.before_cell()
        self._imports.make_way(source)
        self._shell.run(path, source)
        self._imports.after_cell()

    def _attempt(self, action: Callable[[], None], quiet: type[BaseException] | tuple[()] = ()) -> None:
        try:
            try:
                self._busy = True
                action()
            finally:
                self._busy = False
        except quiet:
            pass
        except BaseException:
            self._shell.showtraceback()


def main() -> None:
    channel = socket.socket(fileno=fcntl.fcntl(3, fcntl.F_DUPFD_CLOEXEC, 100))
    os.close(3)
    os.register_at_fork(after_in_child=channel.close)
    if OWN_FOLDER:
        os.dup2(4, RESULTS, inheritable=False)
        os.close(4)
        sys.path += [] if HELPERS in sys.path else [HELPERS]  # the caller may have replaced PYTHONPATH
    add_user_site()
    if not find_spec("IPython"):
        sys.path.extend(filter(os.path.isdir, IPYTHON_ALONE))
    if not find_spec("IPython"):
        channel.recv(4096)
        sys.exit("Python contexts need IPython. Ask the operator to run `jaild toolchain install python`.")
    if sys.version_info >= (3, 14):  # only a fork has the cells' functions; set_start_method would work just once
        from multiprocessing import context

        vars(context._default_context)["_default_context"] = context.ForkContext()
    interpreter, pid = Interpreter(), os.getpid()
    while line := channel.recv(4096):
        code = interpreter.run(os.fsdecode(line.rstrip(b"\n")))
        if os.getpid() != pid:  # a forked child has come to the end of the cell
            os._exit(code)
        channel.sendall(b"%d\n" % code)
        interpreter.wait(channel)


if __name__ == "__main__":
    OWN_MODULE = sys.modules["__main__"]  # stays alive after the cells' namespace takes its name
    main()
