"""Tells the model how a person gets a file out of a workspace, or opens a port of a job."""

import os
import re
import shlex

from jaild import accounts, locations
from jaild.client import JobInfo
from jaild.errors import JaildError
from jaild.frontend.mcp.tool import Invocation

# What is made for a person to open. Code, data and images are mostly the model's own.
_DOCUMENT = re.compile(r"(?i)(?!.*(?:^|/)\.).{1,200}\.(?:xlsx?|docx?|pptx?|od[tsp]|pdf|epub|zip|mp[34]|wav)")


async def in_general(call: Invocation) -> list[str]:
    return [await _to_get(call, "PATH"), await _to_open(call, ["PORT"])]


async def of_files(call: Invocation, paths: list[str]) -> list[str]:
    documents = [path for path in paths if _DOCUMENT.fullmatch(path) and path.isprintable()]
    return [await _to_get(call, documents[0])] if documents else []


async def of_job(call: Invocation, job: JobInfo) -> list[str]:
    return [await _to_open(call, [str(port) for port in job.ports])] if job.ports and job.status == "running" else []


async def _to_get(call: Invocation, path: str) -> str:
    if call.request is not None and (not call.options.tools or "file_link" in call.options.tools):
        return "A person cannot open a workspace path. To give them a file, or to get one from them, call file_link."
    command = await _command(call, "cp", f":{path}", ".")
    return f"A person cannot open a workspace path. To get a file, they run {command}."


async def _to_open(call: Invocation, ports: list[str]) -> str:
    command = await _command(call, "forward", *ports)
    return f"A person reaches a job's port only while they run {command}. Then it is http://127.0.0.1:{ports[0]}/."


async def _command(call: Invocation, name: str, *arguments: str) -> str:
    """With every flag that it takes to find this workspace from a fresh terminal."""
    try:
        tenant = (await call.client.identify()).tenant
    except JaildError:  # the supervisor is stopping, which must not cost the caller a result
        tenant = accounts.FRONT_END
    own_account = call.request is None and tenant != accounts.FRONT_END
    flags = {
        "--socket": call.client.socket != locations.SOCKET and os.path.abspath(call.client.socket),
        "--tenant": not own_account and tenant != accounts.FRONT_END and tenant,
        "--user": call.user,
        "--workspace": call.workspace,
    }
    words = [word for flag, value in flags.items() if value for word in (flag, value)]
    command = shlex.join(["sudo"] * (not own_account) + ["jaild", name, *words, *arguments])
    return f"`{command}` on jaild's host"
