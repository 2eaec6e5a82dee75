from bailiff.times import format_instant
from reaper.model.signs import Life, Sign
from reaper.tell.handover import take_over
from tests.support.old_rig import Rig, path_of

GROUP = {"skypilot-cluster-name": "a"}


def fail_over(rig, seconds=60):
    last_sweep = format_instant(rig.now)
    rig.now += seconds
    rig.new_leader()
    take_over(rig.workloads(), last_sweep, rig.evidence, rig.reporter, rig.policy.telemetry, rig.now)
    return rig


def minute_of(rig, reason):
    return dict(rig.events("p"))[reason]


def test_a_warning_and_its_clock_carry_over(monkeypatch):
    rig = fail_over(Rig(monkeypatch).add("p").run(50)).run(20)
    assert [reason for reason, _ in rig.events("p")] == ["GPUIdle", "GPUReclaimed"]
    assert 60 <= minute_of(rig, "GPUReclaimed") <= 63


def test_no_idle_time_carries_over_an_absence_longer_than_max_gap(monkeypatch):
    assert fail_over(Rig(monkeypatch).add("p").run(50), 200).evidence.clocks == {}


def test_the_work_of_a_past_member_is_remembered(monkeypatch):
    for sweeps_in_between in (0, 10):
        rig = Rig(monkeypatch).add("p", labels=GROUP).add("worker", labels=GROUP)
        rig.works("worker")
        del rig.run(120).kube.documents[path_of("worker")]
        assert 180 <= minute_of(fail_over(rig.run(sweeps_in_between)).run(70), "GPUReclaimed") <= 183


def test_signs_of_life_are_remembered(monkeypatch):
    for quiet_minutes, latest in ((1, 184), (30, 182)):
        rig = Rig(monkeypatch).add("p")
        for _ in range(24):
            rig.life = Life(Sign(rig.now + 300, "typing"))
            rig.run(5)
        rig.life = Life()
        assert 180 <= minute_of(fail_over(rig.run(quiet_minutes)).run(70), "GPUReclaimed") <= latest


def test_a_hold_is_remembered_so_that_its_end_brings_a_last_call(monkeypatch):
    rig = Rig(monkeypatch, "idle: {mode: enforce, reclaimWhen: contended}", cards=1).add("p").run(65)
    fail_over(rig).add_waiting("w")
    assert rig.run(5).events("p")[1:] == [("GPUIdle", 66.5), ("GPUReclaimed", 68.5)]
