"""The commands that notes give to a person work as they are written."""

import os
import re
import shlex
import subprocess
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.cli.forwarding import forwarding
from tests.frontend.http.service import Service
from tests.support import JAILD

SERVER = {"command": "python3 -u -m http.server 8000", "ports": [8000], "wait_for": "Serving"}


def told(result, name):
    """The arguments of the command in the notes."""
    [command] = re.findall(rf"`sudo jaild {name} (.*?)` on jaild's host", " ".join(result["notes"]))
    return shlex.split(command)


def fetched(host, job, path):
    *flags, port = told(job, "forward")
    with forwarding(host, *flags, f"{port}:0") as (_, url), build_opener(ProxyHandler({})).open(url + path) as page:
        return page.read()


def test_a_person_gets_a_forks_document_and_opens_its_port_as_the_notes_say(host, mcp, user, tmp_path):
    mcp.user, name = f"{user}'s $HOME", "-Q3 it's; $(final).pdf"
    mcp.call("create_snapshot", name="start")
    mcp.call("restore_snapshot", name="start", into="fork")
    made = mcp.sh(f"printf report | tee plain.txt > {shlex.quote(name)}", workspace="fork")
    env = os.environ | {"XDG_STATE_HOME": str(tmp_path / "state")}
    subprocess.run([*JAILD, "cp", *told(made, "cp")], cwd=tmp_path, env=env, check=True)
    assert (tmp_path / name).read_text() == "report"
    job = mcp.call("start_job", **SERVER, workspace="fork")
    assert fetched(host, job, "plain.txt") == b"report"
    mcp.sh("curl -sS localhost:8000").notes("another workspace")
    mcp.call("read_job", job_id=job["jobId"]).has(notes=[])
    mcp.call("stop_session", workspace="fork")
    mcp.call("stop_session")


def test_the_session_says_how_and_working_files_get_no_note(mcp):
    mcp.call("get_session_info").notes("jaild cp").notes("jaild forward")
    mcp.sh("mkdir .hidden; touch a.py b.csv .hidden/c.pdf pdf").has(status="ok", notes=[])


@pytest.mark.long
def test_over_http_a_file_goes_by_link_and_a_port_by_its_tenant(host, user):
    token = host.cli("token", "create", "--tenant", "a team", "--user", user).stdout.strip()
    with Service(host.socket) as service:
        assert "file_link" in service.call(token, "run_shell_command", command="printf sums > a.xlsx")["notes"][0]
        assert fetched(host, service.call(token, "start_job", **SERVER), "a.xlsx") == b"sums"
        service.call(token, "stop_session")
