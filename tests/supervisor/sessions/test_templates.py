"""Under `batch`, Python jails are forked from a template. They behave as any other, and share no state."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jaild.client import SyncClient
from tests.admin.doctor.test_doctor import checks
from tests.security.harness import Edit, altered_jaild, look, refusal, status_of
from tests.supervisor.sessions.test_standbys import PYTHON, visible
from tests.support import JAILD, ROOT, Host, children_of, is_running, new_user, until

BATCH = 'extends = "batch"\n'
ORIGIN = "print(open('/proc/self/cmdline').read().split('\\0')[1])"
FORKED, EXECUTED = "/jaild/python_template.py\n", "/jaild/python_main.py\n"
TEMPLATES = "supervisor/sessions/templates.py"


@pytest.fixture(scope="module")
def batch():
    with Host(BATCH, command=["env", "--ignore-signal=QUIT", "--block-signal=USR1", *JAILD]) as running:
        running.front_end = running.mcp()
        yield running


@pytest.fixture
def forked(batch):
    batch.front_end.user = new_user()
    yield batch.front_end
    batch.front_end.call("stop_session")


def templates(host):
    with SyncClient(host.socket) as client:
        return [jail for jail in client.jails() if jail.kind == "template"]


def test_only_the_batch_policy_forks(mcp, forked):
    forked.python(ORIGIN).prints(FORKED)
    forked.call("eval_code", language="python", code=ORIGIN).prints(FORKED)
    mcp.python(ORIGIN).prints(EXECUTED)


ENDINGS = {
    "unclosed file": "f = open('/dev/stdout', 'w'); f.write('kept')",
    "own buffer": "import sys; sys.stdout = open(1, 'w', closefd=False); print('kept')",
    "second buffer": "out = open(1, 'w', closefd=False); out.write('kept')",
    "held by a cache": "import typing\nclass A:\n    def __del__(self): print('del')\na = A(); typing.List[A]",
    "generator": "def g():\n    try: yield\n    finally: print('closed')\nit = g(); next(it)",
    "C library": "import ctypes; c = ctypes.CDLL(None); c.fdopen.restype = ctypes.c_void_p\n"
    "c.fputs(b'kept', ctypes.c_void_p(c.fdopen(1, b'w')))",
    "temporary folder": "import tempfile, weakref\nweakref.finalize(t := tempfile.TemporaryDirectory(), print, 1)",
    "unittest": "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(1, 2)\n"
    "unittest.main(testRunner=unittest.TextTestRunner(open('/dev/null', 'w')))",
    "exit false": "import sys; sys.exit(False)",
    "exit in the hook": "import sys\nsys.excepthook = lambda *_: sys.exit(7)\n1 / 0",
    "closed stdout": "import sys; print(1); sys.stdout.close()",
    "forked pool": "import multiprocessing as m\ndef f(x): return -x\nwith m.Pool(2) as p: print(p.map(f, [1, 2]))",
    "alarm": "import signal, time; signal.setitimer(signal.ITIMER_REAL, 0.01); time.sleep(5)",
    "signals": "print([line for line in open('/proc/self/status') if line.startswith('SigBlk')])\n"
    "import signal; print([signal.getsignal(each) for each in range(1, 32)])",
    "process": "import os; print(os.getsid(0) == os.getpid(), os.umask(0), open('/proc/self/oom_score_adj').read())",
    "variables": "import os; print(os.path.expanduser('~'), os.environ.keys() & {'JAILD_DESCRIPTORS', 'HOME'})\n"
    "os.system('echo $HOME')",
    "handlers run early": "import atexit; atexit._run_exitfuncs(); print('after'); raise SystemExit(3)",
    "unpatched typing": "import typing; print({getattr(f, '__module__', 0) for f in vars(typing).values()} & "
    "{'typing_extensions'})",
    "nothing of jaild": "import importlib.util as u; print([u.find_spec(n) for n in ('jaild', 'msgspec', 'prctl')])",
}


@pytest.mark.parametrize("name", PYTHON | ENDINGS)
def test_python_is_the_same_forked_and_plain(forked, name):
    result = forked.python((PYTHON | ENDINGS)[name], filename="p.py", stdin="a\nb\n")
    assert visible(result) == visible(forked.sh("exec python3 ~/p.py", stdin="a\nb\n"))


def test_a_forked_program_inherits_no_signal_that_the_supervisor_ignores_or_blocks(batch):
    program = "seen = [int(line[7:], 16) for line in open('/proc/self/status') if line[:6] in ('SigBlk', 'SigIgn')]"
    pythons_own, glibcs_own = 1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1, 0b11 << 31
    assert [each & ~glibcs_own for each in look(batch, program, scratch=True)] == [0, pythons_own]


def test_a_forked_call_has_its_working_directory_figures_and_changed_files(forked):
    forked.write("sub/near.py", "WORD = 'near'")
    code = f"import near, pandas; pandas.Series([1]).plot(); print(near.WORD); open('made', 'w'); {ORIGIN}"
    result = forked.python(code + "\nimport matplotlib.pyplot as p; p.show()", working_directory="sub")
    assert result.has(stdout=f"near\n{FORKED}", filesChanged=["sub/made"]).images


@pytest.mark.parametrize("module", ["random", "statistics", "socket", "numpy"])
def test_a_file_in_the_workspace_shadows_what_the_template_loaded(forked, module):
    forked.write(f"{module}.py", "MINE = 7")
    forked.python(f"import {module}; print({module}.MINE)").prints("7\n")


def test_no_two_jails_draw_the_same_random_numbers(forked):
    code = f"""{ORIGIN}
import multiprocessing, os, random, secrets, ssl, tempfile, uuid, numpy, pandas
print(random.random(), numpy.random.rand(), numpy.random.default_rng().random(), ssl.RAND_bytes(8).hex(), uuid.uuid4())
print(secrets.token_hex(), tempfile.mktemp(), multiprocessing.current_process().authkey.hex(), uuid.uuid1().clock_seq)
print(pandas.Series(range(10**4)).sample(3).sum(), pandas.Series(range(10**4)).sample(3).prod())
"""
    first, second = (forked.python(code)["stdout"].split() for _ in range(2))
    assert [a == b for a, b in zip(first, second, strict=True)] == [True] + [False] * 11


def test_what_a_jail_does_to_a_module_reaches_no_other(forked):
    forked.python(f"import json, builtins, pandas; json.x = builtins.x = pandas.x = 1; {ORIGIN}").prints(FORKED)
    code = "import json, builtins, pandas; print([hasattr(each, 'x') for each in (json, builtins, pandas)])"
    forked.python(code).prints("[False, False, False]\n")


def test_a_jails_memory_holds_no_trace_of_another(batch):
    earlier, secret = new_user(), os.urandom(8).hex()
    with SyncClient(batch.socket) as client:
        assert client.run(f"print(input())  # {secret}", "python", user=earlier, stdin=secret).status == "ok"
    program = f"""
        import re
        seen, wanted = [], [{earlier[::-1]!r}, {secret[::-1]!r}, "dlihc eht ylno"]
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            for line in open("/proc/self/maps").read().splitlines():
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                if line.split()[1].startswith("rw"):
                    backwards = os.pread(memory.fileno(), end - start, start)[::-1].lower()
                    seen += [word for word in wanted if word.encode() in backwards]
                    del backwards
    """
    assert set(look(batch, program, user=new_user())) == {"dlihc eht ylno"}  # of a docstring, so the search works


def test_tenants_share_no_template(batch):
    def hashed(tenant, user):
        with SyncClient(batch.socket, tenant=tenant) as client:
            return client.run("print(hash('a'), id(None))", "python", user=user, scratch=True).stdout.text

    assert hashed("one", "a") == hashed("one", "b") != hashed("two", "a")


@pytest.mark.long
def test_policies_share_no_template_and_so_no_variable_or_placeholder(tmp_path):
    (key := tmp_path / "key").write_text("a value that no jail sees")
    key.chmod(0o600)
    secret = f'[network]\nallow = ["api.test:443"]\n[secrets.KEY]\nfile = "{key}"\nhosts = ["api.test:443"]\n'
    (own := tmp_path / "own.toml").write_text(f'{BATCH}{secret}[env]\nWORD = "own"')
    program = """
        names = ("KEY", "WORD")
        inherited = dict(each.split("=", 1) for each in open("/proc/self/environ").read().split("\\0") if each)
        seen = [[name in found for name in names] for found in (os.environ, inherited)], hash("a")
    """
    with Host(BATCH, config=f'[tenants.jaild-mcp.users]\nalice = "{own}"') as host:
        (alices, first), (bobs, second) = (look(host, program, user=user) for user in ("alice", "bob"))
    assert (alices, bobs) == ([[True] * 2] * 2, [[False] * 2] * 2) and first != second


def test_a_forked_jail_can_write_in_a_fork_of_a_workspace(batch, forked):
    forked.write("kept", "old")
    code = f"open('kept', 'a').write('er'); print(open('kept').read()); {ORIGIN}"
    with SyncClient(batch.socket) as client:
        client.create_snapshot("one", user=forked.user)
        client.restore_snapshot("one", "other", user=forked.user)
        assert client.run(code, "python", user=forked.user, workspace="other").stdout.text == f"older\n{FORKED}"
        client.stop_session(user=forked.user, workspace="other")


def test_a_template_has_no_privilege_on_the_host_and_sees_none_of_it(batch, forked):
    forked.python(ORIGIN).prints(FORKED)
    for template in templates(batch):
        for pid in (template.pid, *children_of(template.pid)):
            status = status_of(pid)
            assert "0" not in status["Uid"].split() + status["Gid"].split() and not status["Groups"]
            assert status["NoNewPrivs"] == "1"
            for kind in ("user", "mnt", "net", "pid", "ipc", "uts", "cgroup"):
                assert os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/{batch.process.pid}/ns/{kind}")
            mapped = [line.split() for line in Path(f"/proc/{pid}/uid_map").read_text().splitlines()]
            assert min(int(outside) for _, outside, _ in mapped) > 65535
            assert not os.listdir(f"/proc/{pid}/root/workspaces") and not os.path.exists(f"/proc/{pid}/root/root")


def test_a_dead_template_is_replaced(batch, forked):
    forked.python(ORIGIN).prints(FORKED)
    for template in templates(batch):
        os.kill(template.pid, signal.SIGKILL)
        until(lambda pid=template.pid: not is_running(pid))
    until(lambda: forked.python(ORIGIN).has(status="ok")["stdout"] == FORKED, "a forked jail")


def test_a_worn_template_is_replaced_and_outlives_its_last_call(tmp_path):
    command = altered_jaild(tmp_path, [Edit(TEMPLATES, "MOST_SECONDS = 2000,", "MOST_SECONDS = 3,")])
    with Host(BATCH, command=command) as host:
        mcp = host.mcp()
        slow = mcp.begin("execute_code", language="python", code="import os, time\nfor _ in range(600):\n"
            "    if os.path.exists('go'): break\n    time.sleep(0.05)\nprint('whole')")  # fmt: skip
        (first,) = until(lambda: templates(host))
        assert 3 <= len({mcp.python("print(hash('a'))")["stdout"] for _ in range(12)}) < 12
        until(lambda: len(templates(host)) == 2, "the other worn ones to go")
        mcp.write("go", "")
        mcp.finish(slow).prints("whole\n")
        until(lambda: first.id not in [each.id for each in templates(host)], "the worn template to go")


@pytest.mark.long
@pytest.mark.parametrize("limit", ['memory = "24MiB"', "tasks = 4"])
def test_a_template_has_room_for_more_jails_than_one_jails_limits_would_hold(limit):
    with (
        Host(f"{BATCH}[limits]\n{limit}", config="[host]\njails = 32") as host,
        SyncClient(host.socket) as client,
    ):
        programs = [f"import time; time.sleep(2); {ORIGIN}"] * 32
        results = client.run_many(programs, "python", concurrency=32, scratch=True)
        assert {getattr(each, "message", None) or each.stdout.text for each in results} == {FORKED}


@pytest.mark.long
def test_a_call_that_fails_by_no_fault_of_the_templates_leaves_it_in_use(tmp_path):
    (folder := tmp_path / "data").mkdir(0o755)
    with Host(f'{BATCH}[mounts]\n"/data" = "{folder}"') as host, SyncClient(host.socket) as client:
        folder.rmdir()
        assert refusal(client.run, ORIGIN, "python", scratch=True) == "sandbox_error"
        folder.mkdir(0o755)
        assert client.run(ORIGIN, "python", scratch=True).stdout.text == FORKED


@pytest.mark.long
def test_a_call_that_waited_through_a_reload_is_not_forked_under_a_policy_that_forbids_it():
    one = "[limits]\ncalls = 1\n"
    with Host(BATCH + one) as host:
        mcp = host.mcp()
        first = mcp.begin("run_shell_command", command="for _ in {1..600}; do [ -e go ] && break; sleep .05; done")
        until(lambda: '"call"' in host.cli("ps", "--json").stdout, "the first call")
        waiting = mcp.begin("execute_code", language="python", code=ORIGIN)
        mcp.call("list_files")
        host.policy.write_text(f'extends = "strict"\n{one}')
        assert host.cli("policy", "reload").returncode == 0
        mcp.write("go", "")
        mcp.finish(first).prints("")
        mcp.finish(waiting).prints(EXECUTED)
        assert not templates(host)


@pytest.fixture
def starting(tmp_path, request):
    """Its templates stop as they load, until they are sent SIGUSR1. A call waits for one."""
    wait = "    _signal.pthread_sigmask(0, [10]); open('/proc/self/comm', 'w').write('held'); _signal.sigwait([10])\n"
    edit = Edit("guest/runners/python_template.py", "def main() -> None:\n", f"def main() -> None:\n{wait}")
    code, scratch = "import os; print(os.getenv('WORD'))", getattr(request, "param", "") == "scratch"
    command = altered_jaild(tmp_path, [edit])
    with ThreadPoolExecutor(1) as pool, Host(BATCH, command=command) as host, SyncClient(host.socket) as client:
        call = pool.submit(client.run, code, "python", user="early", scratch=scratch)
        (template,) = until(lambda: templates(host))
        until(lambda: status_of(template.pid)["Name"] == "held")
        yield host, client, call, template.pid


@pytest.mark.long
@pytest.mark.parametrize("starting", ["scratch", "workspace"], indirect=True)
def test_a_call_that_waited_for_its_template_through_a_reload_has_the_new_policy(starting):
    host, client, call, template = starting
    host.policy.write_text(BATCH + '[env]\nWORD = "new"')
    client.reload()
    os.kill(template, signal.SIGUSR1)
    assert call.result(30).stdout.text == "new\n"


@pytest.mark.long
def test_a_template_that_is_slow_to_start_holds_up_no_stop(starting):
    host, client, call, _ = starting
    client.stop_session(user="early")
    assert call.result(30).status == "cancelled" and "did not start" not in host.log.read_text()


@pytest.mark.long
def test_a_template_that_dies_as_it_starts_only_costs_speed(starting):
    _, _, call, template = starting
    os.kill(template, signal.SIGKILL)
    assert call.result(30).stdout.text == "None\n"


@pytest.mark.long
def test_a_template_that_is_starting_dies_with_the_supervisor(starting):
    host, _, _, template = starting
    host.kill()
    until(lambda: not is_running(template), "the template to end")
    host.start()


@pytest.mark.long
def test_root_takes_no_process_outside_a_template_for_its_child(tmp_path):
    """Since Linux 6.5 a socket gives a pidfd of whoever made it, here the supervisor, in any PID namespace."""
    own, peer = "os.pidfd_open(os.getpid())", "control.socket.getsockopt(socket.SOL_SOCKET, 77)"
    edit = Edit("supervisor/launcher/forking.py", own, f"{peer} if os.getenv('HOME') else {own}")
    with Host(BATCH, command=altered_jaild(tmp_path, [edit])) as host, SyncClient(host.socket) as client:
        try:
            assert client.run(ORIGIN, "python", scratch=True).stdout.text == EXECUTED
        finally:
            host.stop()
            host.start()  # which sweeps up, had the supervisor killed itself


def test_the_policys_libraries_are_loaded_and_one_that_fails_only_costs_speed():
    policy = BATCH + '[system.preload]\npython = ["{}"]\n'
    code = "import yaml, sys; print('pandas' in vars(sys)['modules']); " + ORIGIN
    with Host(policy.format("yaml")) as host:
        mcp = host.mcp()
        mcp.python(code).prints(f"True\n{FORKED}")
        host.policy.write_text(policy.format('yaml", "absent'))
        assert host.cli("policy", "reload").returncode == 0
        mcp.python(code).prints(f"False\n{EXECUTED}")
        assert "template did not start" in host.log.read_text() and "absent" in host.log.read_text()


@pytest.mark.parametrize(
    ("holding", "cause"),
    [
        ("import mmap; kept = mmap.mmap(-1, 4096)", "shared memory"),
        ("kept = open('/dev/null')", "a file open"),
        ("import threading, time; threading.Thread(target=time.sleep, args=[60], daemon=True).start()", "a thread"),
    ],
)
def test_a_library_that_would_join_the_jails_stops_its_template(tmp_path, holding, cause):
    command = altered_jaild(tmp_path, [])
    (tmp_path / "jaild/guest/runners/python/holder.py").write_text(holding)
    (tmp_path / "policies/languages/python.toml").write_text(
        (ROOT / "policies/languages/python.toml").read_text().replace('preload = ["numpy", "pandas",', "preload = [")
    )
    with Host(BATCH + '[system.preload]\npython = ["holder"]', command=command) as host:
        host.mcp().python(f"import holder; {ORIGIN}").prints(EXECUTED)
        assert cause in host.log.read_text()


@pytest.mark.long
@pytest.mark.parametrize(("library", "status"), [("yaml", "ok"), ("absent", "failed")])
def test_doctor_says_whether_templates_work(library, status):
    with Host(f'{BATCH}[system.preload]\npython = ["{library}"]\n[env]\nPYTHONHASHSEED = "0"') as host:
        assert checks(host.cli("doctor", "--json"))["templates"]["status"] == status
