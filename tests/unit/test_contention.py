import msgspec
import pytest

from bailiff.gpus.nodes import describe
from bailiff.kube.objects import Node, Pod
from bailiff.policy.model import Policy
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.gpus import SimulatedNode
from reaper.contention import needed
from reaper.holders import holder_of
from reaper.owners.chain import pod_link
from reaper.workloads import group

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
    return needed(waiting, candidates, workloads, leaving, {"n": (node, gpus)}, POLICY.requests)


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


def test_taints_and_cordons_count():
    assert victims(pod("w", 1), taints=[TAINT]) == victims(pod("w", 1), unschedulable=True) == set()
    assert victims(pod("w", 1, tolerations=[TAINT]), taints=[TAINT]) == {"old"}


def test_gpus_that_are_already_coming_free_are_not_taken_twice():
    assert victims(pod("w", 1), leaving={"old"}) == set()
