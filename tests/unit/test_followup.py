import asyncio
import json
from types import SimpleNamespace

import msgspec
import pytest

from bailiff import names
from bailiff.kube.objects import Pod, Unstructured
from bailiff.times import format_instant
from reaper.act.follow_up import FollowUp
from reaper.model.chains import Link
from reaper.model.kinds import known_kinds
from reaper.model.reclaims import Reclaim
from reaper.model.workloads import Workload
from reaper.store.state import StateStore
from tests.support.old_rig import Notes

RECORD = {"version": 1, "at": "", "why": "", "field": ["spec", "replicas"], "value": 0, "before": 1}
NAME = ("ml", "Deployment", "lab")


def follow(replicas, manager="", *, now=150, earlier=(), written=120, record=RECORD, same_pod=False):
    """A Deployment that was reclaimed at 100 and should be free by 200. With no `replicas`, its pods are gone."""
    kube = Notes()
    store = StateStore(kube)
    for at, outcome in (*earlier, (100, "pending")):
        store.add(Reclaim(at, *NAME, "u", "release", 1, 200, "pod", outcome))
    metadata = {
        "name": "lab",
        "namespace": "ml",
        "uid": "u",
        "annotations": {names.RECLAIMED: record and json.dumps(record)},
    }
    metadata["managedFields"] = [
        {"manager": manager, "time": format_instant(written), "fieldsV1": {"f:spec": {"f:replicas": {}}}}
    ]
    document = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": replicas}}
    kube.documents["/apis/apps/v1/namespaces/ml/deployments/lab"] = document
    metadata["annotations"] = {key: value for key, value in metadata["annotations"].items() if value}
    member = SimpleNamespace(holder=SimpleNamespace(uid="pod" if same_pod else "another", pod=Pod()))
    top = Link(known_kinds()["apps", "Deployment"], msgspec.convert(document, Unstructured))
    workloads = [] if replicas is None else [Workload(top, (member,), None, True)]
    follow_up = FollowUp(kube, store)
    back = asyncio.run(follow_up.run(workloads, {"pod": 1} if workloads else {}, now))
    hold = follow_up.holds(now).get(NAME)
    return store.state.reclaims[-1].outcome, bool(back), hold and hold.reason


@pytest.mark.parametrize(
    ("situation", "expected"),
    [
        ({"replicas": None}, ("freed", False, None)),
        ({"replicas": 0}, ("pending", False, "Reclaimed")),
        ({"replicas": 0, "now": 201}, ("stuck", False, "NotFreed")),
        ({"replicas": 1, "manager": "kubectl-edit"}, ("restored", True, None)),
        ({"replicas": 1, "manager": "a-script", "now": 900}, ("restored", True, None)),
        ({"replicas": 1, "manager": "a-script"}, ("undone", True, None)),
        ({"replicas": 1, "manager": "flux", "earlier": [(50, "undone")]}, ("undone", True, "BackedOff")),
        ({"replicas": 1, "manager": "flux", "earlier": [(-90_000, "undone")]}, ("undone", True, None)),
        ({"replicas": 1, "manager": "flux", "same_pod": True}, ("undone", True, None)),
        ({"replicas": 1, "record": None}, ("restored", True, None)),
        # The reaper was killed before its write. The second still has the record of an earlier reclaim.
        ({"replicas": 1, "record": None, "same_pod": True}, ("failed", True, None)),
        ({"replicas": 1, "manager": "kubectl", "written": 60, "same_pod": True}, ("failed", True, None)),
    ],
)
def test_what_came_of_a_reclaim(situation, expected):
    assert follow(**situation) == expected
