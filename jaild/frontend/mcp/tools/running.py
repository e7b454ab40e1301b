"""execute_code, run_shell_command and eval_code."""

from functools import partial
from typing import Any

from jaild.client import RunResult
from jaild.frontend.mcp import cell_order, dead_ends, handover, images, room
from jaild.frontend.mcp.dead_ends import Evidence
from jaild.frontend.mcp.results import RUN_FIELDS, run_result, snake_case, workspace_run_result
from jaild.frontend.mcp.shortening import SAVE_OVER, SAVE_SCRATCH_OVER, shorten
from jaild.frontend.mcp.tool import Invocation, Json, Outcome, Parameter, Tool, fields
from jaild.protocol.identity import MAIN

_SHELLS = ("bash", "sh")
_HIDDEN_IMAGES = "If you cannot see this result's images, use execute_code or read_file, which every client shows."
_IMAGE_PATH = 500

COMMAND = Parameter("string", "Passed to bash as written; it may span lines.", required=True)
DIRECTORY = Parameter("string", "An existing workspace directory.")
_CODE = Parameter("string", "The whole program.", required=True)
_LANGUAGE = Parameter("string", "python, node, typescript, bash, go, sql and more: see list_languages.", required=True)
_STDIN = Parameter("string", "The program's standard input.")
_TIMEOUT = Parameter("number", "Time limit. Default: usually 30.", minimum=0.001)


async def _run(call: Invocation, code: str, language: str | None, timeout: float | None, **more: Any) -> RunResult:
    call.options.require_execution(language)
    return await call.client.run(
        code,
        language,
        user=call.user,
        stdin=call.arguments.get("stdin", ""),
        timeout=timeout or call.options.timeout,
        max_timeout=call.options.max_timeout,
        max_inline=call.options.max_output,
        save_over=SAVE_SCRATCH_OVER if more.get("scratch") else SAVE_OVER,
        **more,
    )


async def _run_in_workspace(call: Invocation, code: str, language: str | None) -> tuple[RunResult, Json]:
    given = call.arguments
    filename, directory, context = (given.get(name) or None for name in ("filename", "working_directory", "context"))
    timeout = given.get("timeout_seconds")
    run = partial(_run, call, code, language, timeout, filename=filename, working_directory=directory, context=context)
    if context is None:
        return await run(), {}
    ran = await cell_order.in_turn((call.sender, call.user, call.workspace or MAIN, context), run)
    return ran, {"context": context, "contextFresh": ran.context_fresh}


async def _report(
    call: Invocation, run: RunResult, result: Json, *, shows_files: bool = False, scratch: bool = False
) -> Outcome:
    given = call.arguments
    seen = Evidence(
        given.get("code") or given.get("command", ""),
        run.language in _SHELLS,
        run.status,
        run.exit_code,
        result["stdout"],
        result["stderr"],
        context=given.get("context"),
        context_outdated=run.context_outdated,
        scratch=scratch,
    )
    gallery = await images.of_run(call, run, every_file=shows_files)
    result["notes"] = run.notes + await dead_ends.notes(call, seen) + gallery.notes
    if run.status == "ok" and run.files_changed:
        result["notes"] += await handover.of_files(call, run.files_changed)
    if gallery.blocks:
        result["images"] = [
            each | {"path": each["path"] and room.clip(each["path"], _IMAGE_PATH)} for each in gallery.described
        ]
        result["notes"] += [] if shows_files else [_HIDDEN_IMAGES]
    result = await shorten(call, run, result, scratch=scratch)
    return Outcome(result, run.status != "ok", gallery.blocks)


async def _execute_code(call: Invocation) -> Outcome:
    given = call.arguments
    run, more = await _run_in_workspace(call, given["code"], given["language"])
    more |= {"filename": given.get("filename") or None, "filepath": run.filepath}
    return await _report(call, run, workspace_run_result(run) | more, shows_files=True)


async def _run_shell_command(call: Invocation) -> Outcome:
    run, more = await _run_in_workspace(call, call.arguments["command"], None)
    return await _report(call, run, workspace_run_result(run) | more)


async def _eval_code(call: Invocation) -> Outcome:
    given = call.arguments
    timeout = given.get("timeout_seconds") or given.get("timeout") or given.get("timeout_ms", 0) / 1000
    run = await _run(call, given["code"], given["language"], timeout, scratch=True)
    more = {"language": run.language, "exitCode": None if run.signal else run.exit_code}
    outcome = await _report(call, run, run_result(run) | more, scratch=True)
    outcome.result = snake_case(outcome.result)
    return outcome


TOOLS = (
    Tool(
        "execute_code",
        "Run code in the workspace",
        "Run a program in a fresh sandbox, in your persistent workspace, whose files it can import. Variables and "
        "processes do not last, unless you name a `context`. Print what you want to see. Python has current numpy, "
        "pandas, scipy, matplotlib, pyarrow, pillow, openpyxl and requests; plt.show() returns the figure. There is "
        "no network unless get_session_info lists allowed hosts. Read `notes`: they say what went wrong and what to "
        "do. For a server, or work that takes minutes, use start_job.",
        {
            "code": _CODE,
            "language": _LANGUAGE,
            "filename": Parameter("string", "Also save the code at this workspace path, replacing any file."),
            "working_directory": DIRECTORY,
            "timeout_seconds": _TIMEOUT,
            "stdin": _STDIN,
            "context": Parameter(
                "string",
                "Any name. Calls with the same name share one live python (IPython: display, %magics, !commands, "
                "await), node or bash, as in a notebook. A last expression's value is printed.",
            ),
        },
        _execute_code,
        output=None,
        runs_code=True,
        large=True,
    ),
    Tool(
        "run_shell_command",
        "Run a shell command",
        "Run a bash command or script in a fresh sandbox, in your persistent workspace. It has git, rg, jq, curl, "
        "make, pip, uv and npm, but no root, and no network unless get_session_info lists allowed hosts. Without a "
        "`context`, cd, variables and /tmp are gone by the next call, and background processes are killed (use "
        "start_job). Long output is shortened, and saved whole in the file that the result names.",
        {
            "command": COMMAND,
            "working_directory": DIRECTORY,
            "timeout_seconds": _TIMEOUT,
            "stdin": _STDIN,
            "context": Parameter("string", "Any name. Calls with the same name share one live bash."),
        },
        _run_shell_command,
        output=RUN_FIELDS | fields(filesChanged="array"),
        runs_code=True,
        large=True,
    ),
    Tool(
        "eval_code",
        "Evaluate a snippet",
        "Run a self-contained snippet in an empty, throwaway sandbox: it sees no workspace file and keeps nothing. "
        "Print what you want to see. To read or keep files, use execute_code.",
        {
            "language": _LANGUAGE,
            "code": _CODE,
            "stdin": _STDIN,
            "timeout_seconds": _TIMEOUT,
            "timeout": Parameter("number", "The same as timeout_seconds.", minimum=0.001),
            "timeout_ms": Parameter("number", "The same, in milliseconds.", minimum=1),
        },
        _eval_code,
        output=snake_case(RUN_FIELDS) | fields(language="string"),
        in_workspace=False,
        runs_code=True,
        large=True,
    ),
)
