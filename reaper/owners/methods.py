"""How a workload's GPUs would be taken back, or why they must not be."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from bailiff.kube.objects import Unstructured, dig
from reaper.holders import MIRROR
from reaper.owners.chain import Chain, workload_of
from reaper.owners.kinds import END, POD
from reaper.reasons import Reason

# Their pods hold the real GPUs on behalf of fractions, whatever the policy's list of namespaces says.
RESERVATION_NAMESPACES = ("kai-resource-reservation", "runai-reservation")
_GROUP_LABELS = ("kueue.x-k8s.io/pod-group-name", "scheduling.x-k8s.io/pod-group")


class Method(NamedTuple):
    verb: Literal["release", "evict", "delete", "end", "stop"]  # a JupyterHub server is stopped, by its Hub
    outcome: str  # "It will be ..."

    @property
    def reversible(self) -> bool:
        return self.verb in ("release", "stop")


class Obstacle(NamedTuple):
    reason: Reason
    detail: str


def method_for(chains: Sequence[Chain], action: str) -> Method | Obstacle:
    """`chains` are those of the workload's holders."""
    chain = chains[0]
    top, pod = workload_of(chain), chain[0].item.metadata
    if MIRROR in pod.annotations or pod.namespace in RESERVATION_NAMESPACES:
        return Obstacle(Reason.UNSUPPORTED_OWNER, "static pods and reservation pods are never touched")
    if top.kind is POD and all(len(each) == 1 for each in chains):
        if any(label in pod.labels for label in _GROUP_LABELS):
            return Obstacle(Reason.UNSAFE_RELEASE, "it is in a pod group, whose other pods may fail without it")
        return Method("evict", "evicted")
    if top.kind is None:
        return Obstacle(
            Reason.UNSUPPORTED_OWNER, f"its owner {top.name} is of a kind that the reaper does not know or cannot read"
        )
    if top.kind.switch is None:
        return Obstacle(Reason.UNSUPPORTED_OWNER, f"its owner {top.name} is of a kind that is never touched")
    for link in (link for each in chains for link in each if link.item.kind == "StatefulSet"):
        # A parent may scale its StatefulSets or delete them.
        causes = ["whenScaled", "whenDeleted"] if link.item.metadata.uid != top.item.metadata.uid else []
        if _deletes_volumes(link.item, causes or ["whenDeleted" if action == "delete" else "whenScaled"]):
            return Obstacle(Reason.UNSAFE_RELEASE, f"the retention policy of {link.name} would delete its volumes")
    if action == "delete":
        return Method("delete", "deleted")
    if objection := top.kind.objection(top.item):
        return Obstacle(Reason.UNSAFE_RELEASE, objection)
    if top is not chain[-1] and chain[-1].item.spec.get("concurrencyPolicy") == "Forbid":
        return Method("end", END.outcome)  # a suspended Job would block every later run of its CronJob
    return Method("release", top.kind.switch.outcome)


def _deletes_volumes(stateful_set: Unstructured, causes: list[str]) -> bool:
    spec = stateful_set.spec
    return bool(spec.get("volumeClaimTemplates")) and any(
        dig(spec, "persistentVolumeClaimRetentionPolicy", cause) == "Delete" for cause in causes
    )
