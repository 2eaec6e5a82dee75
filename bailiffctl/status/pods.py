"""A row for each pod that holds GPUs or waits for them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bailiff import names
from bailiff.gpus.demand import Card, may_hold_gpus, pod_demand
from bailiff.gpus.nodes import GpuNode
from bailiff.kube.objects import Meta, Pod
from bailiff.times import format_instant
from bailiffctl.status import legacy
from bailiffctl.status.fleet import DatedCondition, Fleet
from bailiffctl.status.rows import PodRow
from reaper.model.chains import Chain, owner_of, pod_link, workload_of
from reaper.model.holders import NO_GPUS, Holder, holder_of
from reaper.model.identity import short
from reaper.model.methods import RESERVATION_NAMESPACES
from reaper.model.reasons import Reason, state_of
from reaper.store.summary import SUSPECTED_HANG
from reaper.tell import conditions, wording

LOW_UTILIZATION = 25
_HANG = "Its GPUs show full utilisation but hardly any work: it may hang. It will not be reclaimed."


class Listed(NamedTuple):
    row: PodRow
    chain: Chain
    holder: Holder | None


def owner_named(template: Meta, workload: Meta) -> str:
    """The owner of a workload that may have no pods, from its own metadata and its pod template's."""
    return owner_of((pod_link(template), pod_link(workload)))


def list_pods(fleet: Fleet, nodes: Mapping[str, GpuNode]) -> Iterator[Listed]:
    requests, counted = fleet.policy.requests, set[str]()
    for pod, chain in fleet.pods:
        meta, holder = pod.metadata, None
        if meta.namespace in RESERVATION_NAMESPACES:  # the fractions on their cards are counted instead
            continue
        if not may_hold_gpus(meta.annotations, pod.spec, requests.extra_resources):
            cards = 0.0
        elif pod.spec.node_name:
            holder = holder_of(pod, nodes.get(pod.spec.node_name, NO_GPUS), requests, fleet.claims.claims)
            cards = holder.demand.cards - len(holder.claimed & counted) if holder else 0  # a shared claim counts once
            counted |= holder.claimed if holder else set()
        else:
            claimed = fleet.claims.ask(meta.namespace, pod.spec.resource_claims)
            cards = pod_demand(meta.annotations, pod.spec, requests, Card(requests.card_memory), claimed).cards
        cards = round(max(cards, legacy.pod_cards(pod)), 6)
        # The reaper may count this pod as a holder because of a policy or a claim that the caller cannot read.
        judged = fleet.unknown.keys() & {"policy", "claims"} and pod.status.condition(names.IDLE_CONDITION)
        if holder or cards or judged:
            workload = wording.reference(workload_of(chain))
            row = PodRow(meta.namespace, meta.name, pod.spec.node_name, workload, owner_of(chain), cards)
            _judge(row, pod, fleet)
            yield Listed(row, chain, holder)


def _judge(row: PodRow, pod: Pod, fleet: Fleet) -> None:
    """Fills in the row's verdict from the pod's condition or the reaper's summary, whichever is newer.

    The condition is written on lasting changes, and the summary every few sweeps.
    """
    if not row.node:
        scheduled = pod.status.condition("PodScheduled")
        row.state, row.message = "waiting", scheduled.message if scheduled else None
        return
    summarized_at = None
    if fleet.summary and (seen := fleet.summary.pods.get(short(pod.metadata.uid))):
        (row.verdict, row.utilization), summarized_at = seen, fleet.summary.at
        row.as_of = format_instant(summarized_at)
        hung = row.verdict == SUSPECTED_HANG
        row.state, row.message = "busy" if hung else state_of(seen[0]), _HANG if hung else None
    if found := conditions.read(pod):
        posted, text = found
        agrees = row.state == ("idle" if posted.since else state_of(posted.reason))
        if summarized_at is None or _written_at(pod) >= int(summarized_at) or (agrees and row.state != "busy"):
            was_busy = row.state == "busy"
            _take_condition(row, posted, text, fleet.now)
            if was_busy != (row.state == "busy"):
                row.utilization = row.as_of = None
    row.low_utilization = row.utilization is not None and row.utilization <= LOW_UTILIZATION


def _written_at(pod: Pod) -> float:
    condition = pod.status.condition(names.IDLE_CONDITION)
    written = condition.last_transition_time if isinstance(condition, DatedCondition) else None
    return written.timestamp() if written else float("inf")


def _take_condition(row: PodRow, posted: conditions.IdleCondition, text: str, now: float) -> None:
    if row.verdict == SUSPECTED_HANG and posted.reason == Reason.BUSY:  # a condition calls a hang busy
        return
    row.verdict, row.message, row.state = posted.reason, text, state_of(posted.reason)
    if posted.since:
        row.state = "unknown" if posted.reason == Reason.ACTIVITY_UNKNOWN else "warned" if posted.terms else "idle"
        row.idle_since = format_instant(posted.since)
        row.deadline = format_instant(posted.deadline) if posted.deadline else None
        row.idle_gpu_hours = round(row.gpus * max(0, now - posted.since) / 3600, 3)
    if posted.terms:
        row.enforced = not posted.terms.observed
