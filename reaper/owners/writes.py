"""All the writes of one reclaim, whatever the workload is. Only the gate sends them."""

from contextlib import suppress
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Json, Object
from bailiff.policy.model import Policy
from reaper.hubs.client import Hubs
from reaper.hubs.stop import Stop
from reaper.owners.chain import pod_link
from reaper.owners.kinds import known_kinds
from reaper.owners.methods import Method
from reaper.owners.record import KUEUE_VERSIONS, QueueEntry
from reaper.owners.release import Write, writes_for
from reaper.workloads import Workload

_KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"  # also the name of its Workload


class Sendable(Protocol):
    async def send(self, kube: Kube, *, dry_run: bool = False) -> Json: ...


class _UnlessGone(NamedTuple):
    """Once one pod of a group has gone, something else may remove the others."""

    write: Write

    async def send(self, kube: Kube, *, dry_run: bool = False) -> Json:
        try:
            return await self.write.send(kube, dry_run=dry_run)
        except ApiError as error:
            if dry_run or error.status not in (404, 409):
                raise
            return {}


async def writes_to_reclaim(
    kube: Kube, hubs: Hubs, workload: Workload, method: Method, why: str, policy: Policy, now: float
) -> list[Sendable]:
    """Changes nothing. The first write fails if the workload has changed since it was read."""
    if workload.server:
        return [Stop(hubs, workload.server, workload.meta)]
    tops = [workload.top]
    if workload.group:
        first, *rest = (pod.metadata for pod in workload.pods if not pod.metadata.controller)
        tops = [pod_link(first), *(pod_link(replace(meta, resource_version="")) for meta in rest)]
    ignore, kinds = not workload.respects_budgets, known_kinds(policy.owners)
    writes = [
        w for top in tops for w in await writes_for(kube, top, method, why, now, ignore_budgets=ignore, kinds=kinds)
    ]
    if not workload.group:
        return list(writes)
    return [writes[0], *map(_UnlessGone, writes[1:] + await _leave_queue(kube, workload))]


async def _leave_queue(kube: Kube, workload: Workload) -> list[Write]:
    """Kueue would otherwise keep the group's quota, and wait for its pods to be replaced."""
    meta = workload.meta
    if name := (meta.labels | meta.annotations).get(_KUEUE_GROUP):
        for path in (QueueEntry(name, version).path(meta.namespace) for version in KUEUE_VERSIONS):
            with suppress(ApiError):
                owners = {owner.uid for owner in (await kube.get(path, Object)).metadata.owner_references}
                return [Write("PATCH", path, {"spec": {"active": False}})] if meta.uid in owners else []
    return []
