"""execute_code, run_shell_command and eval_code."""

from functools import partial
from typing import Any

from jaild.client import RunResult
from jaild.frontend.mcp import cell_order, images
from jaild.frontend.mcp.results import RUN_FIELDS, run_result, snake_case, workspace_run_result
from jaild.frontend.mcp.tool import Invocation, Json, Outcome, Parameter, Tool, fields

_CODE = Parameter("string", "The whole program, as it would be saved in a file.", required=True)
_LANGUAGE = Parameter(
    "string",
    "python, node, typescript, bash, go, rust, sql, c, java and more; list_languages shows what is installed.",
    required=True,
)
_STDIN = Parameter("string", "Text for the program's standard input. Without it, input ends at once.")
_DIRECTORY = Parameter("string", "An existing directory of the workspace. Default: its root, or where the context is.")
_TIMEOUT = Parameter(
    "number", "Seconds before the run is stopped. Default: 30, unless the policy differs.", minimum=0.001
)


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
        **more,
    )


async def _run_in_workspace(call: Invocation, code: str, language: str | None) -> tuple[RunResult, Json]:
    given = call.arguments
    filename, directory, context = (given.get(name) or None for name in ("filename", "working_directory", "context"))
    timeout = given.get("timeout_seconds")
    run = partial(_run, call, code, language, timeout, filename=filename, working_directory=directory, context=context)
    if context is None:
        return await run(), {}
    ran = await cell_order.in_turn((call.client, call.user, context), run)
    return ran, {"context": context, "contextFresh": ran.context_fresh}


async def _execute_code(call: Invocation) -> Outcome:
    given = call.arguments
    run, more = await _run_in_workspace(call, given["code"], given["language"])
    result = workspace_run_result(run) | {"filename": given.get("filename") or None, "filepath": run.filepath} | more
    gallery = await images.of_run(call, run)
    result["notes"] = run.notes + gallery.notes
    if gallery.blocks:
        result["images"] = gallery.described
    return Outcome(result, run.status != "ok", gallery.blocks)


async def _run_shell_command(call: Invocation) -> Outcome:
    run, more = await _run_in_workspace(call, call.arguments["command"], None)
    return Outcome(workspace_run_result(run) | more, run.status != "ok")


async def _eval_code(call: Invocation) -> Outcome:
    given = call.arguments
    timeout = given.get("timeout_seconds") or given.get("timeout") or given.get("timeout_ms", 0) / 1000
    run = await _run(call, given["code"], given["language"], timeout, scratch=True)
    result = snake_case(run_result(run)) | {
        "language": run.language,
        "exit_code": None if run.signal else run.exit_code,
    }
    return Outcome(result, run.status != "ok")


TOOLS = (
    Tool(
        "execute_code",
        "Run code in the workspace",
        "Run a program in a fresh sandbox whose working directory is your persistent workspace. Files stay between "
        "calls; variables and processes do not, unless you name a `context`. Print what you want to see. Python has "
        "numpy, pandas, requests, matplotlib and openpyxl, and plt.show() returns the figure as an image. Code can "
        "import the workspace's files. There is no network unless get_session_info lists allowed hosts. When "
        "`status` is not ok, read `notes`: they name the limit that was hit and what to do. For a server, or work "
        "that takes minutes, use start_job.",
        {
            "code": _CODE,
            "language": _LANGUAGE,
            "filename": Parameter("string", "Also save the code in the workspace at this path, replacing any file."),
            "working_directory": _DIRECTORY,
            "timeout_seconds": _TIMEOUT,
            "stdin": _STDIN,
            "context": Parameter(
                "string",
                "Any name. Calls with the same name share one live python, node or bash interpreter, as in a "
                "notebook: load data once, then ask many questions. A last expression's value is printed.",
            ),
        },
        _execute_code,
        output=None,
        runs_code=True,
    ),
    Tool(
        "run_shell_command",
        "Run a shell command",
        "Run a bash command or script in a fresh sandbox, in your persistent workspace. git, curl, pip and npm are "
        "there, but no root and no network unless get_session_info lists allowed hosts. Only workspace files last: "
        "cd, variables and /tmp are gone by the next call, and background processes are killed (use start_job for "
        "those). Long output is shortened, and saved whole in the file that the result names.",
        {
            "command": Parameter("string", "Passed to bash exactly as written; it may span lines.", required=True),
            "working_directory": _DIRECTORY,
            "timeout_seconds": _TIMEOUT,
            "stdin": _STDIN,
            "context": Parameter(
                "string", "Any name. Calls with the same name share one live bash, which keeps cd, variables and /tmp."
            ),
        },
        _run_shell_command,
        output=RUN_FIELDS | fields(filesChanged="array"),
        runs_code=True,
    ),
    Tool(
        "eval_code",
        "Evaluate a snippet",
        "Run a self-contained snippet in an empty, throwaway sandbox: it sees no workspace file and keeps nothing. "
        "Good for a calculation, or to check how a language behaves. Print what you want to see. To read or keep "
        "files, use execute_code.",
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
        runs_code=True,
    ),
)
