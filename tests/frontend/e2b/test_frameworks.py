"""Agent frameworks' own E2B adapters, unpatched. A script stands where the model would."""

import pytest

from tests.frontend.e2b.sdks import PINS, Driver, variables

pytestmark = pytest.mark.long

QUIET = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

OPENAI = """
import io
from pathlib import Path

from agents import RunConfig, Runner
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call

client = E2BSandboxClient()
options = E2BSandboxClientOptions("e2b", pause_on_exit=True, workspace_persistence=persistence)
manifest = Manifest(entries={"src/total.py": File(content=b"print(40 - 2)\\n")})
model = ScriptedModel([
    [function_call("exec_command", {"cmd": "sed -i 's/-/+/' src/total.py"}, call_id="1")],
    [function_call("exec_command", {"cmd": "tty && python3 src/*.py | tee answer; exit", "tty": True}, call_id="2")],
    [assistant_message("Mended.")],
])
async with await client.create(manifest=manifest, options=options) as session:
    agent = SandboxAgent(name="mender", model=model, capabilities=[Shell()])
    config = RunConfig(sandbox=SandboxRunConfig(session=session), tracing_disabled=True)
    run = await Runner.run(agent, "Mend the sum.", run_config=config)
    outputs = [item.output for item in run.new_items if item.type == "tool_call_output_item"]
    assert run.final_output == "Mended." and "42" in outputs[1].partition("Output:")[2], outputs
    await session.write(Path("notes/more"), io.BytesIO(b"text"))
    saved = await session.persist_workspace()
assert (await Sandbox.get_info(session.state.sandbox_id)).state == "paused"

async with await client.resume(session.state) as resumed:
    assert resumed.state.sandbox_id == session.state.sandbox_id
    assert (await resumed.read(Path("answer"))).read() == b"42\\n"

async with await client.create(options=options) as fresh:
    await fresh.hydrate_workspace(saved)
    assert (await fresh.exec("cat answer notes/more")).stdout == b"42\\ntext"
"""

SMOLAGENTS = """
from smolagents import ChatMessage, CodeAgent, Model

steps = iter([
    "import pandas\\ntotal = int(pandas.Series(numbers).sum())\\nprint('total', total)",
    "total / 0",
    "import os\\nfinal_answer({'total': total, 'home': os.environ['HOME']})",
])


class Script(Model):
    def generate(self, messages, **options):
        return ChatMessage(role="assistant", content=f"<code>\\n{next(steps)}\\n</code>")


with CodeAgent([], Script(), executor_type="e2b", verbosity_level=-1) as agent:
    assert agent.run("Add them.", additional_args={"numbers": [40, 2]}) == {"total": 42, "home": "/home/user"}
    first, second, _ = agent.memory.steps[1:]
    assert "total 42" in first.observations and "ZeroDivisionError" in str(second.error)
"""


@pytest.mark.parametrize("persistence", ["tar", "snapshot"])
def test_openais_agents_sdk_mends_a_file_and_keeps_its_workspace(api, persistence):
    with Driver(("openai-agents[e2b]==0.24.0",), QUIET) as driver:
        driver.run(OPENAI, False, variables(api.url, api.key), {"persistence": persistence})


def test_smolagents_runs_a_code_agent(api):
    with Driver(("smolagents[e2b]==1.26.0", *PINS["newest"]), QUIET) as driver:
        driver.run(SMOLAGENTS, True, variables(api.url, api.key), {})
    assert api.names() == []
