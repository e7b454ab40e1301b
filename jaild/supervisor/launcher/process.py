"""The launcher: a small, single-threaded root process that forks each jail.

It never sees code, input or output, so a jail inherits no one else's data. It exits when the supervisor's end
of its socket closes, and every jail dies with it.
"""

import array  # noqa: F401 (Python 3.14's socket module imports it late, when sys.path is empty)
import os
import sys
from importlib.machinery import PathFinder

from jaild.guest import init, worker
from jaild.protocol.framing import BlockingChannel, inherited_socket
from jaild.supervisor.launcher.confine import confine, reported
from jaild.supervisor.launcher.forking import Forker
from jaild.supervisor.launcher.spec import Role
from jaild.supervisor.launcher.template import become_template


def main() -> None:
    os.umask(0o022)
    forker = Forker(BlockingChannel(inherited_socket()))
    sys.path.clear()  # nothing more is imported: in a child, even /usr/lib may be a guest's
    sys.meta_path.remove(PathFinder)
    try:
        control, spec, fds = forker.serve()
    except (EOFError, ConnectionError):
        return
    try:
        if spec.role is Role.TEMPLATE:
            become_template(spec, fds, control)
        kept = reported(confine, spec, fds, control)
        if spec.role is Role.WORKER:
            worker.main(control, spec.home, kept)
        init.main(control, spec.home, kept)
    finally:
        os._exit(1)
