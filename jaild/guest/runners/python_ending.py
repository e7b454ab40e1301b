"""Ends a program whose interpreter was loaded ahead. Taking all that apart costs more than most programs do.

So it is skipped if the program leaves nothing that could tell: no thread, no open file and no finalizer.
"""

import _thread
import atexit
import ctypes
import gc
import os
import sys
from contextlib import suppress

_exit = ctypes.PyDLL(None).exit  # C's, which flushes what its libraries hold


class Ending:
    def __init__(self) -> None:
        """Before the libraries are imported, since the first handler to register is the last to run."""
        self._status: int | None = None
        self._witness: list[None] = []
        atexit.register(self._end)

    def begin(self) -> None:
        gc.freeze()
        self._witness = [None]  # it goes missing if the program freezes objects too
        self._status = 0

    def note(self, error: BaseException) -> None:
        """Of what left the program. Where the status is in any doubt, Python works it out."""
        if isinstance(error, SystemExit):
            self._status = error.code or 0 if isinstance(error.code, int | None) else 1
        else:
            self._status = 1 if isinstance(error, Exception) and sys.excepthook is sys.__excepthook__ else None

    def _end(self) -> None:
        with suppress(Exception):
            exiting = not sys._getframe().f_back  # a program can run the handlers itself, and go on
            if exiting and self._status in range(256) and self._nothing_could_tell():
                for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                    stream.flush()  # type: ignore[union-attr]
                _exit(self._status)
        # Or a cache could keep the program's objects, and so its unwritten data, for good.
        gc.unfreeze()
        for clear in getattr(sys.modules.get("typing"), "_cleanups", ()):
            clear()

    def _nothing_could_tell(self) -> bool:
        if _thread._count() or len(os.listdir("/proc/self/fd")) > 4:  # the listing has one open itself
            return False
        objects = gc.get_objects()
        kinds = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__")}
        finalized = (each for each in objects if type(each) in kinds) if kinds else ()
        harmless = all(type(each).__module__ == "_io" and each.closed for each in finalized)
        return harmless and id(self._witness) in map(id, objects)
