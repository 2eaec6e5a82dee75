"""`reclaimWhen: contended`: which idle workloads a waiting pod needs out of its way."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from bailiff.gpus import stacks as s
from bailiff.gpus.demand import advertised_amounts, amounts_by_container, effective, may_hold_gpus
from bailiff.gpus.nodes import GpuNode
from bailiff.kube.objects import Node, Pod, Quantities, Taint, dig
from bailiff.kube.selectors import has_labels, satisfies
from bailiff.policy.model import Requests
from bailiff.quantities import parse_quantity
from reaper.model.holders import COMPUTE, demand_on
from reaper.model.workloads import Workload

Load = Counter[str]  # by resource; in thousandths, so that sums are exact
_CARDS = "cards"  # stacks that advertise each card many times are bounded by this instead
_OTHERS = ""  # in place of a workload's UID, for the pods without GPUs
# The scheduler's words for a pod that no node would do for, however many GPUs were free.
_LACKS_A_VOLUME = re.compile(r'persistentvolumeclaim "[^"]*" (not found|is being deleted)|unbound immediate Persistent')


def is_waiting(pod: Pod) -> bool:
    """Whether free GPUs might let it run."""
    scheduled = pod.status.condition("PodScheduled")
    if scheduled is None or scheduled.reason != "Unschedulable" or _LACKS_A_VOLUME.search(scheduled.message):
        return False
    return not pod.spec.node_name and not pod.metadata.deletion_timestamp and not pod.finished


class Placement:
    """The nodes, and what each workload takes of them. `compute` has every pod's CPU and memory, by node and pod."""

    def __init__(
        self,
        workloads: Iterable[Workload],
        leaving: Collection[str],
        nodes: Mapping[str, tuple[Node, GpuNode]],
        requests: Requests,
        compute: Mapping[str, Mapping[str, Load]] | None = None,
    ) -> None:
        self.relied_on: set[str] = set()  # the nodes on which a pod that asks for CPU or memory has been placed
        self._nodes, self._requests = dict(nodes), requests
        self._used: dict[str, dict[str, Load]] = defaultdict(lambda: defaultdict(Counter))  # by node and workload
        owners: dict[str, str] = {}
        for workload in workloads:
            for holder in (member.holder for member in workload.members):
                owners[holder.uid] = workload.uid
                if workload.uid not in leaving and not holder.pod.metadata.deletion_timestamp:
                    self._used[holder.pod.spec.node_name][workload.uid] += _load(holder.pod, holder.node, requests)
        for node, loads in (compute or {}).items():
            for uid, load in loads.items():
                if (owner := owners.get(uid, _OTHERS)) not in leaving:
                    self._used[node][owner] += load

    def close(self, wanted: Callable[[str], bool]) -> None:
        """Places nothing more on these nodes."""
        self._nodes = {name: node for name, node in self._nodes.items() if not wanted(name)}

    def is_full(self, name: str) -> bool:
        return sum(load[_CARDS] for load in self._used[name].values()) >= _room(*self._nodes[name])[_CARDS]

    def could_ever_hold(self, name: str, pod: Pod) -> bool:
        need = self._need(name, pod, compute_load(pod))
        return need is not None and _victims(need, _room(*self._nodes[name]), {}, {}) is not None

    def place(self, pod: Pod, rank: Mapping[str, int]) -> list[str] | None:
        """Where the fewest workloads of `rank` must go, and the lowest ranked. Returns those, which are then gone."""
        options, compute = [], compute_load(pod)
        for name, node in self._nodes.items():
            if (need := self._need(name, pod, compute)) is not None:
                victims = _victims(need, _room(*node), self._used[name], rank)
                if victims is not None:
                    options.append((len(victims), [rank[uid] for uid in victims], name, victims, need))
                if victims == []:
                    break
        if not options:
            return None
        *_, name, victims, need = min(options)
        for here in self._used.values() if victims else ():
            for uid in victims:
                here.pop(uid, None)
        self._used[name] = self._used[name] | {_OTHERS: self._used[name].get(_OTHERS, Counter()) + need}
        self.relied_on |= {name} if compute else set()
        return victims

    def place_all(self, pods: Iterable[Pod]) -> bool:
        """All or none, and in nobody's place. Those without GPUs can run on other nodes, and are left out."""
        before = self._used.copy()
        holders = (p for p in pods if may_hold_gpus(p.metadata.annotations, p.spec, self._requests.extra_resources))
        if not (placed := all(self.place(pod, {}) is not None for pod in holders)):
            self._used = before
        return placed

    def _need(self, name: str, pod: Pod, compute: Load) -> Load | None:
        node, gpus = self._nodes[name]
        suits = _may_run_on(pod, node) and _offers(gpus, pod, self._requests)
        return _load(pod, gpus, self._requests) + compute if suits else None


def needed_on(placement: Placement, waiting: Iterable[Pod], candidates: Sequence[Workload]) -> set[str]:
    """As few `candidates` (longest idle first) as let the waiting pods in, by UID."""
    rank = {workload.uid: index for index, workload in enumerate(candidates)}
    chosen: set[str] = set()
    hopeless: set[str] = set()
    for pod in sorted(waiting, key=lambda pod: (str(pod.metadata.creation_timestamp), pod.metadata.name)):
        if (shape := repr(pod.spec)) not in hopeless and len(chosen) < len(rank):
            victims = placement.place(pod, rank)
            chosen.update(victims or ())
            hopeless |= {shape} if victims is None else set()
    return chosen


def compute_load(pod: Pod) -> Load:
    """The CPU and memory that the scheduler sets aside for it."""
    spec, load = pod.spec, Counter[str]()
    for name in COMPUTE:
        asked = {c.name: _amount(c.resources.requests, name) for c in spec.containers + spec.init_containers}
        load[name] = round(_amount(spec.resources.requests, name) or effective(spec, asked)) + _amount(
            spec.overhead, name
        )
    return +load


def _amount(quantities: Quantities, name: str) -> int:
    with suppress(ValueError):
        return int(1000 * parse_quantity(quantities.get(name, 0)))
    return 10**40  # too large to read, and so for any node


def _room(node: Node, gpus: GpuNode) -> dict[str, int]:
    room = {name: round(1000 * amount) for name, amount in gpus.resources.items()}
    compute = {name: _amount(node.status.allocatable, name) for name in COMPUTE if name in node.status.allocatable}
    return room | compute | {_CARDS: round(1000 * gpus.allocatable)}


def _victims(
    need: Load, room: Mapping[str, int], here: Mapping[str, Load], rank: Mapping[str, int]
) -> list[str] | None:
    def fits(without: Collection[str]) -> bool:
        staying = [load for uid, load in here.items() if uid not in without]
        return all(
            amount + sum(load[name] for load in staying) <= room[name] for name, amount in need.items() if name in room
        )

    victims = sorted((uid for uid in here if uid in rank), key=rank.__getitem__)
    if not fits(victims):
        return None
    for uid in reversed(victims.copy()):  # spare those that have been idle the shortest
        if fits([other for other in victims if other != uid]):
            victims.remove(uid)
    return victims


def _advertised(pod: Pod, requests: Requests) -> dict[str, float]:
    return advertised_amounts(pod.spec, amounts_by_container(pod.spec, requests.extra_resources))


def _load(pod: Pod, node: GpuNode, requests: Requests) -> Load:
    amounts = _advertised(pod, requests) | {_CARDS: demand_on(node, pod, requests).cards}
    return Counter({name: int(1000 * amount + 1e-6) for name, amount in amounts.items()})


def _offers(node: GpuNode, pod: Pod, requests: Requests) -> bool:
    stacks = demand_on(node, pod, requests).stacks
    wanted = list(_advertised(pod, requests))
    wanted += filter(None, (s.STACKS[stack].runs_on for stack in stacks))
    return bool(wanted) and all(name in node.resources for name in wanted)


def _may_run_on(pod: Pod, node: Node) -> bool:
    labels, fields = node.metadata.labels, {"metadata.name": node.metadata.name}
    terms = dig(
        pod.spec.affinity, "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"
    )
    return (
        node.schedulable
        and has_labels(pod.spec.node_selector, labels)
        and all(_tolerates(pod, taint) for taint in node.spec.taints if taint.effect != "PreferNoSchedule")
        and (
            not terms
            or any(
                term
                and all(satisfies(expression, labels) for expression in term.get("matchExpressions") or [])
                and all(satisfies(expression, fields) for expression in term.get("matchFields") or [])
                for term in terms
            )
        )
    )


def _tolerates(pod: Pod, taint: Taint) -> bool:
    return any(
        t.effect in ("", taint.effect)
        and t.key in ("", taint.key)
        and (t.operator == "Exists" or t.value == taint.value)
        for t in pod.spec.tolerations
    )
