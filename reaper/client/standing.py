"""What `view` replaces. It goes once nothing uses it."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from bailiff import names
from bailiff.gpus.demand import may_hold_gpus
from bailiff.gpus.nodes import GpuNode, describe
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Node, Object, Pod, dig
from bailiff.kube.resources import NAMESPACES, NODES, PODS, UNFINISHED
from bailiff.kube.sizes import trimmed
from bailiff.policy.model import Policy
from bailiff.times import NEVER, parse_instant
from reaper.model.chains import Link, pod_link, workload_of
from reaper.model.groups import marks_of
from reaper.model.holders import NO_GPUS, Holder, demand_on, slim_pod
from reaper.model.kinds import END, POD, known_kinds
from reaper.model.methods import Method
from reaper.model.servers import server_of
from reaper.model.workloads import Workload, group
from reaper.observe.owners import LiveOwners
from reaper.tell import conditions
from reaper.tell.conditions import IdleCondition

_FIXED_OUTCOMES = {"evict": "evicted", "delete": "deleted", "end": END.outcome, "stop": "stopped"}

_Nodes = dict[str, tuple[Node, GpuNode]]


class Standing(NamedTuple):
    workload: Workload  # its members include the pods that wait for a node
    posted: IdleCondition | None  # that of its least idle holder; None if a holder has no condition
    method: Method | None  # None where it cannot be told, or nothing would be done
    observed: bool  # the policy is known only to observe it

    @property
    def holders(self) -> list[Pod]:
        return [pod for pod in self.workload.pods if pod.spec.node_name]

    @property
    def quiet_since(self) -> float:
        """Since when it has shown neither work nor a sign of life. NEVER while it does, or may."""
        if self.posted is None or self.posted.since is None:
            return NEVER
        return max(self.posted.workload_since or self.posted.since, self.posted.calm_since or 0)

    def carriers(self, annotation: str) -> list[Link]:
        """Those of its pods and owners on which the reaper looks for annotations, and that have this one."""
        chains = [member.chain for member in self.workload.members]
        links = {link.item.metadata.uid: link for c in chains for link in (c[0], workload_of(c), c[-1])}
        return [link for link in links.values() if annotation in link.item.metadata.annotations]

    def latest(self, annotation: str) -> float:
        return max((instant_on(link, annotation) for link in self.carriers(annotation)), default=0)


def instant_on(link: Link, annotation: str) -> float:
    """A `keep-until` that cannot be read keeps for as long as the ceiling allows. Any other counts for nothing."""
    try:
        return parse_instant(link.item.metadata.annotations.get(annotation, ""))
    except ValueError:
        return NEVER if annotation == names.KEEP_UNTIL else 0


async def standing_of(kube: Kube, subject: Link, policy: Policy | None) -> Standing | None:
    """None if no pod of it asks for GPUs. `policy` is None for a caller who cannot read it."""
    assert subject.kind
    namespace, settings = subject.item.metadata.namespace, policy or Policy()
    kinds = {(subject.kind.group, subject.kind.kind): subject.kind} | known_kinds(settings.owners)
    owners = LiveOwners(kube, kinds, namespace)
    top = workload_of((await owners.chains([subject]))[0])
    pods = await _gpu_pods(kube, top, settings)
    chains = await owners.chains([pod_link(pod.metadata) for pod in pods])
    knows_policy, namespaces, nodes = policy is not None, {}, {}
    try:
        if settings.profiles and pods:
            namespaces = {("", namespace): await kube.get(NAMESPACES.path(name=namespace), Object)}
            nodes = await _nodes_of(kube, pods, settings)
    except ApiError as error:
        if error.status != 403:
            raise
        knows_policy = False  # or not which of its profiles applies
    # The conditions say whether a GPU model is exempt.
    settings = replace(settings, exempt=replace(settings.exempt, gpu_types=()))
    holders = [_holder(pod, nodes, settings) for pod in pods]
    for workload in group(zip(holders, chains, strict=True), settings, namespaces, nodes, time.time()):
        if any(workload_of(member.chain).item.metadata.uid == top.item.metadata.uid for member in workload.members):
            return standing_from(workload, knows_policy=knows_policy)
    return None


async def _nodes_of(kube: Kube, pods: list[Pod], policy: Policy) -> _Nodes:
    """Only where a profile goes by the hardware."""
    matches = (profile.match for profile in policy.profiles)
    if not any(match.gpu_types or match.node_labels or match.min_gpus for match in matches):
        return {}
    found = [await kube.find(NODES.path(name=name), Node) for name in {pod.spec.node_name for pod in pods} - {""}]
    return {node.metadata.name: (node, describe(node, policy.requests)) for node in found if node}


def _holder(pod: Pod, nodes: _Nodes, policy: Policy) -> Holder:
    node = nodes[pod.spec.node_name][1] if pod.spec.node_name in nodes else NO_GPUS
    return Holder(pod, node, demand_on(node, pod, policy.requests))


def standing_from(workload: Workload, *, knows_policy: bool) -> Standing:
    said = [conditions.read(pod) for pod in workload.pods if pod.spec.node_name]
    posted = None
    if said and all(said):
        posted = max((each[0] for each in filter(None, said)), key=lambda each: each.since or NEVER)
    switch = workload.top.kind.switch if workload.top.kind else None
    outcomes = _FIXED_OUTCOMES | {"release": switch.outcome if switch else "released"}
    verb, observed = "", False
    if posted and (terms := posted.terms or posted.plan):  # the reaper's own word, for which no policy need be read
        verb, observed = terms.verb, terms.observed
    elif knows_policy:
        verb, observed = workload.method.verb if isinstance(workload.method, Method) else "", not workload.enforced
    method = Method(verb, outcomes[verb]) if verb in outcomes else None  # type: ignore[arg-type]
    return Standing(workload, posted, method, observed)


async def _gpu_pods(kube: Kube, top: Link, policy: Policy) -> list[Pod]:
    """Lists the whole namespace only where nothing narrower finds the workload's holders."""

    def has_gpus(pod: Pod) -> bool:
        asks = may_hold_gpus(pod.metadata.annotations, pod.spec, policy.requests.extra_resources)
        return (asks or pod.status.condition(names.IDLE_CONDITION) is not None) and not pod.metadata.deletion_timestamp

    def slim(pod: Pod) -> Pod | None:
        return trimmed(slim_pod(pod, policy.group_by))

    path, narrowing = PODS.path(top.item.metadata.namespace), _narrowing(top, policy)
    pods = await kube.list(path, Pod, {**UNFINISHED, **narrowing}, keep=slim)
    if narrowing and pods and not any(map(has_gpus, pods)):  # such as a Spark driver, whose own pods have the GPUs
        pods = await kube.list(path, Pod, UNFINISHED, keep=slim)
    return list(filter(has_gpus, pods))


def _narrowing(top: Link, policy: Policy) -> Mapping[str, str]:
    meta = top.item.metadata
    if top.kind is POD and (server_of(meta, policy.jupyterhub) or not marks_of(meta, policy.group_by)):
        return {"fieldSelector": f"{UNFINISHED['fieldSelector']},metadata.name={meta.name}"}
    if top.item.api_version in ("apps/v1", "batch/v1") and (labels := dig(top.item.spec, "selector", "matchLabels")):
        return {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}
    return {}
