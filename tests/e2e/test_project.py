"""A developer's git project, worked on through a real MCP client while the developer goes on editing it."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import trio
from mcp import Client, StdioServerParameters

from tests.cli.forwarding import forwarding
from tests.e2e.packages import host_with_pip_index
from tests.frontend.node_tools import modules, node_command
from tests.support import JAILD

BUG = "cups > 10"
SHOP = {
    ".gitignore": ".env\n.venv\n__pycache__\n.pytest_cache\n",
    ".env": "PAYMENT_KEY=private\n",
    "prices.py": f"def total(cups):\n    return cups * (250 if {BUG} else 300)\n",
    "test_prices.py": """from prices import total

def test_one_cup():
    assert total(1) == 300

def test_nine_cups():
    assert total(9) == 2700

def test_ten_cups_get_the_discount():
    assert total(10) == 2500
""",
    "index.html": """<!doctype html><link rel="icon" href="data:,"><h1>Tea</h1>
<label>Cups <input></label> <button disabled>Quote</button> <p role="status"></p>
<script>
  const socket = new WebSocket(`ws://${location.host}/quotes`), button = document.querySelector("button");
  socket.onopen = () => (button.disabled = false);
  socket.onmessage = ({ data }) => (document.querySelector("p").textContent = data);
  button.onclick = () => socket.send(document.querySelector("input").value);
</script>
""",
    "app.py": """from pathlib import Path
from websockets.sync.server import serve
from prices import total

def page(connection, request):
    if request.path == "/":
        response = connection.respond(200, Path("index.html").read_text())
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = "text/html"
        return response

def quotes(connection):
    for cups in connection:
        connection.send(f"{total(int(cups))} cents")

with serve(quotes, "127.0.0.1", 8000, process_request=page) as server:
    print("open for business", flush=True)
    server.serve_forever()
""",
}


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True)


def make_shop(folder):
    folder.mkdir()
    for name, text in SHOP.items():
        (folder / name).write_text(text)
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Open the shop"]):
        git(folder, *arguments)
    return folder


def in_chromium(url, home):
    chromium = shutil.which("chromium")
    assert chromium, "install the packages in tests/frontend/http/packages.txt"
    command = [*node_command(), Path(__file__).with_name("browser.js"), chromium, url]
    env = os.environ | {"NODE_PATH": str(modules()), "HOME": str(home)}
    return json.loads(subprocess.check_output(command, env=env))


class Agent:
    def __init__(self, client):
        self._client = client

    async def call(self, tool, **arguments):
        result = await self._client.call_tool(tool, arguments)
        assert result.content[0].text.startswith("{"), result.content[0].text
        return json.loads(result.content[0].text)

    async def sh(self, command, **arguments):
        arguments |= {"command": command, "working_directory": "shop", "timeout_seconds": 140}
        return await self.call("run_shell_command", **arguments)

    async def tests(self, **arguments):
        return re.findall(
            r"\d+ (?:failed|passed|error)", (await self.sh(".venv/bin/pytest -q | tail -1", **arguments))["stdout"]
        )


async def work_on(shop, host, agent):
    seen = await agent.sh("git log --format=%s; git status --short; ls .env")
    assert seen["stdout"] == "Open the shop\n" and "No such file" in seen["stderr"]
    assert (await agent.sh("python -m venv .venv && .venv/bin/pip install pytest websockets"))["status"] == "ok"
    assert await agent.tests() == ["1 failed", "2 passed"]

    await agent.call("create_snapshot", name="ready")
    await agent.sh("echo 'def total(cups): return 0' > prices.py; rm index.html")
    assert await agent.tests() == ["3 failed"]
    await agent.call("restore_snapshot", name="ready")
    assert await agent.tests() == ["1 failed", "2 passed"]
    assert (await agent.sh("git status --short"))["stdout"] == ""

    outcomes = {}

    async def attempt(fork, fix):
        await agent.call("restore_snapshot", name="ready", into=fork)
        await agent.call("edit_file", filepath="shop/prices.py", old_text=BUG, new_text=fix, workspace=fork)
        prefix = await agent.sh(".venv/bin/python -c 'import sys; print(sys.prefix)'", workspace=fork)
        outcomes[fork] = prefix["stdout"], await agent.tests(workspace=fork)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(attempt, "wrong", "cups > 8")
        nursery.start_soon(attempt, "right", "cups >= 10")
        (shop / "index.html").write_text(SHOP["index.html"].replace("Tea", "Green tea"))
    venv = "/workspaces/dev/shop/.venv\n"
    assert outcomes == {"wrong": (venv, ["1 failed", "2 passed"]), "right": (venv, ["3 passed"])}
    assert await agent.tests() == ["1 failed", "2 passed"]

    of_the_fork = shop, "--user", "dev", "--workspace", "right"
    patch = host.cli("project", "diff", *of_the_fork).stdout
    assert re.findall(r"(?m)^\+\+\+ (.*)", patch) == ["b/prices.py"]
    pulled = host.cli("project", "pull", *of_the_fork)
    assert pulled.returncode == 0, pulled.stderr
    assert (shop / "prices.py").read_text() == SHOP["prices.py"].replace(BUG, "cups >= 10")
    assert git(shop, "status", "--short", "--ignored") == " M index.html\n M prices.py\n!! .env\n"
    assert await agent.tests() == ["3 passed"]

    server = {"command": ".venv/bin/python app.py", "working_directory": "shop", "ports": [8000]}
    return await agent.call("start_job", **server, wait_for="open for business")


@pytest.mark.long
async def test_a_project_is_rolled_back_forked_fixed_pulled_and_opened_in_a_browser(tmp_path):
    shop = make_shop(tmp_path / "shop")
    with host_with_pip_index("cachetools==5.5.2", "pytest==8.4.2", "websockets==15.0.1") as host:
        command, *arguments = *JAILD, "mcp", "--socket", host.socket, "--allow-execution", "--user", "dev"
        env = {"XDG_STATE_HOME": str(host.dir / "cli")}
        parameters = StdioServerParameters(command=command, args=[*arguments, "--project", str(shop)], env=env)
        async with Client(parameters) as client:
            assert "shop" in client.instructions
            job = await work_on(shop, host, Agent(client))
            [told] = re.findall(r"`sudo jaild forward (.*?) 8000`", " ".join(job["notes"]))
            with forwarding(host, *shlex.split(told), "8000:0") as (_, url):
                assert in_chromium(url, tmp_path) == {"heading": "Green tea", "quote": "2500 cents", "errors": []}
