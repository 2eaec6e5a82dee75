"""What is remembered from sweep to sweep never outlasts what it was worked out from."""

import msgspec
import pytest

from bailiff.kube.objects import Meta, Node, Object, Pod, Unstructured
from bailiff.policy.parse import parse_policy
from bailiff.times import HOUR, parse_instant
from bailiffctl.sandbox import manifests
from reaper.model.chains import Link, pod_link
from reaper.model.holders import NO_GPUS, holder_of
from reaper.model.kinds import JOB
from reaper.model.workloads import Grouper, group

POLICY = parse_policy("""
profiles:
  - {name: night, match: {during: ["22:00-06:00"]}, idle: {timeout: 10m}}
  - {name: node, match: {nodeLabels: {tier: a}}, idle: {timeout: 20m}}
  - {name: namespace, match: {namespaceLabels: {tier: a}}, idle: {timeout: 30m}}
""")
NOON, TIER = parse_instant("2027-01-05T12:00:00Z"), Meta(labels={"tier": "a"})
LONGER = {"gpu-bailiff/idle-timeout": "2h"}


def held(name, job=None, **options):
    manifest = manifests.pod("ml", name, nodeName="n", **options)
    manifest["metadata"]["uid"] = name
    pod = msgspec.convert(manifest, Pod)
    owners = [] if job is None else [Link(JOB, Unstructured(Meta("j", "ml", "j", annotations=job), "batch/v1", "Job"))]
    return holder_of(pod, NO_GPUS, POLICY.requests, {}), (pod_link(pod.metadata), *owners)


IN_JOB, BARE = held("a", job={}), held("b", labels={"skypilot-cluster": "g"})
USUAL = {"held": [IN_JOB, BARE], "policy": POLICY, "namespaces": {}, "nodes": {"n": (Node(), NO_GPUS)}, "now": NOON}
CHANGES = {
    "calendar": {"now": NOON + 11 * HOUR},
    "node label": {"nodes": {"n": (Node(TIER), NO_GPUS)}},
    "namespace label": {"namespaces": {("", "ml"): Object(TIER)}},
    "policy": {"policy": parse_policy("exempt: {namespaces: [ml]}")},
    "pod": {"held": [held("a", job={}, annotations=LONGER), BARE]},
    "owner": {"held": [(IN_JOB[0], held("a", job=LONGER)[1]), BARE]},
    "a pod joins its owner": {"held": [IN_JOB, BARE, held("c", job={})]},
    "a pod joins its group": {"held": [IN_JOB, BARE, held("c", labels={"skypilot-cluster": "g"})]},
    "a pod leaves": {"held": [BARE]},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_and_its_end_show_at_once(change):
    grouper = Grouper()
    before = grouper.group(**USUAL)
    assert grouper.group(**USUAL | CHANGES[change]) == group(**USUAL | CHANGES[change]) != before
    assert grouper.group(**USUAL) == before


def test_one_workloads_change_costs_the_others_nothing():
    grouper = Grouper()
    _, bare = grouper.group(**USUAL)
    assert grouper.group(**USUAL | CHANGES["pod"] | {"now": NOON + HOUR})[1] is bare
