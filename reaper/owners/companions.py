"""Companions are the pods that hold no GPU but would go with a workload, such as a Ray head. No cache has them."""

import asyncio
from collections.abc import Iterable, Sequence

from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Pod
from bailiff.kube.resources import PODS, UNFINISHED
from bailiff.kube.sizes import Allowance
from bailiff.policy.model import Policy
from reaper.holders import slim_pod
from reaper.owners.chain import Chain, pod_link
from reaper.owners.groups import marks_of
from reaper.owners.kinds import POD, Kinds, known_kinds
from reaper.owners.lookup import LiveOwners
from reaper.workloads import Workload

# All their pods come from one template. While that changes some may differ, which the gate then finds.
_UNIFORM = ("apps/v1", "batch/v1")
MAX_READ_SECONDS = 30.0  # for one namespace, since the others' reclaims wait meanwhile


async def pods_in(kube: Kube, namespace: str, kinds: Kinds, policy: Policy) -> list[tuple[Pod, Chain]]:
    """All the unfinished ones, as the API server has them now. Raises ApiError."""
    try:
        async with asyncio.timeout(MAX_READ_SECONDS):
            return await _read(kube, namespace, kinds, policy)
    except TimeoutError:
        what = f"the pods in namespace {namespace} and their owners"
        raise ApiError(413, f"{what} take more than {MAX_READ_SECONDS:g} s to read") from None


async def _read(kube: Kube, namespace: str, kinds: Kinds, policy: Policy) -> list[tuple[Pod, Chain]]:
    pods: list[Pod] = []
    allowance = Allowance(f"the pods in namespace {namespace}")
    async for page in kube.pages(PODS.path(namespace), Pod, UNFINISHED):
        if page.unreadable:
            raise ApiError(422, f"pod {page.unreadable[0].name} cannot be read, and may belong to it")
        pods += (allowance.spend(slim_pod(pod, policy.group_by)) for pod in page.items or ())
    chains = await LiveOwners(kube, kinds, namespace).chains([pod_link(pod.metadata) for pod in pods])
    return list(zip(pods, chains, strict=True))


def going_with(
    workloads: Iterable[Workload], pods: Iterable[tuple[Pod, Chain]], policy: Policy
) -> dict[str, list[tuple[Pod, Chain]]]:
    """All the pods that a reclaim would stop, by workload UID."""
    going: dict[str, list[tuple[Pod, Chain]]] = {}
    claims: dict[str, str] = {}  # from an owner's UID or a group's mark to the workload
    for workload in workloads:
        going[workload.uid] = []
        claims |= dict.fromkeys(workload.group.marks if workload.group else [workload.meta.uid], workload.uid)
    for pod, chain in pods:
        keys = {link.item.metadata.uid for link in chain}
        keys |= marks_of(chain[-1].item.metadata, policy.group_by) if chain[-1].kind is POD else set()
        for uid in {claims[key] for key in keys if key in claims}:
            going[uid].append((pod, chain))
    return going


def joined_by(workload: Workload, going: Iterable[tuple[Pod, Chain]]) -> Workload:
    holders = set(workload.holder_uids)
    return workload._replace(companions=tuple(pod for pod, _ in going if pod.metadata.uid not in holders))


async def with_companions(kube: Kube, workloads: Sequence[Workload], policy: Policy) -> list[Workload]:
    """For workloads of one namespace. Raises ApiError."""
    wanting = [w for w in workloads if w.companions is None and w.top.item.api_version not in _UNIFORM]
    if not wanting:
        return list(workloads)
    kinds = _at_or_below({workload.top.item.kind for workload in wanting}, known_kinds(policy.owners))
    going = going_with(wanting, await pods_in(kube, wanting[0].meta.namespace, kinds, policy), policy)
    return [joined_by(w, going[w.uid]) if w.uid in going else w for w in workloads]


def _at_or_below(tops: set[str], kinds: Kinds) -> Kinds:
    """No other kind of owner need be listed."""
    reached = tops | {made for kind in kinds.values() if kind.kind in tops for made in kind.makes}
    return {key: k for key, k in kinds.items() if k.kind in tops} if reached == tops else _at_or_below(reached, kinds)
