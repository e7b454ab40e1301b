"""Each stated size limit at ten times its value, while the supervisor and the front end have little memory to spare."""

import errno
import socket
import subprocess
from contextlib import suppress

import pytest

from jaild.frontend.mcp.stdio import MAX_MESSAGE
from jaild.guest.files import MAX_EDIT
from jaild.policy.tomlfile import MAX_FILE
from jaild.protocol import files, framing, orders
from jaild.protocol import operations as op
from tests.security.harness import ANSWER, Blocking, look, refusal, request_frame, status_of
from tests.support import Host, new_user

pytestmark = pytest.mark.timeout(120)

MIB = 1 << 20
POLICY = """
[limits]
memory = "64MiB"
tasks = 16
workspace = "128MiB"
output = "1MiB"
jobs = 2
"""
GROWTH = 96 * MIB  # of peak resident memory: a few copies of one message of the largest size allowed
SPARE = 512 * MIB  # of private address space, which counts threads' whole stacks


def size_of(pid, field):
    return int(status_of(pid)[field].split()[0]) << 10


def cap_memory(pid):
    """As the process's own user, because root may lack CAP_SYS_RESOURCE."""
    uid, gid = (int(status_of(pid)[field].split()[0]) for field in ("Uid", "Gid"))
    command = ["prlimit", f"--pid={pid}", f"--data={size_of(pid, 'VmData') + SPARE}"]
    subprocess.run(command, user=uid, group=gid, check=True)


@pytest.fixture(scope="module")
def capped():
    host = Host(POLICY, '[tenants.jaild-mcp.users]\ncramped = "cramped.toml"\n')
    (host.dir / "cramped.toml").write_text('[limits]\ntmp = "4MiB"\nworkspace = "16MiB"\n')
    with host:
        host.front_end = host.mcp()
        cap_memory(host.process.pid)
        cap_memory(host.front_end.process.pid)
        yield host


@pytest.fixture(autouse=True)
def _stays_small_and_keeps_serving(capped):
    before = {pid: size_of(pid, "VmHWM") for pid in (capped.process.pid, capped.front_end.process.pid)}
    capped.front_end.user = new_user()
    yield
    capped.front_end.sh("echo serving").prints("serving\n")
    capped.front_end.call("stop_session")
    assert max(size_of(pid, "VmHWM") - peak for pid, peak in before.items()) < GROWTH


def answer_to(host, pieces):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(host.socket)
        with suppress(ConnectionError):  # it need not read the rest
            for piece in pieces:
                connection.sendall(piece)
        return framing.BlockingChannel(connection).receive(ANSWER)


def test_a_frame_is_refused_from_its_header(capped):
    size = 10 * framing.MAX_FRAME
    assert "over the limit" in answer_to(capped, [size.to_bytes(4), *[bytes(MIB)] * (size // MIB)]).message


OVERSIZED = {
    "code": lambda: op.Run(code=bytes(10 * op.MAX_CODE)),
    "stdin": lambda: op.Run(code=b"", stdin=bytes(10 * op.MAX_STDIN)),
    "job command": lambda: op.StartJob(command=bytes(10 * op.MAX_CODE)),
    "job input": lambda: op.WriteJob(job_id="job", data=bytes(10 * op.MAX_STDIN)),
    "file content": lambda: op.WriteFiles(request=files.WriteFile("file", bytes(10 * files.MAX_WRITE))),
    "read length": lambda: op.ReadFiles(request=files.ReadFile("file", length=10 * files.MAX_READ)),
    "path": lambda: op.ReadFiles(request=files.ReadFile("a/" * 20480)),
    "listing page": lambda: op.ReadFiles(request=files.ListFiles(limit=10 * files.MAX_LISTING)),
    "listing cursor": lambda: op.ReadFiles(request=files.ListFiles(cursor="c" + "61" * 81920)),
    "user id": lambda: op.GetSession(user="u" * 1280),
    "language name": lambda: op.Run(code=b"", language="x" * 10240),
    "context name": lambda: op.Run(code=b"", language="python", context="x" * 1280),
    "ports": lambda: op.StartJob(command=b"true", ports=tuple(range(2000, 2160))),
    "terminal size": lambda: op.StartJob(command=b"true", terminal=(10_000, 10_000)),
    "job page": lambda: op.ReadJob(job_id="job", length=10 * MIB),
    "job wait": lambda: op.ReadJob(job_id="job", wait=10 * op.MAX_WAIT),
}


@pytest.mark.parametrize("field", OVERSIZED)
def test_the_supervisor_refuses_an_oversized_field_that_no_client_checked(capped, field):
    answer = answer_to(capped, [request_frame(OVERSIZED[field]())])
    assert answer.code == "invalid_argument" and len(answer.message) < 1000


def test_the_front_end_answers_an_oversized_line_and_reads_the_next(capped):
    mcp = capped.front_end
    mcp.send_bytes(b'{"jsonrpc": "2.0", "id": "big", "method": "tools/call", "params": {"name": "')
    for _ in range(10 * MAX_MESSAGE // MIB):
        mcp.send_bytes(b"x" * MIB)
    mcp.send_bytes(b'"}}\n')
    assert "too large" in mcp.reply("big")["error"]["message"]


def test_output_ends_at_its_limit(capped):
    result = capped.front_end.sh(f"head -c {10 * MIB} /dev/zero | tr '\\0' x")
    assert len(result.has(status="output_limit", stdoutBytes=MIB)["stdout"]) < 33 << 10


def test_a_job_keeps_only_the_newest_output(capped):
    with Blocking(capped) as client:
        job = client.start_job(f"head -c {10 * MIB} /dev/zero", user=(user := capped.front_end.user))
        while job.status == "running":
            job = client.read_job(job.id, user=user, offset=job.end, wait=10).job
    assert (job.status, job.first, job.end) == ("ok", 9 * MIB, 10 * MIB)


def test_jobs_past_the_limit_are_refused(capped):
    with Blocking(capped) as client:
        codes = [refusal(client.start_job, "read -t 60", user=capped.front_end.user) for _ in range(20)]
    assert codes == [None] * 2 + ["busy"] * 18


@pytest.mark.parametrize(("folder", "limit"), [(".", 16), ("/tmp", 4), ("/dev/shm", 4)])
def test_a_filesystem_fills_at_its_limit(capped, folder, limit):
    program = f"""
        fd, seen = os.open("{folder}", os.O_TMPFILE | os.O_WRONLY), [0, 0]
        try:
            while seen[0] < {10 * limit * MIB}:
                seen[0] += os.write(fd, bytes({MIB}))
        except OSError as error:
            seen[1] = error.errno
    """
    written, error = look(capped, program, user="cramped")
    assert written <= limit * MIB and error == errno.ENOSPC


def test_memory_ends_at_its_limit(capped):
    result = capped.front_end.python(f"data = b'x' * {640 * MIB}").has(status="out_of_memory")
    assert result["usage"]["peakMemoryBytes"] < 72 * MIB


def test_forks_end_at_the_task_limit(capped):
    program = """
        import time
        seen = 0
        try:
            while seen < 160:
                if not os.fork():
                    time.sleep(30)
                    os._exit(0)
                seen += 1
        except BlockingIOError:
            pass
    """
    assert look(capped, program) < 16


def test_a_huge_directory_comes_in_pages_and_its_changes_are_bounded(capped):
    count = 10 * files.MAX_LISTING
    made = capped.front_end.python(f"for number in range({count}): open(str(number), 'w').close()").has(status="ok")
    listing = capped.front_end.call("list_files")
    assert len(made["filesChanged"]) <= files.MAX_LISTING
    assert len(listing["files"]) <= files.MAX_LISTING and listing["nextCursor"]


def test_a_huge_file_is_not_edited_or_read_whole(capped):
    mcp = capped.front_end
    mcp.sh(f"truncate -s {10 * MAX_EDIT} big").has(status="ok")
    mcp.call("edit_file", filepath="big", old_text="a", new_text="b").refused(code="too_large")
    assert 0 < mcp.read("big").has(truncated=True)["nextOffset"] <= 64 << 10


def test_an_edit_cannot_multiply_a_file_past_the_limit(capped):
    capped.front_end.write("file", "a" * (10 * MAX_EDIT >> 14))
    edit = {"filepath": "file", "old_text": "a", "new_text": "b" * (1 << 14), "replace_all": True}
    capped.front_end.call("edit_file", **edit).refused(code="too_large")


def test_figures_are_bounded_in_size_and_number(capped):
    making = f"""
        mkdir -p /code/.figures; cd /code/.figures
        truncate -s {10 * orders.MAX_FIGURE_BYTES} 0.png
        truncate -s 10 $(seq -f %g.png {10 * orders.MAX_FIGURES})
    """
    with Blocking(capped) as client:
        assert client.run(making, user=capped.front_end.user).figures == [bytes(10)] * orders.MAX_FIGURES


def test_an_oversized_policy_is_refused_and_the_old_one_stays(capped):
    capped.policy.write_text("#" * 10 * MAX_FILE)
    try:
        with Blocking(capped) as client:
            assert refusal(client.reload) == "invalid_config"
    finally:
        capped.policy.write_text(POLICY)
