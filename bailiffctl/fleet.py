"""Reads who holds which GPUs, for `status`, `doctor` and the dashboard."""

import time
from dataclasses import dataclass

from bailiff.gpus.claims import Claims
from bailiff.gpus.demand import may_hold_gpus
from bailiff.kube import resources
from bailiff.kube.client import Kube
from bailiff.kube.objects import Node, Pod, PodStatus, Unstructured
from bailiff.kube.resources import Resource
from bailiff.policy.model import Policy
from bailiffctl import stored
from bailiffctl.legacy import POD_DEVICES
from reaper.owners.chain import Chain, pod_link
from reaper.owners.kinds import known_kinds
from reaper.owners.lookup import LiveOwners
from reaper.state import State
from reaper.summary import Summary
from webhook.facts import asks_for_gpus
from webhook.objects import Workload

JOBS = Resource("batch/v1", "jobs")
_SLICES = Resource("resource.k8s.io/v1", "resourceslices")


class Job(Workload, frozen=True):
    status: PodStatus = PodStatus()  # for its conditions

    def has_condition(self, *states: str) -> bool:
        return any(c.type in states and c.status == "True" for c in self.status.conditions)


@dataclass
class Fleet:
    now: float
    policy: Policy
    nodes: list[Node]
    pods: list[tuple[Pod, Chain]]  # unfinished ones that may hold GPUs
    jobs: list[Job]  # those with GPUs
    claims: Claims
    slices: list[Unstructured]
    state: State | None
    summary: Summary | None


async def read_fleet(kube: Kube) -> Fleet:
    now = time.time()
    policy = await stored.read_policy(kube) or Policy()
    extra = policy.requests.extra_resources
    nodes = await kube.list(resources.NODES.path(), Node)
    pods = [
        pod
        async for page in kube.pages(resources.PODS.path(), Pod, resources.UNFINISHED)
        for pod in page.items or ()
        if may_hold_gpus(pod.metadata.annotations, pod.spec, extra) or POD_DEVICES in pod.metadata.annotations
    ]
    chains = await LiveOwners(kube, known_kinds(policy.owners), "").chains([pod_link(pod.metadata) for pod in pods])
    jobs = [job for job in await stored.readable(kube, JOBS, Job) if asks_for_gpus(job.spec.template, extra)]
    slices = await stored.readable(kube, _SLICES, Unstructured)
    state, summary = await stored.read_reaper(kube, now)
    return Fleet(
        now, policy, nodes, list(zip(pods, chains, strict=True)), jobs, await _claims(kube), slices, state, summary
    )


async def _claims(kube: Kube) -> Claims:
    kinds = (resources.RESOURCE_CLAIMS, resources.RESOURCE_CLAIM_TEMPLATES, resources.DEVICE_CLASSES)
    lists = [await stored.readable(kube, resource, Unstructured) for resource in kinds]
    return Claims(*({(item.metadata.namespace, item.metadata.name): item for item in items} for items in lists))
