"""`reclaimWhen: contended`: which idle workloads a waiting pod needs out of its way."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from bailiff.gpus import stacks as s
from bailiff.gpus.demand import advertised_amounts, amounts_by_container
from bailiff.gpus.nodes import GpuNode
from bailiff.gpus.stacks import Stack
from bailiff.kube.objects import Node, Pod, Taint, dig
from bailiff.kube.selectors import has_labels, satisfies
from bailiff.policy.model import Requests
from reaper.holders import demand_on
from reaper.workloads import Workload

Load = Counter[str]  # by resource; in thousandths, so that sums are exact
_CARDS = "cards"  # stacks that advertise each card many times are bounded by this instead


def is_waiting(pod: Pod) -> bool:
    scheduled = pod.status.condition("PodScheduled")
    unschedulable = scheduled is not None and scheduled.reason == "Unschedulable"
    return unschedulable and not pod.spec.node_name and not pod.metadata.deletion_timestamp and not pod.finished


def needed(
    waiting: Iterable[Pod],
    candidates: Sequence[Workload],
    workloads: Iterable[Workload],
    leaving: Collection[str],
    nodes: Mapping[str, tuple[Node, GpuNode]],
    requests: Requests,
) -> set[str]:
    """As few `candidates` (longest idle first) as let the waiting pods in, by UID. `leaving` ones go anyway."""
    used: dict[str, dict[str, Load]] = defaultdict(lambda: defaultdict(Counter))  # by node and workload
    for workload in workloads:
        for member in workload.members:
            pod = member.holder.pod
            if workload.uid not in leaving and not pod.metadata.deletion_timestamp:
                used[pod.spec.node_name][workload.uid] += _load(pod, member.holder.node, requests)
    rank = {workload.uid: index for index, workload in enumerate(candidates)}
    chosen: set[str] = set()
    hopeless: set[str] = set()
    for pod in sorted(waiting, key=lambda pod: (str(pod.metadata.creation_timestamp), pod.metadata.name)):
        if (shape := repr(pod.spec)) in hopeless or len(chosen) == len(rank):
            continue
        options = []
        for name, (node, gpus) in nodes.items():
            if _may_run_on(pod, node) and _offers(gpus, pod, requests):
                here = {uid: load for uid, load in used[name].items() if uid not in chosen}
                victims = _victims(_load(pod, gpus, requests), gpus, here, rank)
                if victims is not None:
                    options.append((len(victims), [rank[uid] for uid in victims], name, victims))
        if not options:
            hopeless.add(shape)
            continue
        *_, name, victims = min(options)
        chosen.update(victims)
        used[name][pod.metadata.uid] = _load(pod, nodes[name][1], requests)
    return chosen


def _victims(need: Load, node: GpuNode, here: Mapping[str, Load], rank: Mapping[str, int]) -> list[str] | None:
    room = {name: round(1000 * amount) for name, amount in node.resources.items()} | {
        _CARDS: round(1000 * node.allocatable)
    }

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
    wanted += [s.NVIDIA_GPU] if stacks & {Stack.HAMI, Stack.KAI} else []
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
