"""A template that fails only makes calls slower, so these tests see to it that the unit lets one work."""

from pathlib import Path

import pytest

from tests.vm.machine import FrontEnd, Machine, printed, until

pytestmark = pytest.mark.vm

ORIGIN = "print(open('/proc/self/cmdline').read().split('\\0')[1], flush=True)\n"
FORKED = "/jaild/python_template.py\n"
WAIT = "import os\nos.system('exec sleep 284')\n"


def test_each_batch_call_is_forked_from_a_template_into_a_scope_of_its_own(service: Machine, alice: FrontEnd) -> None:
    arguments = {"language": "python", "code": ORIGIN + WAIT, "user_id": "batch", "timeout_seconds": 290}
    calls = [alice.begin(tool, **arguments) for tool in ("execute_code", "eval_code")]
    until(lambda: service("pgrep -cxf 'sleep 284' || true") == "2", "both calls to start")

    def cgroup(pid: str) -> Path:
        return Path(service(f"cut -d: -f3 /proc/{pid}/cgroup"))

    def parent(pid: str) -> str:
        return service(f"ps -o ppid= -p {pid}")

    sleeps = service("pgrep -xf 'sleep 284'").split()
    (template,) = {parent(parent(parent(pid))) for pid in sleeps}  # past the program and init
    assert FORKED.strip() in service(f"ps -o args= -p {template}")
    assert int(service(f"ps -o uid= -p {template}")) != 0
    first, second = map(cgroup, sleeps)
    assert len({first.name, second.name, cgroup(template).name} & service.scopes()) == 3
    assert first.parent == second.parent != cgroup(template).parent
    assert service.show(first.name, "MemoryMax") == {"MemoryMax": str(192 << 20)}
    service(f"kill {' '.join(sleeps)}")
    assert [printed(alice.finish(call)) for call in calls] == [FORKED, FORKED]


def test_a_forked_program_meets_its_own_memory_limit_and_the_template_lives_on(alice: FrontEnd) -> None:
    killed = alice.python(ORIGIN + "b'x' * (300 << 20)", user_id="batch", timeout_seconds=290)
    assert (killed["status"], killed["stdout"]) == ("out_of_memory", FORKED)
    assert printed(alice.python(ORIGIN, user_id="batch")) == FORKED


def test_a_template_ends_with_a_killed_supervisor(service: Machine, alice: FrontEnd) -> None:
    assert printed(alice.python(ORIGIN, user_id="batch")) == FORKED
    scopes = service.scopes()
    service("systemctl kill --kill-whom=main --signal=KILL jaild.service")
    until(lambda: not scopes & service.scopes(), "the scopes to go", 60)
    assert not service.succeeds("pgrep -f 'python_templat[e]'")
    assert printed(alice.python(ORIGIN, user_id="batch")) == FORKED
