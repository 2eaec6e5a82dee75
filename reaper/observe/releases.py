"""Whether a released workload still is."""

from datetime import datetime

from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Json, Partial, Unstructured, dig
from bailiff.kube.resources import EVENTS
from reaper.model.kinds import has_condition
from reaper.model.record import QueueEntry, ReclaimRecord, is_released, queues


async def still_released(kube: Kube, document: Json, record: ReclaimRecord) -> bool:
    """A record counts only while this holds: `kubectl rollout undo` can bring an old one back."""
    metadata = document["metadata"]
    return is_released(document, record, await deactivated(kube, metadata["namespace"], record, metadata["uid"]))


async def deactivated(kube: Kube, namespace: str, record: ReclaimRecord, uid: str = "") -> list[QueueEntry]:
    """Those of the record's Workloads that still keep the job out of its queue. With its `uid`, only its own."""
    found = {entry: await kube.find(entry.path(namespace), Unstructured) for entry in record.queue_entries}
    own = {entry: w for entry, w in found.items() if w and (not uid or queues(w.metadata, uid))}
    return [e for e, w in own.items() if w.spec.get("active") is False and not has_condition(w, "Finished")]


class _Event(Partial, frozen=True):
    message: str = ""
    last_timestamp: datetime | None = None


async def in_the_way(kube: Kube, document: Json, since: float) -> str:
    """What has kept a restored workload's pods from being created since then, if that is known. Raises ApiError.

    In our own words, as a controller's message can quote the workload's spec.
    """
    found, metadata = dig(document, "status", "conditions"), document["metadata"]
    failures = [c for c in found if dig(c, "type") == "ReplicaFailure"] if isinstance(found, list) else []
    refusals = [str(failure.get("message")) for failure in failures if failure.get("status") == "True"]
    selector = {"fieldSelector": f"involvedObject.uid={metadata['uid']},reason=FailedCreate"}
    try:
        events = [] if refusals else await kube.list(EVENTS.path(metadata["namespace"]), _Event, selector)
    except ApiError as error:
        if error.status != 403:
            raise
        events = []
    refusals += [e.message for e in events if e.last_timestamp and e.last_timestamp.timestamp() >= int(since)]
    if any("quota" in refusal for refusal in refusals):
        return "its namespace's quota has no room for it"
    return "the cluster refuses to create its pods" if refusals else ""
