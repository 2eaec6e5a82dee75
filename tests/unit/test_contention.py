from collections import Counter

import msgspec
import pytest

from bailiff.gpus.nodes import describe
from bailiff.kube.objects import Node, Pod
from bailiff.policy.model import Policy
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.gpus import SimulatedNode
from reaper.decide.loans import calm_needed, with_room
from reaper.decide.placement import Placement, needed_on
from reaper.model.chains import pod_link
from reaper.model.holders import holder_of, slim_pod
from reaper.model.reclaims import Loan, Reclaim
from reaper.model.workloads import group

POLICY = Policy()
TAINT = {"key": "team", "value": "a", "effect": "NoSchedule"}


def pod(name, gpus, resource="nvidia.com/gpu", **spec):
    manifest = manifests.pod("ml", name, {resource: gpus}, **spec)
    manifest["metadata"]["uid"] = name
    return msgspec.convert(manifest, Pod)


def victims(*waiting, leaving=(), **node_spec):
    """One full node: `old`, `mid` and `big` (2 cards) are idle, longest first, and `busy` is not."""
    node = msgspec.convert(SimulatedNode("n", cards=5, labels={"zone": "a"}).manifest() | {"spec": node_spec}, Node)
    gpus = describe(node, POLICY.requests)
    held = [pod(name, count, nodeName="n") for name, count in (("old", 1), ("mid", 1), ("big", 2), ("busy", 1))]
    workloads = group([(holder_of(p, gpus, POLICY.requests, {}), (pod_link(p.metadata),)) for p in held], POLICY, {})
    candidates = [workload for workload in workloads[:3] if workload.uid not in leaving]
    return needed_on(Placement(workloads, leaving, {"n": (node, gpus)}, POLICY.requests), waiting, candidates)


def affinity(operator):
    terms = [{"matchExpressions": [{"key": "zone", "operator": operator, "values": ["a"]}]}]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


@pytest.mark.parametrize(
    ("waiting", "expected"),
    [
        ([], set()),
        ([pod("w", 1)], {"old"}),
        ([pod("w", 1), pod("x", 1)], {"old", "mid"}),
        ([pod("w", 3)], {"old", "big"}),
        ([pod("w", 5)], set()),
        ([pod("w", 1, "amd.com/gpu")], set()),
        ([pod("w", 1, nodeSelector={"zone": "b"})], set()),
        ([pod("w", 1, affinity=affinity("NotIn"))], set()),
        ([pod("w", 1, affinity=affinity("In"))], {"old"}),
    ],
)
def test_only_as_many_as_the_waiting_pods_could_use_longest_idle_first(waiting, expected):
    assert victims(*waiting) == expected


@pytest.mark.parametrize(("others", "expected"), [(0, set()), (40, {"old"}), (50, {"old", "big"}), (61, set())])
def test_cpu_and_memory_count(others, expected):
    """A node of 64 cores with a card free. The waiting pod needs 4 of them, and `old` and `big` take 11 and 10."""
    node = msgspec.convert(SimulatedNode("n", cards=4).manifest(), Node)
    gpus = describe(node, POLICY.requests)
    held = [pod(name, count, nodeName="n") for name, count in (("old", 1), ("big", 2))]
    workloads = group([(holder_of(p, gpus, POLICY.requests, {}), (pod_link(p.metadata),)) for p in held], POLICY, {})
    cores = {"old": 11, "big": 10, "another": others + 1}
    compute = {"n": {uid: Counter(cpu=1000 * count) for uid, count in cores.items()}}
    floor = Placement(workloads, (), {"n": (node, gpus)}, POLICY.requests, compute)
    manifest = manifests.pod("ml", "w", overhead={"cpu": "500m"})
    manifest["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "3500m", "memory": "1Gi"}
    assert needed_on(floor, [slim_pod(msgspec.convert(manifest, Pod))], workloads) == expected


def test_a_loan_comes_back_whole_and_only_where_nobody_waits():
    node = msgspec.convert(SimulatedNode("n", cards=3).manifest(), Node)
    nodes = {"n": (node, describe(node, POLICY.requests))}
    loans = [Loan(0, "", "", "ml", f"x{count}", "u", 1, ((count, pod("p", 1)),)) for count in (4, 2, 2, 1)]

    def back(*waiting):
        return [loan.name for loan in with_room(loans, waiting, Placement((), (), nodes, POLICY.requests))]

    assert back() == back(pod("w", 8)) == back(pod("w", 1, nodeSelector={"zone": "b"})) == ["x2", "x1"]
    assert back(pod("w", 3)) == []


def test_each_loan_of_one_day_waits_twice_as_long_as_the_last():
    reclaims = [Reclaim(at, "ml", "", "", "u", "release", 1, 0, "") for at in (-90_000, 100, 200, 301)]
    assert [calm_needed(Loan(at, "", "", "", "", "u", 1, ()), reclaims, POLICY) for at in (99, 199, 300)] == [
        180,
        360,
        720,
    ]


def test_taints_and_cordons_count():
    assert victims(pod("w", 1), taints=[TAINT]) == victims(pod("w", 1), unschedulable=True) == set()
    assert victims(pod("w", 1, tolerations=[TAINT]), taints=[TAINT]) == {"old"}


def test_gpus_that_are_already_coming_free_are_not_taken_twice():
    assert victims(pod("w", 1), leaving={"old"}) == set()
