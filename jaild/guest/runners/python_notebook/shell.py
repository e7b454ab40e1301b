"""IPython's shell, with plain tracebacks, exit codes, and commands that write straight to the call's streams."""

import ast
import inspect
import os
import re
import shlex
import subprocess
import sys
import time
import warnings
from contextlib import nullcontext, suppress
from types import CodeType, TracebackType
from typing import Any

import IPython
from IPython.core.compilerop import CachingCompiler
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.text import LSString, SList
from jaild_results import note
from traitlets.config import Config

from .display import Formatter, Publisher, ValueHook
from .loop import Loop
from .streams import Streams, flush, writes_to

_MACHINERY = ("/jaild/", os.path.dirname(IPython.__file__))
_TIMED_AWAIT = re.compile(r"^([ \t]*)%time +([\w, ]+=(?!=))?([^#\n]*\bawait\b[^#\n]*)", re.MULTILINE)
_SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
_NEED_A_LOOP = {"create_task", "get_running_loop"}


class Compiler(CachingCompiler):  # type: ignore[misc]
    path: str | None = None

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        """A cell that a magic runs has no file."""
        path, self.path = self.path, None
        return path or str(super().get_code_name(raw_code, transformed_code, number))

    def format_code_name(self, name: str) -> None:
        """So `obj?` names the file."""


class Shell(InteractiveShell):  # type: ignore[misc]
    clock = staticmethod(time.perf_counter)
    parts = {"compiler_class": Compiler, "displayhook_class": ValueHook, "display_pub_class": Publisher}

    @classmethod
    def start(cls) -> "Shell":
        config = Config({"HistoryManager": {"enabled": False}})
        os.makedirs(folder := "/code/.ipython", exist_ok=True)
        shell: Shell = cls.instance(config=config, ipython_dir=folder, colors="nocolor", **cls.parts)
        return shell

    def __init__(self, **options: Any) -> None:
        self.streams, self.loop = Streams(), Loop()
        self.exit_code = self._command_code = 0
        super().__init__(**options)
        self.loop_runner = self.loop
        self.set_hook("show_in_pager", lambda shell, data, **_: print(_plain(data)))
        self.register_magic_function(self._pip, magic_name="pip")
        self.register_magic_function(lambda line: None, magic_name="matplotlib")  # figures are always inline
        del self.builtin_trap.auto_builtins["exit"], self.builtin_trap.auto_builtins["quit"]

    def run(self, path: str, source: str) -> None:
        self.compile.path = self.user_ns["__file__"] = path
        self.exit_code = self._command_code = 0
        self.loop.install()
        result = self.run_cell(source, store_history=True)
        last_line = (result.info.transformed_cell or "").rstrip().rpartition("\n")[2]
        if last_line.startswith("get_ipython()."):  # as in a shell script, the last command gives the status
            self.exit_code = self.exit_code or self._command_code

    def init_user_ns(self) -> None:
        super().init_user_ns()
        for name in ("exit", "quit", "open", "_", "__", "___"):  # Python's own serve better
            self.user_ns.pop(name, None)

    def init_displayhook(self) -> None:
        super().init_displayhook()
        self.init_user_ns()

    def init_virtualenv(self) -> None:
        """VIRTUAL_ENV does not change which Python this is."""

    def init_display_formatter(self) -> None:
        self.display_formatter = Formatter(parent=self)
        self.configurables.append(self.display_formatter)

    def enable_gui(self, gui: str | None = None) -> None:
        """There is no screen."""

    def set_next_input(self, text: str, replace: bool = False) -> None:
        print(text)

    def _tee(self, channel: str) -> nullcontext[None]:
        """IPython would keep a copy of all output."""
        return nullcontext()

    def _format_exception_for_storage(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        """And a coloured copy of each traceback, which takes long to make."""
        return {"ename": "", "evalue": "", "traceback": []}

    def transform_cell(self, raw_cell: str) -> str:
        """Valid Python is left alone, with whatever looks like a prompt or a magic in its strings and names."""
        if _compiled(raw_cell):
            return raw_cell
        blank_lines = raw_cell[: -len(raw_cell.lstrip())].count("\n")  # which IPython strips
        cell = _TIMED_AWAIT.sub(r"\1\2get_ipython().timed(get_ipython().clock(), (\3))", raw_cell.lstrip("\n"))
        return "\n" * blank_lines + str(super().transform_cell(cell))

    def timed(self, start: float, value: Any) -> Any:
        """Stands in for IPython's %time, which cannot await."""
        print(f"Wall time: {self.clock() - start:.3g} s")
        return value

    def should_run_async(self, raw_cell: str, *, transformed_cell: str = "", **_: Any) -> bool:
        if not any(word in transformed_cell for word in ("await", "async", *_NEED_A_LOOP)):
            return False
        code = _compiled(transformed_cell)
        return bool(code and (code.co_flags & inspect.CO_COROUTINE or _NEED_A_LOOP.intersection(code.co_names)))

    async def run_code(self, code_obj: CodeType, result: Any = None, *, async_: bool = False) -> bool:
        """One statement. Returns whether the cell ends here."""
        self._command_code = 0
        try:
            outcome = eval(code_obj, self.user_global_ns, self.user_ns)
            if async_:
                await outcome
        except BaseException as error:
            if result is not None:
                result.error_in_exec = error
            if not self.loop.cancelling:
                self.showtraceback()
            return True
        return False

    def showsyntaxerror(self, *arguments: Any, **options: Any) -> None:
        self.showtraceback()

    def showtraceback(self, exc_tuple: Any = None, *arguments: Any, **options: Any) -> None:
        _, error, frames = self._get_exc_info(exc_tuple)
        if isinstance(error, SystemExit) and (error.code is None or isinstance(error.code, int)):
            self.exit_code = (error.code or 0) & 255
            return
        self.exit_code = 130 if isinstance(error, KeyboardInterrupt) else 1
        self.streams.restore_output()
        with suppress(Exception):  # the cell may have broken the hook
            if isinstance(error, SystemExit | UsageError):
                print("UsageError: " * isinstance(error, UsageError) + str(error), file=sys.stderr)
            else:
                frames = without_machinery(frames)
                sys.excepthook(type(error), error.with_traceback(frames), frames)

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        if magic_name in ("bash", "sh") and not line:
            self._command(f"%%{magic_name}", [magic_name, "-c", cell])
        elif magic_name == "time" and self.should_run_async(cell, transformed_cell=self.transform_cell(cell)):
            self.timed(self.clock(), self.run_cell(cell))
        else:
            return super().run_cell_magic(magic_name, line, cell)
        return None

    def system(self, cmd: str) -> None:
        self._command(f"!{cmd}", [_SHELL, "-c", self.var_expand(cmd, depth=1)])

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        text = self._command(f"!{cmd}", [_SHELL, "-c", self.var_expand(cmd, depth=depth + 1)], capture=True)
        return SList(text.splitlines()) if split else LSString(text)

    def _pip(self, line: str) -> None:
        """Run pip for this Python. What it installs can be imported at once."""
        self._command(f"%pip {line}", [_SHELL, "-c", f"{shlex.quote(sys.executable)} -m pip {line}"])

    def _command(self, name: str, argv: list[str], capture: bool = False) -> str:
        flush()
        piped = capture or not writes_to(sys.stdout, 1)  # as under %%capture
        done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) if piped else subprocess.run(argv)
        text = (done.stdout or b"").decode(errors="replace")
        if text and not capture:
            sys.stdout.write(text)
        self._command_code = self.user_ns["_exit_code"] = (
            128 - done.returncode if done.returncode < 0 else done.returncode
        )
        if self._command_code:
            note(f"`{name[:100]}` failed with exit code {self._command_code}. That does not stop the rest of a cell.")
        return text


def _plain(page: Any) -> Any:
    return page["text/plain"] if isinstance(page, dict) else page


def _compiled(source: str) -> CodeType | None:
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError):  # running it reports them
        code: CodeType = compile(source, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        return code
    return None


def without_machinery(frames: TracebackType | None) -> TracebackType | None:
    kept: list[TracebackType] = []
    while frames:
        file = frames.tb_frame.f_code.co_filename
        if not file.startswith(_MACHINERY) and (kept or not file.startswith(os.path.dirname(os.__file__))):
            kept.append(frames)
        frames = frames.tb_next
    for frame in reversed(kept):
        frame.tb_next, frames = frames, frame
    return frames
