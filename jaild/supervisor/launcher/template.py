"""Turns the launcher's child into a template: a language's interpreter, with no privilege on the host.

It keeps the capabilities of its own user namespace, with which its children confine themselves as the launcher's do.
"""

import os
import signal
from typing import NoReturn

import msgspec
import prctl

from jaild.linux import syscalls as linux
from jaild.linux.files import write
from jaild.protocol.framing import BlockingChannel
from jaild.protocol.orders import Prestart
from jaild.supervisor.base.steps import step
from jaild.supervisor.launcher.confine import close_all_but, enter_surroundings, reported
from jaild.supervisor.launcher.credentials import take_jail_ids
from jaild.supervisor.launcher.spec import LIBRARY, Spawn

_ORDER = msgspec.msgpack.Decoder(Prestart)


def become_template(spec: Spawn, fds: dict[str, int], control: BlockingChannel) -> NoReturn:
    reported(_give_up_root, spec, fds, control)
    order = control.receive(_ORDER)  # which comes once the supervisor has mapped the jails' uids
    kept = [control.socket.fileno(), *_libraries(fds)]
    close_all_but(*kept)
    for fd in kept:
        os.set_inheritable(fd, True)
    _reset_signals()
    os.execve(order.argv[0], order.argv, order.env | {"JAILD_DESCRIPTORS": " ".join(map(str, kept))})


def _give_up_root(spec: Spawn, fds: dict[str, int], control: BlockingChannel) -> None:
    enter_surroundings(spec, fds)
    with step("template"):
        for fd in _libraries(fds):
            linux.mount_setattr(fd, "", linux.AT_EMPTY_PATH | linux.AT_RECURSIVE, linux.MOUNT_ATTR_RDONLY)
        write("self/oom_score_adj", 0, fds["proc"])
        take_jail_ids(spec.uid)
        linux.unshare(linux.CLONE_NEWUSER)
        prctl.set_no_new_privs(1)
        prctl.set_pdeathsig(signal.SIGKILL)


def _reset_signals() -> None:
    """Its programs are never executed, so each would keep whatever the supervisor was started ignoring or blocking."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)


def _libraries(fds: dict[str, int]) -> list[int]:
    """Folders with jaild's own code. They are mounted nowhere, so no jail sees them."""
    return [fd for name, fd in fds.items() if name.startswith(LIBRARY)]
