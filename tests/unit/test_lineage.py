"""The webhook sees one owner, and must not cut short what a profile for another one allows."""

import pytest

from bailiff import names
from bailiffctl.sandbox import manifests
from reaper.model.kinds import KINDS
from tests.support.reviews import admit
from webhook.lineage import KIND_BY_LABEL, UNLABELLED

POLICY = """
profiles: [{name: long, match: {kinds: [%s]}, idle: {maxTimeout: 7d}}]
owners: [{apiVersion: example.com/v1, kind: Sweep, plural: sweeps, actOn: child, makes: [JobSet, RayJob]}]
"""


def pod(timeout, owner=None, **annotations):
    made = manifests.pod("ml", "p", manifests.ONE_GPU, annotations={names.IDLE_TIMEOUT: timeout} | annotations)
    reference = {"apiVersion": "v1", "kind": owner, "name": "x", "uid": "1", "controller": True}
    made["metadata"]["ownerReferences"] = [reference] if owner else []
    return made


@pytest.mark.parametrize(
    ("profile", "owner", "asked", "stamped"),
    [
        ("CronJob", "Job", "3d", "3d"),
        ("cronjob", "Job", "30d", "7d"),
        ("RayCronJob", "RayCluster", "3d", "3d"),
        ("Experiment", "PyTorchJob", "3d", "3d"),
        ("Sweep", "RayCluster", "3d", "3d"),
        ("CronJob", "ReplicaSet", "3d", "24h"),
        ("Notebook", "StatefulSet", "3d", "24h"),  # its pods would have a label
    ],
)
def test_a_controllers_pod_is_capped_at_the_highest_ceiling_that_may_apply(profile, owner, asked, stamped):
    admitted, _, warnings = admit(pod(asked, owner), POLICY % profile)
    assert admitted["metadata"]["annotations"][names.IDLE_TIMEOUT] == stamped
    assert any("above the ceiling" in warning for warning in warnings) == (asked != stamped)


@pytest.mark.parametrize(
    ("profile", "kind", "allowed"),
    [("Job", "CronJob", True), ("ReplicaSet", "Deployment", True), ("CronJob", "Job", False)],
)
def test_a_workload_gets_the_profile_that_its_pods_will(profile, kind, allowed):
    assert bool(admit(manifests.workload(kind, pod("3d")), POLICY % profile)[0]) == allowed


def test_kinds_can_be_assumed_only_in_a_dry_run():
    assert "above the ceiling" in admit(pod("3d", **{"gpu-bailiff/assume-kinds": "CronJob"}), POLICY % "CronJob")[1]


def test_every_owner_that_the_reaper_follows_is_accounted_for():
    owners = [kind for kind in KINDS[1:] if kind.kind not in KIND_BY_LABEL.values()]
    made = {(kind.kind, child) for kind in owners for child in kind.makes if child != "Pod"}
    assert made == {(kind, child) for kind, children in UNLABELLED.items() for child in children if child != "Pod"}
