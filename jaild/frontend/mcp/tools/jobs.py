"""start_job, read_job, write_job and stop_job."""

from jaild.frontend.mcp.job_reader import JobReader, offset_of
from jaild.frontend.mcp.tool import Invocation, Outcome, Parameter, Tool, fields
from jaild.frontend.mcp.tools.running import COMMAND, DIRECTORY
from jaild.protocol.operations import MAX_WAIT

TERMINAL_SIZE = (40, 120)
_WAIT_FOR_SECONDS = 20
_ANSWER_SECONDS = 1

_JOB_ID = Parameter("string", "From start_job.", required=True)
_WAITING = {
    "wait_for": Parameter("string", "Return once it prints this plain text, or ends."),
    "wait_seconds": Parameter(
        "number", f"For new output, or for wait_for (default then: {_WAIT_FOR_SECONDS}). At most {MAX_WAIT}.", minimum=0
    ),
}
_JOB_FIELDS = fields(
    jobId="string",
    status="string",
    exitCode="integer|null",
    output="string",
    nextCursor="string",
    moreOutput="boolean",
    notes="array",
    matched="boolean",
    screen="string",
)


async def _follow(call: Invocation, reader: JobReader, default_wait: float = 0) -> Outcome:
    text = call.arguments.get("wait_for")
    seconds = call.arguments.get("wait_seconds", _WAIT_FOR_SECONDS if text else default_wait)
    longest = min(MAX_WAIT, call.options.max_timeout or MAX_WAIT)
    if call.arguments.get("wait_seconds", 0) > longest:
        reader.notes.append(f"wait_seconds was clamped to the maximum of {longest:g}.")
    seconds = min(seconds, longest)
    await reader.open(refuse_stale=bool(call.arguments.get("cursor")))
    await (reader.wait_for(text, seconds) if text else reader.wait(seconds))
    return Outcome(await reader.result())


async def _start_job(call: Invocation) -> Outcome:
    given = call.arguments
    call.options.require_execution(None)
    async with call.client.starting_job(
        given["command"],
        user=call.user,
        working_directory=given.get("working_directory") or None,
        timeout=given.get("timeout_seconds"),
        terminal=TERMINAL_SIZE if given.get("pty") else None,
        ports=tuple(given.get("ports", ())),
    ) as job:
        return await _follow(call, JobReader(call, job.id, 0))


async def _read_job(call: Invocation) -> Outcome:
    job_id, cursor = call.arguments["job_id"], call.arguments.get("cursor")
    return await _follow(call, JobReader(call, job_id, offset_of(job_id, cursor) if cursor else 0))


async def _write_job(call: Invocation) -> Outcome:
    given = call.arguments
    call.options.require_execution(None)
    before = await call.client.write_job(given["job_id"], given["input"], user=call.user, eof=given.get("eof", False))
    reader = JobReader(call, before.id, before.end)
    reader.note_unread()
    return await _follow(call, reader, _ANSWER_SECONDS)


async def _stop_job(call: Invocation) -> Outcome:
    job = await call.client.stop_job(call.arguments["job_id"], user=call.user)
    reader = JobReader(call, job.id, 0)
    await reader.open()
    await reader.skip_to_last_page()
    return Outcome(await reader.result())


TOOLS = (
    Tool(
        "start_job",
        "Start a background job",
        "Start a bash command that outlasts this call: a server, a long build, or a program that you "
        "talk to with write_job. It has its own sandbox in your workspace. Pass `wait_for` to return when it prints "
        "some text, instead of polling. Do not end the command with &: the job ends when its main process does.",
        {
            "command": COMMAND,
            "working_directory": DIRECTORY,
            "timeout_seconds": Parameter("number", "Time limit. Default: usually 3600.", minimum=0.001),
            "pty": Parameter("boolean", "Give it a terminal, for prompts and full-screen programs. Adds `screen`."),
            "ports": Parameter(
                "array",
                "TCP ports that the job listens on. Your other calls reach only these, on localhost.",
                minimum=1024,
                maximum=65535,
            ),
            **_WAITING,
        },
        _start_job,
        output=_JOB_FIELDS,
        large=True,
        runs_code=True,
    ),
    Tool(
        "read_job",
        "Read a job's output",
        "Read a page of a job's output (stdout and stderr together) and its status. Pass the last `nextCursor` to "
        "get only what is new, and `wait_for` or `wait_seconds` to wait instead of polling.",
        {
            "job_id": _JOB_ID,
            "cursor": Parameter("string", "An earlier nextCursor. Default: the start."),
            "exact": Parameter("boolean", "Keep overdrawn progress text."),
            **_WAITING,
        },
        _read_job,
        output=_JOB_FIELDS,
        large=True,
        read_only=True,
    ),
    Tool(
        "write_job",
        "Send input to a job",
        "Send text to a job's input, and get the output that follows (read_job has what came before). End a line "
        "with \\n. A terminal takes keys too (\\u0003 is Ctrl-C) and echoes them, so choose a `wait_for` that is not "
        "in your input.",
        {
            "job_id": _JOB_ID,
            "input": Parameter("string", "Sent exactly as given. It may be empty.", required=True),
            "eof": Parameter("boolean", "End the job's input after this."),
            **_WAITING,
        },
        _write_job,
        output=_JOB_FIELDS,
        large=True,
        runs_code=True,
    ),
    Tool(
        "stop_job",
        "Stop a job or context",
        "Kill a job or a context with all of its processes, and get the end of its output. Workspace files stay.",
        {"job_id": _JOB_ID},
        _stop_job,
        output=_JOB_FIELDS,
        large=True,
        idempotent=True,
    ),
)
