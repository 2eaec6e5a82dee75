"""What `explain` says about one pod."""

from collections.abc import Mapping

from bailiff import names
from bailiff.gpus.nodes import describe
from bailiff.kube.objects import Node, Object, Pod
from bailiff.policy.model import Policy
from bailiff.times import format_instant
from bailiffctl.status.rows import Row
from reaper.model.chains import Chain, workload_of
from reaper.model.holders import NO_GPUS, Holder, demand_on
from reaper.model.reasons import Reason
from reaper.model.workloads import Member, annotations_of, group
from reaper.store.summary import SUSPECTED_HANG
from reaper.tell import conditions, wording

_HANGS = "Its GPUs show full utilisation but hardly any work: it may hang. It counts as busy, and is not reclaimed."


class PodVerdict(Row):
    name: str
    node: str
    workload: str
    verdict: str
    message: str
    idle_since: str | None = None
    deadline: str | None = None
    utilization: int | None = None
    keep_until: str | None = None
    profile: str | None = None


def under_policy(
    pod: Pod, chain: Chain, policy: Policy, namespace: Object, nodes: Mapping[str, Node], now: float
) -> Member:
    """The pod's profile and timeout, worked out by the reaper's own code."""
    name, namespaces = pod.spec.node_name, {("", pod.metadata.namespace): namespace}
    described = {name: (nodes[name], describe(nodes[name], policy.requests))} if name in nodes else {}
    gpus = described[name][1] if described else NO_GPUS
    holder = Holder(pod, gpus, demand_on(gpus, pod, policy.requests))
    return group([(holder, chain)], policy, namespaces, described, now)[0].members[0]


def verdict_on(pod: Pod, chain: Chain, member: Member | None, seen: tuple[str, int | None]) -> PodVerdict:
    """`member` is None if the caller cannot read the policy. `seen` is the reaper's last verdict and utilisation."""
    verdict, utilization = seen
    rule = wording.rule(member.timeout) if member else _stamped_rule(chain)
    message = (
        _HANGS if verdict == SUSPECTED_HANG else "No lasting idleness has been seen: it works, or has just started."
    )
    workload = wording.reference(workload_of(chain))
    row = PodVerdict(pod.metadata.name, pod.spec.node_name, workload, verdict or "Active", f"{rule} {message}")
    row.utilization, row.profile = utilization, member.profile if member else None
    row.keep_until = max(
        filter(None, (link.item.metadata.annotations.get(names.KEEP_UNTIL) for link in chain)), default=None
    )
    if not pod.spec.node_name:
        row.verdict, row.message = "Waiting", f"{rule} It holds no GPUs until it is scheduled."
    elif (found := conditions.read(pod)) and not (verdict == SUSPECTED_HANG and found[0].reason == Reason.BUSY):
        posted, row.message = found
        row.verdict = verdict if verdict and posted.reason == Reason.BUSY else posted.reason
        row.idle_since, row.deadline = (format_instant(at) if at else None for at in (posted.since, posted.deadline))
    return row


def _stamped_rule(chain: Chain) -> str:
    pod, workload = chain[0].item.metadata.annotations, annotations_of(chain)
    if names.IDLE_TIMEOUT in workload:
        return f"Timeout {workload[names.IDLE_TIMEOUT]}, from the workload's annotation."
    if names.IDLE_TIMEOUT in pod:
        origin = pod.get(names.TIMEOUT_FROM, names.FROM_USER)
        return f"Timeout {pod[names.IDLE_TIMEOUT]}, from {origin}, as stamped on the pod."
    return "Its timeout is the policy's."
