"""The cluster's GPU status, in cards. It is the JSON of `status` and of the dashboard."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from bailiff import names
from bailiff.gpus.claims import DRIVERS
from bailiff.gpus.demand import Card, may_hold_gpus, pod_demand
from bailiff.gpus.nodes import GpuNode, describe
from bailiff.kube.objects import Node, Pod, dig
from bailiff.times import format_instant
from bailiffctl import legacy
from bailiffctl.fleet import Fleet
from reaper import conditions, wording
from reaper.holders import NO_GPUS, holder_of
from reaper.owners.chain import Chain, workload_of
from reaper.owners.methods import RESERVATION_NAMESPACES
from reaper.reasons import Reason, state_of
from reaper.state import short
from reaper.summary import SUSPECTED_HANG

LOW_UTILIZATION = 25
_HUB_USER = "hub.jupyter.org/username"
_RECENT_RECLAIMS = 50


class Row(Struct, rename="camel"):
    pass


class Cards(Row):
    """capacity = used + available + reserved. `unschedulable` overlaps those."""

    capacity: float = 0
    used: float = 0
    available: float = 0
    reserved: float = 0
    unschedulable: float = 0


class NodeRow(Cards, kw_only=True):
    name: str
    type: str
    schedulable: bool


class PodRow(Row):
    namespace: str
    name: str
    node: str
    workload: str
    owner: str
    gpus: float
    state: str = "unjudged"  # busy, idle, warned, starting or unknown; waiting, with no node
    verdict: str | None = None
    message: str | None = None
    utilization: int | None = None
    low_utilization: bool = False
    idle_since: str | None = None
    idle_gpu_hours: float = 0
    deadline: str | None = None


class OwnerRow(Row):
    name: str
    gpus: float = 0
    idle: float = 0
    idle_gpu_hours: float = 0
    pods: int = 0
    by_type: dict[str, float] = {}


class ReclaimRow(Row):
    at: str
    namespace: str
    workload: str
    action: str
    gpus: float
    outcome: str


class Report(Row):
    at: str
    mode: str
    reaper_seen_at: str | None
    mass_idle_hold_since: str | None
    gpus: Cards
    by_type: dict[str, Cards]
    nodes: list[NodeRow]
    owners: list[OwnerRow]
    pods: list[PodRow]
    waiting: list[PodRow]
    jobs: dict[str, int]
    reclaims: list[ReclaimRow]


def build_report(fleet: Fleet) -> Report:
    described = {node.metadata.name: describe(node, fleet.policy.requests) for node in fleet.nodes}
    rows = sorted(_pods(fleet, described), key=lambda row: (row.namespace, row.name))
    pods = [row for row in rows if row.node]
    nodes = list(_nodes(fleet, described, pods))
    types = {node.name: node.type for node in nodes}
    by_type = {kind: _total(node for node in nodes if node.type == kind) for kind in sorted(set(types.values()))}
    reclaims = [
        ReclaimRow(format_instant(r.at), r.namespace, f"{r.kind.lower()}/{r.name}", r.verb, r.gpus, r.outcome)
        for r in reversed(fleet.state.reclaims[-_RECENT_RECLAIMS:] if fleet.state else ())
    ]
    return Report(
        at=format_instant(fleet.now),
        mode=fleet.policy.idle.mode,
        reaper_seen_at=format_instant(fleet.summary.at) if fleet.summary else None,
        mass_idle_hold_since=format_instant(fleet.state.hold.since) if fleet.state and fleet.state.hold else None,
        gpus=_total(nodes),
        by_type=by_type,
        nodes=nodes,
        owners=_owners(pods, types),
        pods=pods,
        waiting=[row for row in rows if not row.node],
        jobs={
            "active": sum(not job.has_condition("Complete", "Failed", "Suspended") for job in fleet.jobs),
            "total": len(fleet.jobs),
        },
        reclaims=reclaims,
    )


def owner_of(chain: Chain) -> str:
    """A hub or a portal submits in its own name, and says on the pod for whom."""
    pod = chain[0].item.metadata
    stamps = (link.item.metadata.annotations.get(names.OWNER) for link in reversed(chain))
    return pod.annotations.get(_HUB_USER) or pod.labels.get("userName") or next(filter(None, stamps), "unknown")


def _pods(fleet: Fleet, nodes: dict[str, GpuNode]) -> Iterator[PodRow]:
    requests, counted = fleet.policy.requests, set[str]()
    for pod, chain in fleet.pods:
        meta = pod.metadata
        if meta.namespace in RESERVATION_NAMESPACES:  # the fractions on their cards are counted instead
            continue
        if not may_hold_gpus(meta.annotations, pod.spec, requests.extra_resources):
            cards, holds = 0.0, False
        elif pod.spec.node_name:
            holder = holder_of(pod, nodes.get(pod.spec.node_name, NO_GPUS), requests, fleet.claims.claims)
            cards = holder.demand.cards - len(holder.claimed & counted) if holder else 0  # a shared claim counts once
            counted |= holder.claimed if holder else set()
            holds = holder is not None
        else:
            claimed = fleet.claims.ask(meta.namespace, pod.spec.resource_claims)
            cards = pod_demand(meta.annotations, pod.spec, requests, Card(requests.card_memory), claimed).cards
            holds = cards > 0
        if holds or legacy.pod_cards(pod):
            cards = round(max(cards, legacy.pod_cards(pod)), 6)
            row = PodRow(
                meta.namespace,
                meta.name,
                pod.spec.node_name,
                wording.reference(workload_of(chain)),
                owner_of(chain),
                cards,
            )
            _judge(row, pod, fleet)
            yield row


def _judge(row: PodRow, pod: Pod, fleet: Fleet) -> None:
    """The condition is the verdict. The summary adds what is too fleeting to be written there."""
    if not row.node:
        scheduled = pod.status.condition("PodScheduled")
        row.state, row.message = "waiting", scheduled.message if scheduled else None
        return
    if seen := fleet.summary.pods.get(short(pod.metadata.uid)) if fleet.summary else None:
        row.verdict, row.utilization = seen
        row.state = "busy" if row.verdict == SUSPECTED_HANG else state_of(row.verdict)
        row.low_utilization = row.utilization is not None and row.utilization <= LOW_UTILIZATION
    if not (found := conditions.read(pod)):
        return
    posted, text = found
    if posted.since:
        row.verdict, row.message, row.state = posted.reason, text, "warned" if posted.terms else "idle"
        row.state = "unknown" if posted.reason == Reason.ACTIVITY_UNKNOWN else row.state
        row.idle_since, row.deadline = (
            format_instant(posted.since),
            format_instant(posted.deadline) if posted.deadline else None,
        )
        row.idle_gpu_hours = round(row.gpus * max(0, fleet.now - posted.since) / 3600, 3)
    elif not seen or (row.state == "unknown" and posted.reason != Reason.BUSY):
        row.verdict, row.message, row.state = posted.reason, text, state_of(posted.reason)


def _nodes(fleet: Fleet, described: dict[str, GpuNode], pods: list[PodRow]) -> Iterator[NodeRow]:
    used: dict[str, float] = defaultdict(float)
    for pod in pods:
        used[pod.node] += pod.gpus
    sliced: Counter[str] = Counter()
    for item in fleet.slices:
        if item.spec.get("driver") in DRIVERS:
            devices = item.spec.get("devices") or []
            sliced[item.spec.get("nodeName", "")] += sum(
                dig(d, "attributes", "type", "string") in (None, "gpu") for d in devices
            )
    known = {node.metadata.name: node for node in fleet.nodes}
    for name in sorted(known.keys() | used.keys()):
        node, gpus, in_use = known.get(name, Node()), described.get(name, NO_GPUS), used[name]
        # A node can stop advertising cards that pods still hold.
        capacity = max(gpus.capacity, legacy.node_cards(node, "capacity"), sliced[name], in_use)
        allocatable = min(capacity, max(gpus.allocatable, legacy.node_cards(node, "allocatable"), sliced[name]))
        available = max(0, allocatable - in_use) if node.schedulable else 0
        unschedulable = capacity - allocatable if node.schedulable else capacity
        if capacity:
            figures = (round(n, 6) for n in (capacity, in_use, available, capacity - in_use - available, unschedulable))
            yield NodeRow(*figures, name=name, type=gpus.model or "unknown", schedulable=node.schedulable)


def _total(nodes: Iterable[Cards]) -> Cards:
    listed = list(nodes)
    return Cards(*(round(sum(getattr(node, name) for node in listed), 6) for name in Cards.__struct_fields__))


def _owners(pods: list[PodRow], types: dict[str, str]) -> list[OwnerRow]:
    owners: dict[str, OwnerRow] = {}
    for pod in pods:
        row, kind = owners.setdefault(pod.owner, OwnerRow(pod.owner)), types.get(pod.node, "unknown")
        row.pods += 1
        row.gpus = round(row.gpus + pod.gpus, 6)
        row.idle = round(row.idle + pod.gpus * (pod.state in ("idle", "warned")), 6)
        row.idle_gpu_hours = round(row.idle_gpu_hours + pod.idle_gpu_hours, 3)
        row.by_type[kind] = round(row.by_type.get(kind, 0) + pod.gpus, 6)
    return sorted(owners.values(), key=lambda row: (-row.gpus, row.name))
