"""The ways in which the chaos run reaches a workspace. Each makes one request, and returns the fields of its record."""

import asyncio
import base64
import http.client
import json
import re
import shlex

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from jaild.frontend.token_spelling import for_e2b
from tests.cluster.chaos.history import Line
from tests.frontend.http.service import bearer
from tests.support import Result

_APPEND = """
append() {{ {{
    flock 3
    last=$(tail -n 1 log)
    line="$EPOCHREALTIME ${{last%% *}} $RIG_HOST {id}"
    echo "${{line/  / 0 }}" >&3
}} 3>>log; }}
"""


def _write(name):
    return _APPEND.format(id=name) + 'append && sync log && echo "${line/  / 0 }"'


def _refusal(reply):
    text = reply.body.decode(errors="replace")
    is_haproxy = text.startswith("<html>")
    return {"text": f"{reply.status} {text}", "answered": not is_haproxy, "nothing_ran": reply.status == 412}


def _outcome(result):
    if result.code:
        return {"text": result.text}
    notes = " ".join(result["notes"])
    if result["status"] != "ok":
        return {"text": f"{result['status']} {notes} {result['stderr']}"}
    return {"wrote": Line.all_in(result["stdout"])[0], "text": notes}


class McpWorkspace:
    def __init__(self, user, token, name="main"):
        self.user, self.name, self._token = user, name, token

    def write(self, endpoint, name):
        reply = self._post(endpoint, "run_shell_command", command=_write(name))
        return _outcome(reply.result) if reply.status == 200 else _refusal(reply)

    def download(self, endpoint, _):
        """The link is opened through the same endpoint, so behind HAProxy mostly on another host."""
        reply = self._post(endpoint, "file_link", filepath="log")
        if reply.status != 200:
            return _refusal(reply)
        if reply.result.code:
            return {"text": reply.result.text}
        notes = " ".join(reply.result.get("notes", ()))
        try:
            reply = endpoint.request("GET", reply.result["url"])
        except (OSError, http.client.HTTPException) as error:
            return {"text": f"{notes} {error!r}", "answered": False}
        if reply.status != 200:
            return (refusal := _refusal(reply)) | {"text": f"{notes} {refusal['text']}"}
        return {"read": Line.all_in(reply.body.decode().splitlines()[-1])[0], "text": notes}

    def keep_a_job_writing(self, endpoint, _):
        """A job asks nobody before it writes, so it shows whether a host that lost its lease stops its sessions."""
        loop = _APPEND.format(id="-") + "for _ in {1..400}; do append; sleep 0.3; done"
        reply = self._post(endpoint, "start_job", command=f"flock -n job.lock bash -c {shlex.quote(loop)}")
        if reply.status != 200:
            return _refusal(reply)
        return {"text": reply.result.text if reply.result.code else " ".join(reply.result["notes"])}

    def _post(self, endpoint, tool, **arguments):
        return endpoint.post(self._token, tool, workspace=self.name, **arguments)


class SdkWorkspace(McpWorkspace):
    """Through MCP's own Python client, which begins a session for each write."""

    def write(self, endpoint, name):
        if endpoint.machine:
            return super().write(endpoint, name)
        refusals = []
        try:
            result = asyncio.run(self._call(endpoint, {"command": _write(name), "workspace": self.name}, refusals))
        except Exception as error:  # the SDK has many, in groups
            return {
                "text": " ".join(refusals) or repr(error),
                "answered": bool(refusals) and "<html>" not in refusals[0],
            }
        return _outcome(Result(result.model_dump(by_alias=True, mode="json")))

    async def _call(self, endpoint, arguments, refusals):
        async def keep_refusal(response):
            if response.status_code >= 500:
                refusals.append((await response.aread()).decode())

        options = {"timeout": endpoint.timeout, "trust_env": False, "verify": False}  # no TLS, so load no CAs
        async with (
            httpx2.AsyncClient(headers=bearer(self._token), event_hooks={"response": [keep_refusal]}, **options) as web,
            Client(streamable_http_client(f"{endpoint.url}/mcp", http_client=web)) as client,
            asyncio.timeout(endpoint.timeout),
        ):
            return await client.call_tool("run_shell_command", arguments)


class Sandbox:
    """Through E2B's API."""

    _SECONDS = json.dumps({"timeout": 3000})

    def __init__(self, user, token, endpoint):
        self.user, self._key = user, {"X-API-Key": for_e2b(token)}
        reply = endpoint.request("POST", "/v2/sandboxes", self._key, self._SECONDS)
        assert reply.status == 201, reply.body
        self.name = reply.message["sandboxID"]
        self._headers = {"E2b-Sandbox-Id": self.name, "X-Access-Token": reply.message["envdAccessToken"]}

    def write(self, endpoint, name):
        message = json.dumps({"process": {"cmd": "/bin/bash", "args": ["-c", _write(name)]}}).encode()
        headers = self._headers | {"Content-Type": "application/connect+json"}
        reply = endpoint.request("POST", "/process.Process/Start", headers, len(message).to_bytes(5) + message)
        if reply.status != 200:
            return _refusal(reply)
        text = reply.body.decode(errors="replace")
        output = b"".join(map(base64.b64decode, re.findall(r'"stdout": ?"([^"]*)"', text))).decode()
        if output.endswith("\n"):
            return {"wrote": Line.all_in(output)[0]}
        text = " ".join(re.findall(r'{"error".*', text)) or repr(text)
        return {"text": text, "nothing_ran": "failed_precondition" in text}

    def extend(self, endpoint, _):
        reply = endpoint.request("POST", f"/sandboxes/{self.name}/timeout", self._key, self._SECONDS)
        return {} if reply.status < 300 else _refusal(reply)
