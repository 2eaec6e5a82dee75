"""Groups holders into workloads, and works out the terms that the policy gives each."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from bailiff import names
from bailiff.gpus.nodes import GpuNode
from bailiff.gpus.stacks import STACKS
from bailiff.kube.objects import Meta, Node, Object, Pod
from bailiff.overrides import TimeoutInForce, timeout_in_force
from bailiff.policy.calendar import wall_clock
from bailiff.policy.model import UNKNOWN, Idle, Policy, Situation, Subject
from bailiff.times import parse_instant
from reaper.holders import Holder
from reaper.hubs.servers import Server, server_of
from reaper.owners.chain import Chain, Link, workload_of
from reaper.owners.groups import Group, groups_of, marks_of
from reaper.owners.kinds import POD
from reaper.owners.methods import Method, Obstacle, method_for
from reaper.reasons import Reason

_GANGS = ("kueue.x-k8s.io/pod-group-name", "scheduling.x-k8s.io/pod-group")  # their pods fail without each other
_MILDEST_FIRST = ("release", "fail", "delete")


class Member(NamedTuple):
    holder: Holder
    chain: Chain
    idle: Idle
    timeout: TimeoutInForce
    profile: str = names.FROM_DEFAULT


class _WorkloadFields(NamedTuple):
    top: Link  # of a group, its oldest pod
    members: tuple[Member, ...]
    method: Method | Obstacle
    enforced: bool
    group: Group | None = None
    companions: tuple[Pod, ...] | None = None  # None until they have been looked up
    server: Server | None = None  # of a JupyterHub that the policy names
    observed_because: str = ""  # why it is not enforced, though its mode says so


class Workload(_WorkloadFields):
    """Where its members' profiles differ, the most careful setting holds for all.

    An unchanged workload lasts from sweep to sweep, so what each sweep asks of it is worked out once.
    """

    @property
    def meta(self) -> Meta:
        return self.top.item.metadata

    @cached_property
    def uid(self) -> str:
        if self.top.kind is None:  # only a reference, which may give the UID of something in another namespace
            return f"{self.meta.namespace}/{self.meta.uid}"
        return self.group.uid if self.group else self.top.item.metadata.uid

    @cached_property
    def holder_uids(self) -> tuple[str, ...]:
        """In the order of `members`."""
        return tuple(member.holder.uid for member in self.members)

    @cached_property
    def override_fault(self) -> str:
        return next(filter(None, (member.timeout.fault for member in self.members)), "")

    @property
    def pods(self) -> list[Pod]:
        return [*(member.holder.pod for member in self.members), *(self.companions or ())]

    @property
    def cards(self) -> float:
        return sum(member.holder.demand.cards for member in self.members)

    @cached_property
    def timeout(self) -> TimeoutInForce:
        return max(member.timeout for member in self.members)

    @cached_property
    def hard_timeout(self) -> float:
        return max(max(m.idle.hard_timeout or m.idle.max_timeout, m.timeout.seconds) for m in self.members)

    @cached_property
    def cpu_cores(self) -> float | None:
        return min((m.idle.cpu_cores for m in self.members if m.idle.cpu_cores is not None), default=None)

    @cached_property
    def only_if_contended(self) -> bool:
        return any(member.idle.reclaim_when == "contended" for member in self.members)

    @property
    def lends(self) -> bool:
        released = isinstance(self.method, Method) and self.method.verb == "release"
        return released and all(member.idle.restore_when == "available" for member in self.members)

    @property
    def requires_notice(self) -> bool:
        return self.enforced and any(member.idle.require_notice for member in self.members)

    @cached_property
    def release_asked_at(self) -> float:
        """When somebody last said "free it now", or 0."""
        metas = [self.meta, *(member.chain[0].item.metadata for member in self.members)]
        with suppress(ValueError):
            texts = (meta.annotations.get(names.RELEASE_ASKED) for meta in metas)
            return max(map(parse_instant, filter(None, texts)), default=0)
        return 0

    @property
    def respects_budgets(self) -> bool:
        return any(member.idle.disruption_budgets == "respect" for member in self.members)

    @cached_property
    def terminating(self) -> bool:
        return all(member.holder.pod.metadata.deletion_timestamp for member in self.members)

    def keep_untils(self) -> dict[str, str]:
        """By the UID of the object that carries each."""
        return self._keep_untils.copy()

    @cached_property
    def _keep_untils(self) -> dict[str, str]:
        metas = (
            link.item.metadata for member in self.members for link in (member.chain[0], self.top, member.chain[-1])
        )
        return {meta.uid: meta.annotations[names.KEEP_UNTIL] for meta in metas if names.KEEP_UNTIL in meta.annotations}


def group(
    held: Iterable[tuple[Holder, Chain]],
    policy: Policy,
    namespaces: Mapping[tuple[str, str], Object],
    nodes: Mapping[str, tuple[Node, GpuNode]] | None = None,
    now: float | None = None,
) -> list[Workload]:
    """Without `nodes` no profile matches by node label, and without `now` none by the calendar."""
    return Grouper().group(held, policy, namespaces, nodes, now)


class _Placed(NamedTuple):
    """A member, and what its terms were worked out from beside the policy and the calendar."""

    member: Member
    top: Meta
    namespace: Object | None
    node: tuple[Node, GpuNode] | None


class Grouper:
    """For sweep after sweep: it works out again only the members and workloads that something has changed for."""

    def __init__(self) -> None:
        self._under: tuple[Policy, list[bool]] | None = None
        self._placed: dict[str, _Placed] = {}  # by pod UID
        self._workloads: dict[tuple[str, str | Group], tuple[list[Member], Workload]] = {}

    def group(
        self,
        held: Iterable[tuple[Holder, Chain]],
        policy: Policy,
        namespaces: Mapping[tuple[str, str], Object],
        nodes: Mapping[str, tuple[Node, GpuNode]] | None = None,
        now: float | None = None,
    ) -> list[Workload]:
        held, clock = list(held), None if now is None else wall_clock(now, policy.time_zone)
        if (under := (policy, policy.open_windows(clock) if clock else [])) != self._under:
            self._under, self._placed, self._workloads = under, {}, {}
        # Volcano gives each pod that it schedules a group, but a Hub's server must go alone, through its Hub.
        bare = [chain[-1].item.metadata for _, chain in held if chain[-1].kind is POD]
        groups = groups_of((pod for pod in bare if not server_of(pod, policy.jupyterhub)), policy.group_by)
        by_top: dict[tuple[str, str | Group], list[Member]] = defaultdict(list)
        before, self._placed = self._placed, {}
        for holder, chain in held:
            meta = holder.pod.metadata
            namespace = namespaces.get(("", meta.namespace))
            node = nodes.get(holder.pod.spec.node_name) if nodes else None
            placed = before.get(meta.uid)
            if not placed or (placed.member[:2], placed.namespace, placed.node) != ((holder, chain), namespace, node):
                placed = _place(holder, chain, namespace, node, policy, clock)
            self._placed[meta.uid], top = placed, placed.top
            by_top[top.namespace, groups.get(top.uid, top.uid)].append(placed.member)
        known, self._workloads = self._workloads, {}
        for key, members in by_top.items():
            if not (entry := known.get(key)) or entry[0] != members:
                entry = members, _workload(members.copy(), key[1] if isinstance(key[1], Group) else None, policy)
            self._workloads[key] = entry
        return [workload for _, workload in self._workloads.values()]


def _place(
    holder: Holder,
    chain: Chain,
    namespace: Object | None,
    node: tuple[Node, GpuNode] | None,
    policy: Policy,
    clock: datetime | None,
) -> _Placed:
    situation = Situation(clock, holder.demand.cards, holder.node.models, node[0].metadata.labels if node else {})
    profile = policy.profile_for(subject_of(chain, namespace.metadata.labels if namespace else {}, situation))
    timeout = timeout_in_force(annotations_of(chain), holder.pod.metadata.annotations, profile, policy)
    member = Member(holder, chain, profile.idle, timeout, profile.name)
    return _Placed(member, workload_of(chain).item.metadata, namespace, node)


def subject_of(chain: Chain, namespace_labels: Mapping[str, str], situation: Situation = UNKNOWN) -> Subject:
    pod, kinds = chain[0].item.metadata, tuple(link.item.kind for link in chain[1:]) or ("Pod",)
    return Subject(pod.namespace, namespace_labels, pod.labels, kinds, situation)


def annotations_of(chain: Chain) -> Mapping[str, str]:
    """The top-level workload's. A CronJob's hold for each of its Jobs."""
    return workload_of(chain).item.metadata.annotations | chain[-1].item.metadata.annotations if chain[1:] else {}


def _workload(members: list[Member], joined: Group | None, policy: Policy) -> Workload:
    action = min((member.idle.action for member in members), key=_MILDEST_FIRST.index)
    if joined:
        members.sort(key=lambda m: (str(m.holder.pod.metadata.creation_timestamp), m.holder.pod.metadata.name))
    # A reference to an owner that cannot be read proves nothing, so the chain that got furthest describes the top.
    members.sort(key=lambda member: member.chain[-1].kind is None)
    method: Method | Obstacle
    if exemption := next(filter(None, (_exemption(member, policy) for member in members)), None):
        method = Obstacle(Reason.EXEMPT, exemption)
    elif joined:
        methods = [method_for([member.chain], action) for member in members]
        method = next((m for m in methods if isinstance(m, Obstacle)), methods[0])
    else:
        method = method_for([member.chain for member in members], action)
    top, server = workload_of(members[0].chain), None
    if isinstance(method, Method) and method.verb == "evict":
        if server := server_of(top.item.metadata, policy.jupyterhub):
            method = Method("stop", "stopped")
        elif not joined and marks_of(top.item.metadata, _GANGS):
            method = Obstacle(Reason.UNSAFE_RELEASE, "it is in a pod group that groupBy leaves out")
    enforced = all(member.idle.mode == "enforce" for member in members)
    unproven = next(filter(None, map(_unproven, members)), "") if enforced else ""
    return Workload(
        top, tuple(members), method, enforced and not unproven, joined, server=server, observed_because=unproven
    )


def _unproven(member: Member) -> str | None:
    for stack in sorted(member.holder.vendors | member.holder.demand.stacks):
        if (why := STACKS[stack].unproven) and stack not in member.idle.opt_in:
            return f"{why}, and idle.optIn does not name {stack}"
    return None


def _exemption(member: Member, policy: Policy) -> str | None:
    exempt, namespace = policy.exempt, member.holder.pod.metadata.namespace
    if exempt.covers_namespace(namespace):
        return f"namespace {namespace} is in exempt.namespaces"
    if exempt.workloads or exempt.labels:
        for link in member.chain:
            if key := exempt.covering_key(namespace, link.item.metadata.name, link.item.metadata.labels):
                return f"{link.name} matches {key}"
    if exempt.gpu_types:
        models = member.holder.node.models
        if model := next(filter(exempt.covers_model, models), None):
            return f"the GPU model {model} is in exempt.gpuTypes"
        if not models:
            return "exempt.gpuTypes is set, and no label of its node names a GPU model"
    return None
