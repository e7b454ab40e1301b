"""A result says what a run left where it will not last."""

import pytest

from tests.support import until


@pytest.mark.parametrize("path", ["/tmp/c.png", "/var/tmp/c.png", "/tmp/a/b/c.png", "/dev/shm/c.png", "/code/c.png"])
def test_a_file_outside_the_workspace_is_named(mcp, path):
    result = mcp.sh(f"mkdir -p {path.rpartition('/')[0]}; echo x >{path}").has(status="ok")
    result.notes(path.removeprefix("/var")).notes("workspace")


def test_what_nobody_will_miss_gets_no_note(mcp):
    mcp.sh("mkdir -p /tmp/empty /tmp/.cache; touch /tmp/.cache/x /tmp/gone; rm /tmp/gone; mkfifo /tmp/f").has(notes=[])
    mcp.code("c", "int main() {}").has(status="ok", notes=[])
    mcp.call("eval_code", language="python", code="pass").has(notes=[])


def test_many_odd_names_make_one_short_note(mcp):
    result = mcp.python("for i in range(3000): open(b'/tmp/\\xff\\n' + b'x' * 200 + b'%d' % i, 'w').close()")
    (note,) = result.notes("and more").notes("workspace")["notes"]
    assert len(note) < 700


def test_a_context_names_each_file_once_and_says_that_only_it_sees_it(mcp):
    mcp.code("bash", "echo x >/tmp/a.csv", context="c").notes("/tmp/a.csv").notes("only in this context")
    mcp.code("bash", "cat /tmp/a.csv", context="c").prints("x\n").has(notes=[])


def test_eval_code_and_jobs_name_their_files_too(mcp):
    mcp.call("eval_code", language="sh", code="echo x >out.csv").notes("out.csv").notes("execute_code")
    job = mcp.call("start_job", command="echo x >/tmp/model.bin")["jobId"]
    until(lambda: mcp.call("read_job", job_id=job)["status"] == "ok")
    mcp.call("read_job", job_id=job).notes("/tmp/model.bin")


def test_figures_that_cannot_be_returned_are_counted(mcp):
    figures = "mkdir /code/.figures; cd /code/.figures; head -c 2M /dev/zero >0; for n in 1 2 3 4 5; do echo >$n; done"
    mcp.sh(figures).notes("2 of 6 figures")
    job = mcp.call("start_job", command=figures)["jobId"]
    until(lambda: mcp.call("read_job", job_id=job)["status"] == "ok")
    mcp.call("read_job", job_id=job).notes("job returns no images")


def test_figures_are_never_taken_through_a_link(mcp):
    mcp.sh("mkdir mine; echo x >mine/a.png; ln -s ~/mine /code/.figures").has(status="ok")
    mcp.sh("cat mine/a.png").prints("x\n")


def test_a_guests_notes_are_marked_and_bounded(mcp):
    notes = mcp.sh("seq -f 'killed at the limit %0900g' 100 >/code/.notes").has(status="ok")["notes"]
    assert 0 < len(notes) <= 8 and all(note.startswith("From the jail: ") and len(note) < 700 for note in notes)
