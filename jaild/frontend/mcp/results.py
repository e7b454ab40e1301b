"""Results as the JSON that docs/tools.md describes."""

import functools
import re
from typing import Any

from jaild.client import JobInfo, RunResult
from jaild.frontend.mcp.tool import Json, fields
from jaild.frontend.timestamps import timestamp

RUN_FIELDS = fields(
    status="string",
    exitCode="integer|null",
    signal="string|null",
    stdout="string",
    stderr="string",
    notes="array",
    usage="object",
    stdoutTruncated="boolean",
    stdoutBytes="integer",
    stdoutFile="string|null",
    stderrTruncated="boolean",
    stderrBytes="integer",
    stderrFile="string|null",
)


def run_result(run: RunResult) -> Json:
    usage = run.usage
    result: Json = {
        "status": run.status,
        "exitCode": run.exit_code,
        "signal": run.signal,
        "stdout": run.stdout.text,
        "stderr": run.stderr.text,
        "notes": run.notes,
        "usage": {"wallMs": usage.wall_ms, "cpuMs": usage.cpu_ms, "peakMemoryBytes": usage.peak_memory_bytes},
    }
    for name, output in (("stdout", run.stdout), ("stderr", run.stderr)):
        file = output.file if output.truncated else None
        result |= {f"{name}Truncated": output.truncated, f"{name}Bytes": output.size, f"{name}File": file}
    return result


def workspace_run_result(run: RunResult) -> Json:
    return run_result(run) | {"filesChanged": run.files_changed or []}


def job_summary(job: JobInfo) -> Json:
    common = {"jobId": job.id, "status": job.status, "exitCode": job.exit_code, "started": timestamp(job.started)}
    if job.context is not None:
        return common | {"name": job.context, "language": job.command}
    return common | {"command": job.command, "pty": job.terminal is not None, "ports": list(job.ports)}


def snake_case(value: Any) -> Any:
    return {_snake(key): snake_case(item) for key, item in value.items()} if isinstance(value, dict) else value


@functools.cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", name)
