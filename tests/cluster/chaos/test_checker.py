"""The checker passes histories that keep the promises, and names the promise that each of the others breaks."""

from datetime import UTC, datetime

import pytest

from tests.cluster.chaos.checker import WAKING, Broken, counts, violations
from tests.cluster.chaos.history import START, History, Line, Request, Round, Workspace

LEASE = 4


def report(time):
    return f"The host failed. This is the checkpoint of {datetime.fromtimestamp(time, UTC):%FT%TZ}."


class Story:
    """One workspace, in one round that starts at 100. Host a has written at 10, 20 and 30."""

    def __init__(self, **faults):
        self.round, self.workspace = Round("round", 100, 200, **faults), Workspace()
        self.history = History(LEASE, [self.round], {"w": self.workspace})
        self.on_a = []
        for time in (10, 20, 30):
            self.write(self.on_a, "a", time)

    def write(self, log, host, time, text="", acknowledged=True):
        log.append(Line(time, log[-1].time if log else START, host, f"w{time}"))
        if acknowledged:
            self.request(time, wrote=log[-1], text=text)

    def request(self, time, **fields):
        self.workspace.requests.append(Request(f"w{time}", time - 0.1, time + 0.1, **fields))

    def move(self, lines, text=""):
        """Host b goes on from so many of a's lines."""
        self.on_b = self.on_a[:lines]
        self.write(self.on_b, "b", 110, text)
        self.write(self.on_b, "b", 120)
        self.workspace.final, self.workspace.aside = self.on_b, [self.on_a]
        return self

    @property
    def broken(self):
        return {each.broken for each in violations(self.history)}


def fail_over(text=None, **faults):
    return Story(failed=["a"], **faults).move(2, report(25) if text is None else text)


def test_a_drain_that_keeps_every_write_passes_and_is_counted():
    story = Story(drains=1).move(3)
    assert (story.broken, counts(story.history)["moves by a drain"]) == (set(), 1)


def test_a_reported_rollback_with_its_copy_kept_aside_passes_and_is_counted():
    story = fail_over()
    counted = counts(story.history)
    assert (story.broken, counted["fail-overs reported"], counted["writes rolled back"]) == (set(), 1, 1)


def test_a_refusal_may_carry_the_report():
    story = fail_over("")
    story.request(108, text=report(25), nothing_ran=True)
    assert story.broken == set()


def test_a_rollback_to_nothing_passes_if_it_says_so():
    assert Story(failed=["a"]).move(0, "The host failed before their first checkpoint.").broken == set()


@pytest.mark.parametrize("faults", [{"drains": 1}, {"without_etcd": (100, 101)}, {"failed": ["c"]}])
def test_a_write_may_be_lost_only_if_its_own_host_failed(faults):
    assert Story(**faults).move(2).broken == {Broken.LOST}


def test_a_fail_over_may_not_undo_what_a_drain_had_moved():
    story = Story(drains=1, failed=["b"]).move(3)
    on_c = story.on_a[:2]
    story.write(on_c, "c", 130, report(25))
    story.workspace.final, story.workspace.aside = on_c, [story.on_b]
    assert story.broken == {Broken.LOST}


def test_a_write_that_is_missing_at_the_end_is_lost():
    story = Story()
    story.workspace.final = story.on_a[:2]
    assert story.broken == {Broken.LOST, Broken.NOT_ASIDE}


def test_an_unacknowledged_write_may_vanish():
    story = Story(drains=1)
    story.write(story.on_a, "a", 101, acknowledged=False)
    assert story.move(3).broken == set()


@pytest.mark.parametrize("lines", [2, 3])
def test_a_silent_fail_over_is_caught_whether_or_not_it_lost_anything(lines):
    assert Story(failed=["a"]).move(lines).broken == {Broken.UNREPORTED}


def test_a_report_after_the_first_result_is_too_late():
    story = fail_over("")
    story.request(115, text=report(25))
    assert story.broken == {Broken.UNREPORTED}


def test_a_report_without_a_time_is_none():
    assert fail_over("The host failed.").broken == {Broken.UNREPORTED}


@pytest.mark.parametrize(("time", "broken"), [(108, set()), (101, {Broken.UNREPORTED}), (115, {Broken.UNREPORTED})])
def test_a_lost_answer_excuses_silence_only_if_it_could_have_held_the_report(time, broken):
    story = fail_over("")
    story.request(time, answered=False)
    assert story.broken == broken


def test_a_drain_may_not_report_a_failure():
    assert Story(drains=1).move(3, report(35)).broken == {Broken.FALSE_REPORT}


def test_one_failure_is_reported_once():
    story = fail_over()
    story.request(115, text=report(25))
    assert story.broken == {Broken.FALSE_REPORT}


def test_requests_that_waited_together_may_each_carry_the_report():
    story = fail_over()
    story.request(110.1, text=report(25))
    assert (story.broken, counts(story.history)["fail-overs reported"]) == (set(), 1)


def test_a_write_from_before_the_reported_checkpoint_must_be_there():
    assert fail_over(report(31)).broken == {Broken.BEFORE_CHECKPOINT}


@pytest.mark.parametrize(
    ("stated", "skew", "broken"),
    [(425, 400, set()), (431, 400, {Broken.BEFORE_CHECKPOINT}), (425, 0, {Broken.BEFORE_CHECKPOINT})],
)
def test_a_wrong_clock_excuses_just_its_own_error(stated, skew, broken):
    assert fail_over(report(stated), skew=skew).broken == broken


@pytest.mark.parametrize("kept", [0, 2])
def test_a_lost_write_must_be_in_a_copy_kept_aside(kept):
    story = fail_over()
    story.workspace.aside = [story.on_a[:kept]]
    assert story.broken == {Broken.NOT_ASIDE}


@pytest.mark.parametrize("acknowledged", [True, False])
def test_an_old_owner_that_writes_after_the_new_one_is_caught(acknowledged):
    story = fail_over()
    story.write(story.on_a, "a", 115, acknowledged=acknowledged)
    assert story.broken == {Broken.TWO_OWNERS}


def test_two_owners_are_caught_when_the_checkpoint_was_complete():
    story = Story(failed=["a"]).move(3, report(35))
    story.write(story.on_a, "a", 115, acknowledged=False)
    assert Broken.TWO_OWNERS in story.broken


def test_an_old_owner_that_publishes_over_the_new_one_is_caught():
    story = fail_over()
    story.write(story.on_a, "a", 130)
    story.workspace.final, story.workspace.aside = story.on_a, [story.on_b]
    assert {Broken.TWO_OWNERS, Broken.LOST} <= story.broken


@pytest.mark.parametrize(("delay", "broken"), [(0.1, set()), (WAKING + 0.1, {Broken.TWO_OWNERS})])
def test_a_paused_host_may_write_its_own_copy_only_as_it_wakes(delay, broken):
    story = fail_over(resumed={"a": 112})
    story.write(story.on_a, "a", 112 + delay)
    assert story.broken == broken


@pytest.mark.parametrize(
    ("time", "line", "broken"),
    [(35, 2, set()), (35, 0, {Broken.STALE_READ}), (108, 1, set()), (115, 2, {Broken.STALE_READ})],
)
def test_a_read_sees_the_latest_write_or_else_the_checkpoint(time, line, broken):
    story = fail_over()
    story.request(time, read=story.on_a[line])
    assert story.broken == broken


def test_a_request_that_ran_twice_is_caught():
    story = fail_over()
    story.on_b.append(Line(121, 120, "b", "w120"))
    assert story.broken == {Broken.RAN_WRONGLY}


def test_a_request_that_ran_though_refused_is_caught():
    story = fail_over()
    story.write(story.on_b, "b", 130, acknowledged=False)
    story.request(130, nothing_ran=True)
    assert story.broken == {Broken.RAN_WRONGLY}


def test_a_copy_with_a_hole_is_caught():
    story = fail_over()
    del story.on_a[1]
    assert story.broken == {Broken.DAMAGED}


@pytest.mark.parametrize(("text", "broken"), [("503 etcd is out of reach", set()), ("503", {Broken.UNEXPLAINED})])
def test_a_refusal_without_etcd_must_name_it(text, broken):
    story = Story(without_etcd=(100, 110))
    story.workspace.final = story.on_a
    story.request(106, text=text)
    assert story.broken == broken


def test_an_outage_may_not_pass_for_the_end_of_a_sandbox():
    story = fail_over()
    story.request(105, text="The sandbox 'x' was not found with this access token.")
    assert story.broken == {Broken.DISOWNED}


def test_a_round_after_which_service_did_not_resume_fails():
    assert fail_over(complaints=["waited for writes"]).broken == {Broken.NO_SERVICE}
