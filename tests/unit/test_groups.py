import pytest

from bailiff.policy.model import Policy
from bailiffctl.sandbox.gpus import SimulatedNode
from tests.support.timeline import HOUR, START, Timeline

SKY = "skypilot-cluster-name"


def timeline(policy="idle: {mode: enforce}"):
    return Timeline(SimulatedNode("n", cards=4), policy)


@pytest.mark.parametrize("key", Policy().group_by)
@pytest.mark.parametrize("where", ["labels", "annotations"])
def test_one_working_member_protects_the_rest_however_the_group_is_declared(key, where):
    line = timeline().add("head", "busy", **{where: {key: "a"}}).add("worker", labels={key: "a"})
    assert line.add("apart", labels={key: "b"}).run(80 * 60).reclaimed.keys() == {"apart"}


def test_a_pod_in_two_groups_joins_them():
    line = timeline("groupBy: [x, y]").add("a", labels={"x": "1"}).add("b", labels={"y": "2"})
    line.add("both", labels={"x": "1", "y": "2"}).add("apart", labels={"x": "2", "y": ""})
    assert sorted(len(workload.members) for workload in line.workloads()) == [1, 3]


def test_the_same_value_in_another_namespace_is_another_group():
    line = timeline().add("a", labels={SKY: "a"}).add("b", labels={SKY: "a"})
    line.pods["b"]["metadata"]["namespace"] = "other"
    assert len({workload.uid for workload in line.workloads()}) == 2


@pytest.mark.parametrize("own_mark", [{}, {"scheduling.k8s.io/group-name": "podgroup-of-one"}])
def test_the_clock_starts_at_the_last_work_of_a_member_that_has_left(own_mark):
    line = timeline().add("idle", labels={SKY: "a"} | own_mark).add("worker", "busy", labels={SKY: "a"})
    line.run(3 * HOUR).remove("worker").run(2 * HOUR)
    assert ((line.warned["idle"] - START) // 60, (line.reclaimed["idle"] - START) // 60) == (225, 240)


def test_an_idle_member_that_leaves_changes_nothing_and_one_that_joins_gets_its_own_notice():
    leaving = timeline().add("a", labels={SKY: "a"}).add("b", labels={SKY: "a"})
    assert (leaving.run(70 * 60).remove("b").run(HOUR).reclaimed["a"] - START) // 60 == 75
    joining = timeline().add("a", labels={SKY: "a"}).add("b", annotations={"gpu-bailiff/idle-timeout": "4h"})
    joining.run(70 * 60).status("b")
    joining.pods["b"]["metadata"] |= {"labels": {SKY: "a"}, "annotations": {}}
    assert joining.run(2 * HOUR).reclaimed["b"] - joining.warned["b"] == 15 * 60


def test_a_declared_group_that_the_policy_does_not_join_is_left_alone():
    line = timeline("groupBy: []").add("p", labels={"kueue.x-k8s.io/pod-group-name": "a"})
    assert line.run(2 * HOUR).states["p"].verdict.reason == "UnsafeRelease"
