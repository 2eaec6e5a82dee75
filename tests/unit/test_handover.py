"""What a new leader takes over from one that was killed."""

import pytest

GROUP = {"skypilot-cluster-name": "a"}


def minute_of(rig, reason):
    return dict(rig.events("p"))[reason]


def test_a_warning_and_its_clock_carry_over(new_rig):
    rig = new_rig().add("p").run(50).kill().run(20)
    assert rig.reasons("p") == ["GPUIdle", "GPUReclaimed"]
    assert 60 <= minute_of(rig, "GPUReclaimed") <= 65  # the wait for the Lease is no idle time


def test_no_idle_time_carries_over_an_absence_longer_than_max_gap(new_rig):
    rig = new_rig().add("p").run(50).kill(restart=False).run(2.5).start().run(70)
    assert minute_of(rig, "GPUReclaimed") >= 53.5 + 60


@pytest.mark.parametrize("minutes_in_between", [0, 10])
def test_the_work_of_a_past_member_is_remembered(new_rig, minutes_in_between):
    rig = new_rig().add("p", labels=GROUP).add("worker", labels=GROUP, activity="busy").run(60).delete("worker")
    assert 120 <= minute_of(rig.run(minutes_in_between).kill().run(70), "GPUReclaimed") <= 123


@pytest.mark.parametrize(("quiet_minutes", "latest"), [(1, 124), (30, 123)])
def test_signs_of_life_are_remembered(new_rig, quiet_minutes, latest):
    rig = new_rig().add("p").set_cpu("p", 2).run(60).set_cpu("p", 0)
    assert 120 <= minute_of(rig.run(quiet_minutes).kill().run(70), "GPUReclaimed") <= latest


def test_a_hold_is_remembered_so_that_its_end_brings_a_last_call(new_rig):
    rig = new_rig("idle: {mode: enforce, reclaimWhen: contended}", cards=1).add("p").run(65).kill().add("w").run(6)
    assert rig.reasons("p") == ["GPUIdle", "GPUIdle", "GPUReclaimed"]
    assert 66 <= minute_of(rig, "GPUIdle") <= minute_of(rig, "GPUReclaimed") - 2 <= 67.5
