"""The writes that take a workload's GPUs back. Only the gate sends them.

The first write carries the record, so a crash after any of them leaves the workload restorable.
"""

from collections.abc import Callable
from typing import NamedTuple

from bailiff.kube.client import MERGE, ApiError, Kube
from bailiff.kube.objects import Json, Unstructured, dig
from bailiff.kube.resources import Resource
from bailiff.times import format_instant
from reaper.owners import record as r
from reaper.owners.chain import Link
from reaper.owners.kinds import ABORT, END, NOW, SCALE
from reaper.owners.methods import Method


class Write(NamedTuple):
    method: str
    path: str
    body: Json
    took: Callable[[Json], bool] = lambda _: True  # an older CRD silently drops a field that it does not know

    async def send(self, kube: Kube, *, dry_run: bool = False) -> None:
        content_type = MERGE if self.method == "PATCH" else "application/json"
        # For deletions and evictions, the API server reads this option from the body.
        body = self.body | {"dryRun": ["All"]} if dry_run and self.method == "DELETE" else self.body
        if not self.took(
            await kube.send(self.method, self.path, body, content_type, {"dryRun": "All"} if dry_run else {})
        ):
            raise ApiError(422, "the API server drops the field that releases it; its CRD may be too old")


def path_of(link: Link) -> str:
    assert link.kind
    return link.kind.resource(link.item.api_version).path(link.item.metadata.namespace, link.item.metadata.name)


async def writes_for(
    kube: Kube, workload: Link, method: Method, why: str, now: float, *, ignore_budgets: bool
) -> list[Write]:
    """Reads what it needs, and changes nothing. Each first write fails if the workload has changed since `workload`."""
    meta, path = workload.item.metadata, path_of(workload)
    preconditions = {"uid": meta.uid, "resourceVersion": meta.resource_version}
    if method.verb == "evict" and not ignore_budgets:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": meta.name}}
        return [Write("POST", f"{path}/eviction", eviction | {"deleteOptions": {"preconditions": preconditions}})]
    if method.verb in ("evict", "delete"):
        return [Write("DELETE", path, {"preconditions": preconditions, "propagationPolicy": "Background"})]
    document = await kube.get(path, Json)
    if document["metadata"]["resourceVersion"] != meta.resource_version:
        raise ApiError(409, "the workload has just changed")
    if method.verb == "end":
        return [Write("PATCH", path, r.nested(END.path, END.value) | {"metadata": preconditions}, END.is_set)]

    assert workload.kind and workload.kind.switch
    switch = workload.kind.switch
    value = format_instant(now) if switch.value == NOW else switch.value
    before = dig(document, *switch.path)
    if switch.is_set(document):  # a second record would overwrite what a restore needs
        raise ApiError(422, f"it is already {switch.outcome}, and its controller has not removed its pods")
    if isinstance(before, dict | list | float):
        raise ApiError(422, "the field that releases it is not a boolean, a whole number or text")
    kueue = await _queue_entry(kube, workload.item) if switch is not SCALE else None
    keda = await _scaler(kube, workload.item) if switch is SCALE else None
    record = r.Reclaimed(r.VERSION, format_instant(now), why, switch.path, value, before, keda, kueue).encode()
    if kueue:  # Kueue resumes any job whose Workload is admitted
        deactivate = Write(
            "PATCH",
            kueue.path(meta.namespace),
            {"spec": {"active": False}},
            lambda w: dig(w, "spec", "active") is False,
        )
        return [Write("PATCH", path, r.guarded({}, document, record)), deactivate]
    if switch is ABORT:
        abort = Write("POST", r.COMMANDS.path(meta.namespace), r.volcano_command(document, "AbortJob"))
        return [Write("PATCH", path, r.guarded({}, document, record)), abort]
    writes = [Write("PATCH", path, r.guarded(r.nested(switch.path, value), document, record), switch.is_set)]
    if keda:
        writes.append(Write("PATCH", r.SCALED_OBJECTS.path(meta.namespace, keda.name), r.nested(r.KEDA_PAUSE, "0")))
    return writes


async def _scaler(kube: Kube, workload: Unstructured) -> r.PausedScaler | None:
    for scaler in await kube.list(r.SCALED_OBJECTS.path(workload.metadata.namespace), Unstructured, optional=True):
        target = scaler.spec.get("scaleTargetRef") or {}
        if (target.get("kind") or "Deployment", target.get("name")) == (workload.kind, workload.metadata.name):
            return r.PausedScaler(scaler.metadata.name, scaler.metadata.annotations.get(r.KEDA_PAUSE[-1]))
    return None


async def _queue_entry(kube: Kube, job: Unstructured) -> r.QueueEntry | None:
    # Kueue can also manage jobs that name no queue, so the Workload is looked for either way.
    params = {"labelSelector": f"kueue.x-k8s.io/job-uid={job.metadata.uid}"}
    for version in r.KUEUE_VERSIONS:
        path = Resource(version, "workloads").path(job.metadata.namespace)
        if entries := await kube.list(path, Unstructured, params, optional=True):
            return r.QueueEntry(entries[0].metadata.name, version)
    return None
