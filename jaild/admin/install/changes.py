"""Changes to files that can be taken back. Each is atomic, so a crash leaves the old file or the new one."""

import contextlib
import os
from pathlib import Path

Content = bytes | Path | None  # a file's bytes, a link's target, or nothing there


class Changes:
    def __init__(self) -> None:
        self._before: dict[Path, Content] = {}

    def put(self, path: Path, content: Content) -> None:
        before = _read(path)
        if before != content:
            self._before.setdefault(path, before)
            _write(path, content)

    def __contains__(self, path: Path) -> bool:
        return path in self._before

    def undo(self) -> None:
        while self._before:
            _write(*self._before.popitem())


def _read(path: Path) -> Content:
    if path.is_symlink():
        return path.readlink()
    return path.read_bytes() if path.exists() else None


def _write(path: Path, content: Content) -> None:
    if content is None:
        path.unlink(missing_ok=True)
        if path.parent.name.endswith(".service.d"):
            with contextlib.suppress(OSError):  # it also holds the operator's own drop-ins
                path.parent.rmdir()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    if isinstance(content, Path):
        draft.symlink_to(content)
    else:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)
