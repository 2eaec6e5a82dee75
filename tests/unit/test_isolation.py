"""Whatever one namespace's pods and owners contain, the verdicts in another are unchanged."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace
from urllib.parse import unquote

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bailiff import names
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Node, Pod
from bailiff.times import HOUR, format_instant
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.gpus import SimulatedNode
from reaper.judge.clock import Clock
from reaper.model.kinds import known_kinds
from reaper.model.reasons import Reason
from reaper.observe.companions import pods_in
from reaper.observe.inventory import Inventory
from tests.support.old_rig import Rig
from tests.support.timeline import START

KINDS = {
    "ReplicaSet": "apps/v1",
    "Deployment": "apps/v1",
    "RayJob": "ray.io/v1",
    "Job": "batch.volcano.sh/v1alpha1",
    "Rollout": "argoproj.io/v1alpha1",
}


class Stored(Kube):
    """Answers reads from a list of objects, with the refusals that tests/e2e/test_isolation.py meets for real."""

    def __init__(self, objects):
        self.objects = objects

    @asynccontextmanager
    async def open(self, method, path, params=None, **_):
        if "watch" in (params or {}):
            await asyncio.Future()
        version, _, rest = path.partition("/namespaces/")
        namespace, plural, name = [*rest.split("/"), ""][:3] if rest else ("", path.rpartition("/")[2], "")
        if "%" in unquote(path) or "/" in unquote(name):
            raise ApiError(400, "may not contain")
        found = [o for o in self.objects if f"{o['kind'].lower()}s" == plural]
        found = [o for o in found if namespace in ("", o["metadata"]["namespace"])]
        found = [o for o in found if unquote(name) in ("", o["metadata"]["name"])]
        if "/v9" in version or (name and not found):
            raise ApiError(404, "not found")
        if any(o.get("unconvertible") for o in found):
            raise ApiError(500, "conversion failed")
        body = json.dumps(found[0] if name else {"metadata": {"resourceVersion": "1"}, "items": found}).encode()

        async def chunks():
            yield body

        yield SimpleNamespace(read=lambda: anext(chunks()), content=SimpleNamespace(iter_any=chunks))


def reference(kind, name, uid, version=None):
    return [{"apiVersion": version or KINDS[kind], "kind": kind, "name": name, "uid": uid, "controller": True}]


def owner(namespace, kind, name, owners=(), **content):
    metadata = {"name": name, "namespace": namespace, "uid": f"{namespace}-{name}", "ownerReferences": owners}
    return {"apiVersion": KINDS[kind], "kind": kind, "metadata": metadata} | content


def pod(namespace, name, owners=(), limits=manifests.ONE_GPU, **options):
    made = manifests.pod(namespace, name, limits, nodeName="n", **options)
    made["metadata"] |= {"uid": f"{namespace}-{name}", "ownerReferences": owners}
    running = {"name": "main", "state": {"running": {"startedAt": format_instant(START - HOUR)}}}
    return made | {"status": {"phase": "Running", "containerStatuses": [running]}}


GROUP = {"kueue.x-k8s.io/pod-group-name": "gang"}
OURS = [
    owner("ml", "Deployment", "web"),
    owner("ml", "ReplicaSet", "web-1", reference("Deployment", "web", "ml-web")),
    owner("ml", "Job", "train"),
    pod("ml", "a", reference("ReplicaSet", "web-1", "ml-web-1")),
    pod("ml", "b", reference("Job", "train", "ml-train")),
    pod("ml", "c", reference("ReplicaSet", "gone", "ml-gone")),
    pod("ml", "d", reference("ReplicaSet", "web-1", "ml-old", "apps/v9")),
    pod("ml", "e", labels=GROUP),
    pod("ml", "f", labels=GROUP),
]

JUNK = st.sampled_from([None, "text", 7, [1], [{"key": []}], [{"operator": "Gt", "values": {"a": 1}}], {"a": {}}])
SELECTORS = JUNK | st.dictionaries(st.sampled_from(["matchLabels", "matchExpressions"]), JUNK)
FIELDS = JUNK | st.dictionaries(st.sampled_from(["selector", "maxRetry", "retryCount", "conditions"]), SELECTORS)
NAMES = st.sampled_from(["web", "web-1", "train"])
CUSTOM = st.sampled_from(["Job", "Job", "RayJob", "Rollout"])
REFERENCES = st.just([]) | st.builds(
    reference,
    st.sampled_from(list(KINDS)),
    NAMES | st.sampled_from(["web-%s", "a/b", "..", "x" * 300]),
    st.sampled_from(["other-web", "other-web-1", "ml-web-1", "ml-gone", "ml-web", "ml-c"]),
    st.sampled_from([None, None, "apps/v9", "apps/%"]),
)
ANNOTATIONS = st.dictionaries(
    st.sampled_from([names.IDLE_TIMEOUT, names.KEEP_UNTIL, "gpu-fraction", "gpu-memory", *GROUP]),
    st.sampled_from(["gang", "", "1e999", "0.5", "never", "0000-01-01T00:00:00Z", "9" * 20_000]),
)


@st.composite
def theirs(draw):
    objects = []
    for name in draw(st.sets(NAMES)):
        kind, content = draw(CUSTOM), {"spec": draw(FIELDS), "status": draw(FIELDS | st.just({}))}
        objects.append(owner("other", kind, name, draw(REFERENCES), unconvertible=draw(st.booleans()), **content))
        objects.append(pod("other", f"of-{name}", reference(kind, name, f"other-{name}")))
    for number in range(draw(st.integers(0, 3))):
        limits = {"nvidia.com/gpu": draw(st.sampled_from(["1", "0", "1e30", "1e99"]))}
        objects.append(pod("other", f"p{number}", draw(REFERENCES), limits, annotations=draw(ANNOTATIONS)))
    if forged := draw(st.none() | st.sampled_from(["ml-web", "ml-c", "ml-old"])):
        objects.append(pod("other", "forger", reference("Unknown", "x", forged, "v1")))
    if crowd := draw(st.none() | st.sampled_from([("ReplicaSet", None), ("ReplicaSet", "apps/v9"), ("Job", None)])):
        objects += [pod("other", f"many-{n}", reference(crowd[0], f"o{n}", f"u{n}", crowd[1])) for n in range(25)]
    return objects


async def outcome_in_ml(objects, monkeypatch):
    """Each pod's verdict and method by the caches, and its owners as the gate reads them."""
    rig, kube = Rig(monkeypatch), Stored(objects)
    inventory, rig.now = Inventory(kube), START + 2 * HOUR
    inventory._nodes.items["", "n"] = msgspec.convert(SimulatedNode("n", cards=64).manifest(), Node)
    for each in msgspec.convert([o for o in objects if o["kind"] == "Pod"], list[Pod]):
        if kept := inventory._keep_pod(each):
            inventory.pods.items[each.metadata.namespace, each.metadata.name] = kept
        since = START if each.metadata.namespace == "ml" else rig.now
        rig.evidence.clocks[each.metadata.uid] = Clock(Reason.IDLE, idle_since=since, through=rig.now)
    workloads = await inventory.workloads(rig.policy)
    verdicts = {workload.uid: rig.judge(workload, rig.now) for workload in workloads}
    ours = {m.holder.uid: (verdicts[w.uid], w.method) for w in workloads if w.meta.namespace == "ml" for m in w.members}
    return ours, await pods_in(kube, "ml", known_kinds(), rig.policy)


@given(theirs())
def test_another_namespace_changes_no_verdict(others):
    with pytest.MonkeyPatch.context() as monkeypatch:
        alone = asyncio.run(outcome_in_ml(OURS, monkeypatch))
        assert [alone[0][f"ml-{name}"][1][0] for name in "abcd"] == ["release", "release", "evict", "UnsupportedOwner"]
        assert asyncio.run(outcome_in_ml(OURS + others, monkeypatch)) == alone
