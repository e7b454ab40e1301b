"""Fits a run's result to what clients take. Overdrawn text goes first, and then the middle of each stream."""

from contextlib import suppress

from jaild.client import Output, RunResult
from jaild.errors import JaildError
from jaild.frontend.mcp import overdrawn, room
from jaild.frontend.mcp.tool import LARGEST_RESULT, Invocation, Json
from jaild.policy.sizes import Size

# A shorter stream is never cut: two of them fit even at six characters a byte.
SAVE_OVER, SAVE_SCRATCH_OVER = 2800, 40_000

_SCRATCH_INLINE = 256 << 10
_FILE_NAMES = 6000  # their share, however long the streams are
_STDOUT_END = 2500
_STREAMS = ("stdout", "stderr")


async def shorten(call: Invocation, run: RunResult, result: Json, *, scratch: bool = False) -> Json:
    """`result` has the streams as the supervisor gave them."""
    streams = dict(zip(_STREAMS, (run.stdout, run.stderr), strict=True))
    budget = LARGEST_RESULT - 1000 if scratch else room.RESULT
    may_read = not scratch and run.status != "cancelled"  # reading a saved file starts a session
    notes = list(result["notes"])
    result = result | {"notes": room.fit_notes(notes)}
    if room.cost(result) > budget - _STDOUT_END or any(output.truncated for output in streams.values()):
        too_long = room.cost(result) > budget - _STDOUT_END and not await _operator_wants_more(call, run, scratch)
        for name, output in streams.items():
            if (output.truncated or too_long) and (plain := await _without_overdrawn(call, output, may_read)):
                streams[name] = plain
                notes.append(
                    f"Text that was drawn over, such as a progress bar's earlier states, is left out of {name}."
                )
        if too_long:
            spare = budget - _STDOUT_END - room.NOTES
            spare -= room.cost(result | dict.fromkeys(("notes", "filesChanged", *_STREAMS), "")) + 100
            spare -= _cut_file_names(result, notes, spare - sum(room.cost(each.text) for each in streams.values()))
            share = room.fair_share([room.cost(each.text) for each in streams.values()], spare)
            streams = {name: overdrawn.within(output, share) for name, output in streams.items()}
        for (name, shown), whole in zip(streams.items(), (run.stdout, run.stderr), strict=True):
            if shown is not whole:
                result |= {name: shown.text, f"{name}Truncated": True, f"{name}File": whole.file}
                notes += [] if whole.truncated else [_cut_note(name, whole)]
        result["notes"] = room.fit_notes(notes)
    return _cause_at_the_ends(result)


async def _operator_wants_more(call: Invocation, run: RunResult, scratch: bool) -> bool:
    usual = _SCRATCH_INLINE if scratch else room.DEFAULT_INLINE
    if any(len(output.head) + len(output.tail) > usual for output in (run.stdout, run.stderr)):
        return True
    if run.stdout.truncated or run.stderr.truncated:
        return False
    with suppress(JaildError):
        inline = (await call.client.session(user=call.user, start=False)).limits["inline_output"]
        return min(inline, call.options.max_output or inline) > usual
    return False


async def _without_overdrawn(call: Invocation, output: Output, may_read: bool) -> Output | None:
    """If neither end was redrawn, both stay as they are, whatever lies between."""
    inline = output.head + output.tail
    if not output.file or not overdrawn.REDRAWS.search(inline):
        return None

    async def read(offset: int, length: int) -> bytes:
        if not output.truncated:
            return inline[offset : offset + length]
        return (await call.client.read_file(str(output.file), user=call.user, offset=offset, length=length)).data

    if may_read or not output.truncated:
        with suppress(JaildError):
            return await overdrawn.both_ends(read, 0, output.size, len(inline))
    return None


def _cut_file_names(result: Json, notes: list[str], spare: int) -> int:
    """Returns the room that they take."""
    names = result.get("filesChanged", [])
    kept = room.most(len(names), max(spare, _FILE_NAMES), lambda n: names[:n])
    if kept < len(names):
        result["filesChanged"] = names[:kept]
        notes.append(f"filesChanged has room for only {kept} of {len(names)} names; list_files shows every file.")
    return room.cost(names[:kept])


def _cut_note(name: str, whole: Output) -> str:
    rest = "The output store had no room for the rest; write it to a file in the workspace instead."
    if whole.file:
        rest = f"All of it is in {whole.file}: use read_file or grep."
    return f"{name} was {Size(whole.size)}, and is shortened to fit the result. {rest}"


def _cause_at_the_ends(result: Json) -> Json:
    """Some clients keep only the two ends of a long error: so the verdict comes first, and the streams last.

    A long stderr pushes out the end of stdout, where test runners put their failures, so that is repeated.
    """
    first = {key: result[key] for key in ("status", "exitCode", "signal", "notes")}
    last = {key: result[key] for key in _STREAMS}
    stdout = result["stdout"]
    hidden = stdout and room.cost(result["stderr"]) > room.ERROR_END - _STDOUT_END
    if result["status"] != "ok" and hidden and room.cost(result) > 2 * room.ERROR_END:
        spare = min(_STDOUT_END, room.ERROR_END - room.cost(first)) - 20
        first["stdoutEnd"] = stdout[len(stdout) - room.most(len(stdout), spare, lambda n: stdout[len(stdout) - n :]) :]
    return first | {key: value for key, value in result.items() if key not in first and key not in last} | last
