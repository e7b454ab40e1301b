import os
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

import click
import trio

from jaild import locations
from jaild.cli._batch import run_batch
from jaild.cli._common import (
    harmless,
    json_option,
    policy_option,
    print_json,
    run_as_json,
    unshown_figures,
    user_option,
    with_client,
    workspace_option,
    write_all,
)
from jaild.client import Client
from jaild.errors import JaildError
from jaild.policy.languages import Language, Languages
from jaild.protocol.operations import MAX_CODE


@click.command("run")
@click.option("-l", "--language", metavar="LANG", help="Default: from the file's extension, and bash for -c and -.")
@click.option("-c", "--code", metavar="CODE", help="The program itself.")
@click.option("--timeout", type=click.FloatRange(min=0, min_open=True), metavar="S", help="Default: the policy's.")
@click.option("--scratch", is_flag=True, help="Run in an empty, throwaway folder in place of the workspace.")
@click.option("--batch", metavar="FILE", help="Run each program in this file of JSON Lines; - is stdin.")
@click.option(
    "-j",
    "--concurrency",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="How many of a batch run at once.  [default: one for each CPU, and at least 4]",
)
@policy_option
@user_option
@workspace_option
@json_option
@click.argument("file", required=False)
@with_client
async def command(
    client: Client,
    language: str | None,
    code: str | None,
    timeout: float | None,
    scratch: bool,
    batch: str | None,
    concurrency: int | None,
    user: str | None,
    workspace: str | None,
    as_json: bool,
    file: str | None,
) -> int:
    """Run one program in a jail, in a workspace, or a batch of programs.

    FILE is on this host; - reads the program from stdin. Output, input and the exit code pass through. The exit
    code is 124 after a time-out, and 125 if jaild itself fails.

    With --batch, each line is an object with "code", and perhaps "language", "stdin", "timeout" and an "id" that
    comes back. The flags are their defaults. Results are JSON Lines in the same order. The exit code is 1 if a line
    was refused, and 0 if all ran, however they ended.

    \b
      jaild run -l python -c 'print(6 * 7)'
      echo 21 | jaild run double.go
      sudo jaild run --batch programs.jsonl -l python --policy batch > results.jsonl
    """
    if [code, file, batch].count(None) != 2:
        cure = "a FILE, -c CODE, or - to read it from stdin. Or give many, with --batch FILE alone."
        raise JaildError("invalid_argument", f"Give one program: {cure}")
    client = client.with_workspace(workspace)
    if batch is not None:
        return await run_batch(
            client, batch, language, {"user": user, "timeout": timeout, "scratch": scratch}, concurrency
        )
    if concurrency is not None:
        raise JaildError("invalid_argument", "--concurrency is for a batch. Add --batch FILE, or leave it out.")
    if file is not None and file != "-" and language is None:
        found = language_of(file, Languages(locations.OPERATOR_LANGUAGES))
        if found is None:
            raise JaildError("invalid_argument", f"The name {harmless(file)} shows no language. Name one with -l.")
        language = found.name
    try:
        result = await client.run(
            os.fsencode(code) if code is not None else _read(file or "-"),
            language,
            user=user,
            stdin=b"" if file == "-" else _stdin(),
            timeout=timeout,
            scratch=scratch,
            on_output=None if as_json else write_all,
        )
    except BrokenPipeError:  # as in `jaild run … | head`
        return 141
    if as_json:
        print_json(run_as_json(result))
    else:
        for note in result.notes + unshown_figures(result):
            click.echo(f"jaild: {harmless(note)}", err=True)
    return 124 if result.status == "timeout" else result.exit_code or int(result.status != "ok")


def language_of(path: str, known: Languages) -> Language | None:
    extension = os.path.splitext(path)[1].lower()
    candidates = [language for language in known.all.values() if extension in language.extensions]
    return min(candidates, key=lambda language: language.secondary, default=None)


def _read(file: str) -> bytes:
    try:
        with open(0 if file == "-" else file, "rb", closefd=file != "-") as source:
            code = source.read(MAX_CODE + 1)
    except OSError as error:
        raise JaildError("not_found", f"Cannot read {harmless(file)}: {error.strerror}.") from None
    if len(code) > MAX_CODE:
        raise JaildError(
            "too_large", f"The program is over the {MAX_CODE >> 20} MiB limit. Copy it in with `jaild cp`."
        )
    return code


async def _stdin() -> AsyncIterator[bytes]:
    with suppress(OSError):  # closed, or a terminal that is not ours
        while sys.stdin is not None:
            with suppress(PermissionError):  # a file is always ready
                await trio.lowlevel.wait_readable(0)
            if not (data := os.read(0, 1 << 16)):
                return
            yield data
