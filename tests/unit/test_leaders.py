"""What a change of leader or of policy, an absence or a jump of the clock does to idle clocks and warnings."""

from bailiff import names
from bailiff.times import MINUTE
from bailiffctl.sandbox.gpus import SimulatedNode
from tests.support.rig import LEASE_SECONDS

STORY = ["GPUIdle", "GPUReclaimed"]
WARNED_TWICE = ["GPUIdle", "GPUIdleWithdrawn", "GPUIdle", "GPUReclaimed"]


def reclaimed_in(rig, name):
    rig.run_until(lambda: "GPUReclaimed" in rig.reasons(name), 180)
    return dict(rig.events(name))["GPUReclaimed"]


def withdrawal(rig, name):
    (message,) = (event["message"] for event in rig.event_objects(name) if event["reason"] == "GPUIdleWithdrawn")
    return message


def test_a_failover_keeps_idle_time_and_the_time_without_a_leader_earns_nothing(new_rig):
    undisturbed = reclaimed_in(new_rig().add("idle"), "idle")
    rig = new_rig().add("idle").run(50).kill()
    assert LEASE_SECONDS / MINUTE <= reclaimed_in(rig, "idle") - undisturbed < 4
    assert rig.reasons("idle") == STORY


def test_after_a_longer_absence_warnings_are_withdrawn_but_distrust_is_kept(new_rig):
    stuck = SimulatedNode("stuck", cards=1)
    rig = new_rig(nodes=[SimulatedNode("n", cards=1), stuck])
    rig.add("idle", node="n").add("hidden", node="stuck", activity="busy").run(5)
    stuck.scenario = "activity-stuck-at-zero"
    assert (rig.run(45).condition("hidden")["reason"], rig.condition("idle")["reason"]) == ("Contradiction", "Warned")
    back = rig.stop().run(20).start().minute
    assert reclaimed_in(rig, "idle") >= back + 60
    assert rig.reasons("idle") == WARNED_TWICE
    assert (rig.condition("hidden")["reason"], rig.reasons("hidden")) == ("Contradiction", [])


def test_a_clock_that_jumps_earns_no_idle_time(new_rig):
    rig = new_rig().add("idle").run(50)
    rig.loop.wall_offset += 3  # too little to count as a gap in the evidence
    assert rig.run(2).reasons("idle") == ["GPUIdle", "GPUIdleWithdrawn"]
    rig.loop.wall_offset += 3600
    jumped = rig.minute
    assert reclaimed_in(rig, "idle") >= jumped + 60


def test_a_member_that_worked_until_it_finished_counts_across_a_restart(new_rig):
    rig = new_rig()
    for name, activity in (("head", "idle"), ("worker", "busy")):
        rig.add(name, activity=activity, labels={"skypilot-cluster-name": "pair"})
    finished = rig.run(70).minute
    rig.api.patch(f"{rig.path('worker')}/status", {"status": {"phase": "Succeeded"}}, "kubelet")
    rig.run(20).stop().start()
    assert finished + 60 <= reclaimed_in(rig, "head") < finished + 65


def test_no_warning_that_expired_or_was_paused_is_acted_on_by_the_next_leader(new_rig):
    rig = new_rig("idle: {mode: enforce}\nsafety: {maxReclaimsPerHour: 0}").add("lab", kind="Deployment")
    rig.add("patient", annotations={names.IDLE_TIMEOUT: "2h"}).run(110)
    assert (rig.condition("lab")["reason"], rig.condition("patient")["reason"]) == ("ReclaimBudget", "Warned")
    assert "it has expired" in withdrawal(rig, "lab")
    rig.set_policy("idle: {mode: enforce}\nsafety: {paused: true}").run(20)
    assert "safety.paused" in withdrawal(rig, "patient")
    assert (rig.condition("lab")["reason"], rig.reasons("lab").count("GPUIdle")) == ("Paused", 1)

    resumed = rig.stop().set_policy("idle: {mode: enforce}").start().minute
    for name in ("lab", "patient"):
        assert reclaimed_in(rig, name) >= max(resumed, dict(rig.events(name))["GPUIdle"]) + 15
        assert [reason for reason in rig.reasons(name) if reason in WARNED_TWICE] == WARNED_TWICE


def test_observe_mode_changes_nothing_and_enforcing_starts_with_a_full_notice(new_rig):
    rig = new_rig("idle: {mode: observe}").add("lab", kind="Deployment").run(90)
    condition = rig.condition("lab")
    assert (condition["reason"], "would have been scaled to 0" in condition["message"]) == ("WouldReclaim", True)
    assert {event["type"] for event in rig.event_objects("lab") if event["reason"] == "GPUIdle"} == {"Normal"}
    switched = rig.set_policy("idle: {mode: enforce}").minute
    assert reclaimed_in(rig, "lab") >= switched + 15


def test_a_quiet_sweep_writes_nothing_to_pods_and_none_to_one_that_has_always_worked(new_rig):
    rig = new_rig().add("idle").add("busy", activity="busy").run(5)
    assert rig.condition("idle")["reason"] == "Idle"
    rig.writes.clear()
    assert [write for write in rig.run(30).writes if "/pods/" in write.path] == []
    assert rig.condition("busy") == {}


def test_a_source_of_signs_that_recovers_starts_the_timeout_again(new_rig):
    rig = new_rig().add("prepare", kind="Job").set_cpu("prepare", 4).run(70).set_cpu("prepare", 0)
    down = rig.refuse("GET /apis/metrics.k8s.io/", 503, times=float("inf"))
    assert rig.run(70).condition("prepare")["reason"] == "ActivityUnknown"
    down.times, recovered = 0, rig.minute
    assert recovered + 59 <= reclaimed_in(rig, "prepare") < recovered + 65
