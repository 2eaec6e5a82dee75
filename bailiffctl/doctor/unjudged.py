"""Pods that hold GPUs through a resource that no known stack has."""

from collections import defaultdict
from collections.abc import AsyncIterator

from bailiff.gpus.stacks import unjudged_resources
from bailiff.kube.client import Kube
from bailiff.kube.objects import Pod
from bailiff.kube.resources import PODS, UNFINISHED
from bailiff.text import counted
from bailiffctl.doctor import Result, some_of
from bailiffctl.status.fleet import Fleet

_REMEDY = "If it counts whole cards, list it in requests.extraResources and in the chart's webhook.extraResources."


async def unjudged_holders(kube: Kube, extra_resources: tuple[str, ...]) -> dict[str, list[str]]:
    """NAMESPACE/NAME of the pods on nodes, by resource."""
    holders = defaultdict(list)
    async for page in kube.pages(PODS.path(), Pod, UNFINISHED):
        for pod in page.items or ():
            containers = pod.spec.containers + pod.spec.init_containers if pod.spec.node_name else ()
            for resource in {name for c in containers for name in unjudged_resources(c, extra_resources)}:
                holders[resource].append(f"{pod.metadata.namespace}/{pod.metadata.name}")
    return dict(sorted(holders.items()))


async def check_unjudged(kube: Kube, fleet: Fleet, namespace: str) -> AsyncIterator[Result]:
    for resource, pods in (await unjudged_holders(kube, fleet.policy.requests.extra_resources)).items():
        message = f"{resource} looks like a GPU, but is not judged. It is held by {counted(len(pods), 'pod')}"
        yield Result("unjudged", "warn", f"{message}: {some_of(pods)}.", _REMEDY, tuple(pods))
