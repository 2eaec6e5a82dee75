from types import SimpleNamespace

from reaper.client.keep import limit_objection
from reaper.decide.events import Swept
from tests.support.old_rig import Rig

ENFORCE = "idle: {mode: enforce}\n"
NO_BUDGET = ENFORCE + "safety: {maxReclaimsPerHour: 0}"
CONTENDED = "idle: {mode: enforce, reclaimWhen: contended}"


def test_a_hold_shorter_than_the_notice_period_leaves_the_warning_standing(monkeypatch):
    rig = Rig(monkeypatch, NO_BUDGET).add("p").run(70)
    rig.set_policy(ENFORCE)
    assert [reason for reason, _ in rig.run(2).events("p")] == ["GPUIdle", "GPUReclaimBudget", "GPUReclaimed"]


def test_after_a_longer_one_a_full_new_warning_comes_first_and_none_in_between(monkeypatch):
    rig = Rig(monkeypatch, NO_BUDGET).add("p").run(300)
    assert rig.verdicts["p"].reason == "ReclaimBudget"
    rig.set_policy(ENFORCE)
    events = [event for event in rig.run(20).events("p") if event[0] != "GPUReclaimBudget"]
    assert [reason for reason, _ in events] == ["GPUIdle", "GPUIdleWithdrawn", "GPUIdle", "GPUReclaimed"]
    assert events[2][1] > 300
    assert events[3][1] - events[2][1] == 15


def test_a_backlog_is_warned_again_only_as_the_budget_has_room(monkeypatch):
    rig = Rig(monkeypatch, ENFORCE + "safety: {maxReclaimsPerHour: 1}")
    for name in "abcd":
        rig.add(name)
    assert sorted(rig.run(330).evicted()) == list("abcd")
    assert sorted([reason for reason, _ in rig.events(name)].count("GPUIdle") for name in "abcd") == [1, 2, 2, 2]


def test_one_waiting_pod_brings_one_last_call_and_one_reclaim(monkeypatch):
    rig = Rig(monkeypatch, CONTENDED, cards=2).add("older").run(1).add("newer").run(299)
    rig.add_waiting("w")
    assert rig.run(30).events("older")[1:] == [("GPUIdle", 300.5), ("GPUReclaimed", 302.5)]
    assert (len(rig.events("newer")), rig.verdicts["newer"].reason) == (1, "NotContended")


def test_a_last_call_is_void_once_nobody_waits(monkeypatch):
    rig = Rig(monkeypatch, CONTENDED, cards=1).add("p").run(100)
    rig.add_waiting("w")
    rig.run(1).inventory.pods.items.clear()
    rig.run(99).add_waiting("x")
    assert rig.run(5).events("p")[1:] == [("GPUIdle", 100.5), ("GPUIdle", 200.5), ("GPUReclaimed", 202.5)]


def test_one_that_is_needed_at_its_deadline_goes_then(monkeypatch):
    rig = Rig(monkeypatch, CONTENDED, cards=1).add("p")
    rig.add_waiting("w")
    assert rig.run(65).events("p") == [("GPUIdle", 45.5), ("GPUReclaimed", 60.5)]


def test_observing_names_one_workload_for_one_waiting_pod_and_says_so_once(monkeypatch):
    rig = Rig(monkeypatch, "idle: {reclaimWhen: contended}", cards=2).add("older").run(1).add("newer").run(100)
    rig.add_waiting("w")
    assert [verdict.reason for verdict in rig.run(100).verdicts.values()] == ["WouldReclaim", "NotContended"]
    assert ([reason for reason, _ in rig.events("older")].count("GPUWouldReclaim"), rig.evicted()) == (1, [])


def test_a_sweep_takes_ten_to_the_gate_and_the_rest_follow(monkeypatch):
    rig = Rig(monkeypatch, cards=12)
    for number in range(12):
        rig.add(f"p{number}")
    assert (len(rig.run(60.5).evicted()), len(rig.run(0.5).evicted())) == (10, 12)


def test_keep_until_written_again_and_again_buys_no_more_than_the_keep_limit(monkeypatch):
    rig = Rig(monkeypatch, "idle: {mode: enforce, keepLimit: 3h}").add("p")
    rig.judge = lambda workload, at: rig.reporter.lifecycles.apply(
        workload, Swept(rig.evidence.clocks, rig.policy.telemetry, keep_until=at + 7200), at
    )
    (pod,) = rig.run(60).workloads()[0].pods
    assert limit_objection([pod], rig.now + 7000) == ""
    assert "keepLimit lets its idle GPUs be kept until" in limit_objection([pod], rig.now + 7300)
    assert rig.run(130).events("p") == [("GPUIdle", 165.5), ("GPUReclaimed", 180.5)]


def test_a_namespace_that_is_slow_to_read_gets_a_fifth_of_the_gates_time(monkeypatch):
    rig = Rig(monkeypatch).add("a").add("b").run(60)
    monkeypatch.setattr("reaper.act.queue.time", SimpleNamespace(time=lambda: rig.now, monotonic=lambda: rig.now))
    rig.at_the_gate = lambda: setattr(rig, "now", rig.now + 20)
    assert [len(rig.run(0.5).evicted()) for _ in range(4)] == [1, 1, 1, 2]
