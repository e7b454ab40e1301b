"""get_session_info, stop_session and list_languages."""

import msgspec

from jaild.frontend.mcp import handover
from jaild.frontend.mcp.results import job_summary
from jaild.frontend.mcp.tool import Invocation, Outcome, Parameter, Tool, fields
from jaild.frontend.timestamps import timestamp

_HOW_TO_USE_SECRETS = (
    "Each secret's name is an environment variable that holds a placeholder. Use it as the key itself, in a header or "
    "as a password: over HTTPS to that secret's hosts, jaild puts the real value in."
)


async def _get_session_info(call: Invocation) -> Outcome:
    session, options = await call.client.session(user=call.user), call.options
    limits = session.limits
    limits["max_timeout"] = min(limits["max_timeout"], options.max_timeout or limits["max_timeout"])
    limits["timeout"] = min(options.timeout or limits["timeout"], limits["max_timeout"])
    limits["inline_output"] = min(limits["inline_output"], options.max_output or limits["inline_output"])
    return Outcome(
        {
            "sessionId": session.id,
            "workspace": session.workspace,
            "status": "running",
            "created": timestamp(session.created),
            "limits": limits,
            "disk": {"usedBytes": session.disk_used, "freeBytes": session.disk_free, "quotaBytes": session.disk_quota},
            "system": {"image": session.image or None, "writable": session.writable_system},
            "network": {"allow": list(session.allowed_hosts)},
            "secrets": [{"name": name, "hosts": list(hosts)} for name, hosts in session.secrets.items()],
            "mounts": [{"path": path, "readOnly": True} for path in session.mounts],
            "jobs": [job_summary(job) for job in session.jobs if job.context is None],
            "contexts": [job_summary(job) for job in session.jobs if job.context and job.status == "running"],
            "workspaceName": session.workspace_name,
            "workspaces": [{"name": each.name, "created": timestamp(each.created)} for each in session.workspaces],
            "snapshots": [
                {"name": each.name, "created": timestamp(each.created), "workspace": each.workspace}
                for each in session.snapshots
            ],
            "notes": await handover.in_general(call) + [_HOW_TO_USE_SECRETS] * bool(session.secrets),
        }
    )


async def _stop_session(call: Invocation) -> Outcome:
    session_id, reset = call.arguments.get("session_id") or None, bool(call.arguments.get("reset_system"))
    stopped = await call.client.stop_session(user=call.user, session_id=session_id, reset_system=reset)
    return Outcome({"stopped": stopped.stopped, "sessionId": stopped.session_id})


async def _list_languages(call: Invocation) -> Outcome:
    allowed = call.options.languages
    languages = [each for each in await call.client.languages(user=call.user) if not allowed or each.name in allowed]
    return Outcome({"languages": msgspec.to_builtins(languages)})


TOOLS = (
    Tool(
        "get_session_info",
        "Show the session",
        "Show your workspace's path and free space, the limits (in seconds and bytes), the hosts that code may "
        "reach, secrets, shared read-only folders, its jobs and contexts, and your snapshots and workspaces.",
        {},
        _get_session_info,
        output=fields(
            sessionId="string",
            workspace="string",
            status="string",
            created="string",
            limits="object",
            disk="object",
            system="object",
            network="object",
            secrets="array",
            mounts="array",
            jobs="array",
            contexts="array",
            workspaceName="string",
            workspaces="array",
            snapshots="array",
            notes="array",
        ),
        read_only=True,
    ),
    Tool(
        "stop_session",
        "Stop the session",
        "End the workspace's calls, jobs and contexts; files stay. You need not: an unused session stops by itself.",
        {
            "session_id": Parameter("string", "Stop only if this is the session's id."),
            "reset_system": Parameter("boolean", "Also discard what sudo installed."),
        },
        _stop_session,
        output=fields(stopped="boolean", sessionId="string|null"),
        idempotent=True,
    ),
    Tool(
        "list_languages",
        "List languages",
        "List the languages with their aliases, whether each is installed, its version, and its libraries with theirs.",
        {},
        _list_languages,
        output=fields(languages="array"),
        in_workspace=False,
        read_only=True,
    ),
)
