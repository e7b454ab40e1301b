import os
import signal
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click
import trio

from jaild.cli._common import harmless, unshown_figures, user_option, with_client, workspace_option
from jaild.client import Client, Resize, RunResult
from jaild.errors import JaildError

_SHELL = r"PS1='jail:\w\$ ' HISTFILE=/tmp/.bash_history exec bash -i"


@click.command("shell")
@user_option
@workspace_option
@with_client
async def command(client: Client, user: str | None, workspace: str | None) -> int:
    """Open an interactive bash in a jail, in a workspace.

    It has the limits of any other jail, and ends with `exit` or Ctrl-D. The exit code is the shell's: 124 after a
    time-out, and 125 if jaild itself fails.
    """
    if not os.isatty(0):
        raise JaildError(
            "invalid_argument", "jaild shell needs a terminal. Use `ssh -t`, or `jaild run -` for a script."
        )
    # A hang-up comes twice, from the kernel and from `_pass_keys`, and the second may come after the receiver has gone.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with trio.open_signal_receiver(signal.SIGHUP, signal.SIGTERM) as endings, _raw_terminal():
        async with trio.open_nursery() as nursery:
            results: list[RunResult] = []
            nursery.start_soon(_attend, client.with_workspace(workspace), user, results, nursery.cancel_scope)
            ending = await anext(endings)
            nursery.cancel_scope.cancel()
    if not results:
        return 128 + ending
    for note in results[0].notes + unshown_figures(results[0]):
        click.echo(f"jaild: {harmless(note)}", err=True)
    return 124 if results[0].status == "timeout" else results[0].exit_code


async def _attend(client: Client, user: str | None, results: list[RunResult], scope: trio.CancelScope) -> None:
    send, typed = trio.open_memory_channel[bytes | Resize](0)
    with trio.open_signal_receiver(signal.SIGWINCH) as resizes:

        async def pass_resizes() -> None:
            async for _ in resizes:
                await send.send(Resize(*_size()))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(pass_resizes)
            nursery.start_soon(_pass_keys, send)
            results.append(await client.run(_SHELL, user=user, stdin=typed, on_output=_show, terminal=_size()))
            scope.cancel()


async def _pass_keys(send: trio.MemorySendChannel[bytes | Resize]) -> None:
    with suppress(OSError):
        while True:
            await trio.lowlevel.wait_readable(0)
            if not (keys := os.read(0, 4096)):
                break
            await send.send(keys)
    signal.raise_signal(signal.SIGHUP)  # the terminal has gone, whether or not it was the controlling one


async def _show(stream: int, data: bytes) -> None:
    """In a thread, so that Ctrl-C still gets through while a slow terminal catches up."""
    view = memoryview(data)
    while view:
        try:
            view = view[await trio.to_thread.run_sync(os.write, 1, view, abandon_on_cancel=True) :]
        except BlockingIOError:
            await trio.lowlevel.wait_writable(1)
        except OSError:
            signal.raise_signal(signal.SIGHUP)
            return


def _size() -> tuple[int, int]:
    rows, columns = termios.tcgetwinsize(0)
    return min(rows or 24, 1000), min(columns or 80, 1000)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    """Every key, Ctrl-C included, goes to the jail's own terminal."""
    modes = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSANOW, modes)
