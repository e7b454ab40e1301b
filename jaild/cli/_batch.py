"""`jaild run --batch`: a result for each line, in the lines' order, with a progress bar and a summary."""

import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO, NamedTuple

import click
import msgspec

from jaild.cli._batch_lines import Line, lines_of, notes_on, object_in, program_in
from jaild.cli._common import harmless, run_as_json, write_all
from jaild.client import Client
from jaild.client.in_order import InOrder, Window
from jaild.client.programs import Defaults, Runner
from jaild.errors import JaildError

_REFUSED = "refused"


class _Result(NamedTuple):
    status: str
    json: bytes
    problem: str = ""


async def run_batch(
    client: Client, path: str, language: str | None, defaults: Defaults, concurrency: int | None
) -> int:
    tally: Counter[str] = Counter()
    work, window = partial(_run, Runner(client, language, defaults)), Window(concurrency, _size)
    with _opened(path) as file:
        await client.identify()  # with no supervisor, one error is of more use than one for each line
        began, first_problem = time.monotonic(), ""
        try:
            with _progress(file) as advance:
                async for result in InOrder(work, lines_of(file.fileno()), window):
                    if advance and sys.stdout.isatty():
                        print(result.json.decode())  # which the bar makes way for
                    else:
                        await write_all(1, result.json + b"\n")
                    tally[result.status] += 1
                    first_problem = first_problem or result.problem
                    if advance:
                        advance(_counts(tally))
        except BrokenPipeError:  # as in `jaild run … | head`
            return 141
        except OSError as error:
            cure = "Put that right, and run the lines that have no result."
            raise JaildError("invalid_argument", f"The batch stopped: {error.strerror}. {cure}") from None
        finally:
            click.echo(f"jaild: {_summary(tally, time.monotonic() - began)}", err=True)
    if first_problem:
        click.echo(f"jaild: The first refusal: {harmless(first_problem)}", err=True)
    return int(_REFUSED in tally)


async def _run(runner: Runner, line: Line) -> _Result:
    given = {}
    try:
        given = object_in(line)
        run = await runner.run(program_in(given))
    except JaildError as error:
        run = error
    names = {"line": line.number, "id": given.get("id")}
    if not isinstance(run, JaildError):
        run.notes += notes_on(given)
        return _Result(run.status, msgspec.json.encode(names | run_as_json(run)))
    problem = f"line {line.number}: {run.message}"
    refusal = {"status": _REFUSED, "error": {"code": run.code, "message": problem}}
    return _Result(_REFUSED, msgspec.json.encode(names | refusal), problem)


def _size(result: _Result) -> int:
    return len(result.json)


def _opened(path: str) -> BinaryIO:
    try:
        return open(0 if path == "-" else path, "rb", closefd=path != "-")
    except OSError as error:
        raise JaildError("not_found", f"Cannot read {harmless(path)}: {error.strerror}.") from None


def _counts(tally: Counter[str]) -> str:
    return ", ".join(f"{count} {status}" for status, count in tally.most_common())


def _summary(tally: Counter[str], seconds: float) -> str:
    if not (total := tally.total()):
        return "0 programs."
    return f"{total} program{'s' * (total > 1)} in {seconds:.1f} s ({total / seconds:.1f} a second): {_counts(tally)}."


@contextmanager
def _progress(file: BinaryIO) -> Iterator[Callable[[str], None] | None]:
    """Yields what counts one more result, if there is a bar."""
    if not sys.stderr.isatty() or file.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    total = None
    if file.seekable():
        start = file.tell()
        total = sum(not line.isspace() for line in file)
        os.lseek(file.fileno(), start, os.SEEK_SET)
    times = progress.TimeElapsedColumn(), progress.TimeRemainingColumn()
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), *times, "{task.description}"
    console = Console(stderr=True, soft_wrap=True)
    with progress.Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total)
        yield lambda counts: bar.update(task, advance=1, description=counts)
