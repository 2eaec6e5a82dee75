"""Reads who holds which GPUs, for `status`, `doctor` and the dashboard."""

import time
from dataclasses import dataclass, field
from datetime import datetime

from bailiff import names
from bailiff.gpus.claims import Claims, slim_claim
from bailiff.gpus.demand import may_hold_gpus
from bailiff.kube import resources
from bailiff.kube.client import Kube
from bailiff.kube.objects import Condition, Data, Node, Object, Pod, PodStatus, Unstructured
from bailiff.kube.resources import Resource
from bailiff.kube.sizes import trimmed
from bailiff.policy.environment import policy_from
from bailiff.policy.model import Policy
from bailiffctl import stored
from bailiffctl.report.read import read_findings
from bailiffctl.status.access import Access, Topic
from bailiffctl.status.legacy import POD_DEVICES
from bailiffctl.status.released import Released, read_released
from reaper.account.findings.finding import FINDINGS, Finding
from reaper.client.published import LastSweep, last_sweep_of
from reaper.model.chains import Chain, pod_link
from reaper.model.kinds import known_kinds
from reaper.model.reclaims import State
from reaper.observe.owners import LiveOwners
from reaper.store.summary import Summary, decode_summary
from webhook.facts import asks_for_gpus
from webhook.objects import Workload

JOBS = Resource("batch/v1", "jobs")
_SLICES = Resource("resource.k8s.io/v1", "resourceslices")


class Job(Workload, frozen=True):
    status: PodStatus = PodStatus()  # for its conditions

    def has_condition(self, *states: str) -> bool:
        return any(c.type in states and c.status == "True" for c in self.status.conditions)


class DatedCondition(Condition, frozen=True):
    last_transition_time: datetime | None = None


class _DatedStatus(PodStatus, frozen=True):
    conditions: tuple[DatedCondition, ...] = ()


class DatedPod(Pod, frozen=True):
    """The services, which keep every holder in memory, do without the time of a condition."""

    status: _DatedStatus = _DatedStatus()


@dataclass
class Fleet:
    now: float
    policy: Policy  # the defaults, where it is unknown
    nodes: list[Node]
    pods: list[tuple[Pod, Chain]]  # unfinished ones that may hold GPUs
    jobs: list[Job]  # those with GPUs
    claims: Claims
    slices: list[Unstructured]
    state: State | None
    summary: Summary | None
    namespace: str = ""  # the only one that was read
    namespaces: dict[tuple[str, str], Object] = field(default_factory=dict)  # where a profile needs their labels
    released: list[Released] = field(default_factory=list)
    unknown: dict[Topic, str] = field(default_factory=dict)
    last_sweep: LastSweep = field(default_factory=LastSweep)
    findings: list[Finding] = field(default_factory=list)


async def read_fleet(kube: Kube, namespace: str = "") -> Fleet:
    """For one namespace, the right to list its pods is enough. The whole cluster takes nodes and pods."""
    now, access = time.time(), Access()
    policy = await _policy(kube, access)
    extra, kinds = policy.requests.extra_resources, known_kinds(policy.owners)
    listing = kube.list(resources.NODES.path(), Node)
    nodes = await (access.attempt("nodes", "list nodes", listing) if namespace else listing) or []
    pods: list[Pod] = [
        pod
        async for page in kube.pages(resources.PODS.path(namespace), DatedPod, resources.UNFINISHED)
        for pod in page.items or ()
        if may_hold_gpus(pod.metadata.annotations, pod.spec, extra)
        or POD_DEVICES in pod.metadata.annotations
        or pod.status.condition(names.IDLE_CONDITION)
    ]
    chains = await LiveOwners(kube, kinds, namespace).chains([pod_link(pod.metadata) for pod in pods])
    gpu_jobs = kube.list(JOBS.path(namespace), Job, keep=lambda j: j if asks_for_gpus(j.spec.template, extra) else None)
    jobs = await access.attempt("jobs", "list jobs", gpu_jobs) or []
    reaper = await _own(kube, access, "state", names.STATE_CONFIGMAP)
    state, summary = stored.decode_reaper(reaper, now)
    # Listing every kind in every namespace is slow, so there the state says which kinds have been reclaimed.
    reclaimed = {reclaim.kind for reclaim in state.reclaims} if state else set()
    every_kind = namespace or "state" in access.unknown
    released = await read_released(kube, (k for k in kinds.values() if every_kind or k.kind in reclaimed), namespace)
    last_sweep = await _last_sweep(kube, access, reaper, policy, now)
    if not (findings := await read_findings(kube)):  # there may be none, or no right to read them
        await _own(kube, access, "findings", names.LEDGER_CONFIGMAPS + FINDINGS)
    claims = await _claims(kube, access, namespace)
    if not any(pod.spec.resource_claims for pod in pods):
        access.unknown.pop("claims", None)
    return Fleet(
        now,
        policy,
        nodes,
        list(zip(pods, chains, strict=True)),
        jobs,
        claims,
        await stored.readable(kube, _SLICES, Unstructured),
        state,
        summary,
        namespace,
        await _namespaces(kube, access, namespace) if any(p.match.namespace_labels for p in policy.profiles) else {},
        released,
        access.unknown,
        last_sweep,
        findings,
    )


async def _own(kube: Kube, access: Access, topic: Topic, name: str) -> Data | None:
    read = kube.find(resources.CONFIGMAPS.path(names.NAMESPACE, name), Data)
    return await access.attempt(topic, f"get the ConfigMap {names.NAMESPACE}/{name}", read)


async def _policy(kube: Kube, access: Access) -> Policy:
    configmap = await _own(kube, access, "policy", names.POLICY_CONFIGMAP)
    try:
        return policy_from(configmap.data, {}) if configmap else Policy()
    except ValueError as error:
        access.unknown["policy"] = f"the stored one is invalid, so the reaper may be on an earlier one ({error})"
        return Policy()


async def _last_sweep(kube: Kube, access: Access, state: Data | None, policy: Policy, now: float) -> LastSweep:
    read = kube.find(resources.LEASES.path(names.NAMESPACE, names.REAPER), Unstructured)
    lease = await access.attempt("sweeps", f"get the Lease {names.NAMESPACE}/{names.REAPER}", read)
    last_sweep = last_sweep_of(lease, decode_summary(state.data) if state else None, policy.telemetry.interval, now)
    hidden = "state" in access.unknown and (lease or "sweeps" in access.unknown)  # where a sign of it may be
    return LastSweep() if hidden and not last_sweep.seen_at else last_sweep


async def _namespaces(kube: Kube, access: Access, only: str) -> dict[tuple[str, str], Object]:
    async def read() -> list[Object]:
        path = resources.NAMESPACES.path(name=only)
        return [await kube.find(path, Object) or Object()] if only else await kube.list(path, Object, keep=trimmed)

    items = await access.attempt("namespaces", "get and list namespaces", read())
    return {("", item.metadata.name): item for item in items or ()}


async def _claims(kube: Kube, access: Access, namespace: str) -> Claims:
    async def read(resource: Resource) -> list[Unstructured]:
        listing = kube.list(resource.path(namespace), Unstructured, optional=True, keep=slim_claim)
        return await access.attempt("claims", f"list {resource.plural}", listing) or []

    lists = [await read(resources.RESOURCE_CLAIMS), await read(resources.RESOURCE_CLAIM_TEMPLATES)]
    lists.append(await stored.readable(kube, resources.DEVICE_CLASSES, Unstructured))
    return Claims(*({(item.metadata.namespace, item.metadata.name): item for item in items} for items in lists))
