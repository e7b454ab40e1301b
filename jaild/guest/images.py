"""Has an image decoded and scaled by a short-lived process in the worker's jail, so that a bad one costs no more."""

import os
import select
import signal
import time

from jaild.errors import JaildError, quote
from jaild.guest.paths import Location
from jaild.protocol.files import Image, ReadImage

_DECODER = ["/usr/bin/python3", "-I", "/jaild/scale_image.py"]  # -I: it imports nothing from the workspace
_SECONDS = 15
_MAX_ANSWER = (1 << 20) + 100


def read(home: str, request: ReadImage) -> Image:
    with Location(home, request.path, reading=True).open_regular(os.O_RDONLY) as fd:
        code, answer = _decode(fd)
    line, _, data = answer.partition(b"\n")
    match line.split():
        case [b"PNG" | b"JPEG" as kind, width, height, motion] if code == 0 and (width + height).isdigit():
            size = int(width[:9]), int(height[:9])
            return Image(data, "image/png" if kind == b"PNG" else "image/jpeg", *size, motion == b"animated")
    if code < 0:
        reason = "decoding it takes too much time or memory"
    else:
        reason = line[:100].decode(errors="replace") or "this host lacks python3-pil"
    raise JaildError("invalid_argument", f"{quote(request.path)} cannot be shown as an image: {reason}.")


def _decode(image: int) -> tuple[int, bytes]:
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as output:
        actions = [
            (os.POSIX_SPAWN_DUP2, image, 0),
            (os.POSIX_SPAWN_DUP2, writer, 1),
            (os.POSIX_SPAWN_OPEN, 2, "/dev/null", os.O_WRONLY, 0),
        ]
        try:
            pid = os.posix_spawn(_DECODER[0], _DECODER, {}, file_actions=actions)
        finally:
            os.close(writer)
        answer, deadline = b"", time.monotonic() + _SECONDS
        ended = os.pidfd_open(pid)
        while len(answer) <= _MAX_ANSWER and _readable(reader, deadline) and (piece := output.read(1 << 16)):
            answer += piece
    if not _readable(ended, deadline):
        os.kill(pid, signal.SIGKILL)
    os.close(ended)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), answer


def _readable(fd: int, deadline: float) -> bool:
    return bool(select.select([fd], [], [], max(0, deadline - time.monotonic()))[0])
