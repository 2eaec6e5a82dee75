"""Sets `keep-until` where the reaper reads it and nothing restarts, with the caller's own rights."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from bailiff import names
from bailiff.gpus.demand import may_hold_gpus
from bailiff.kube.client import MERGE, ApiError, Kube
from bailiff.kube.objects import Json, Meta, Object, Pod
from bailiff.kube.resources import NAMESPACES, PODS, UNFINISHED
from bailiff.kube.sizes import trimmed
from bailiff.overrides import ASSUME_KINDS
from bailiff.policy.calendar import wall_clock
from bailiff.policy.model import Policy, Situation
from bailiff.times import MINUTE, NEVER, format_duration, format_instant, parse_instant
from reaper.model.chains import Chain, Link, path_of, pod_link, workload_of
from reaper.model.groups import marks_of
from reaper.model.holders import slim_pod
from reaper.model.kinds import POD, Kinds, known_kinds
from reaper.model.record import record_on
from reaper.model.workloads import subject_of
from reaper.observe.owners import LiveOwners
from reaper.observe.releases import still_released
from reaper.tell import conditions


class NotExtendable(Exception):
    pass


class AlreadyReclaimed(NotExtendable):
    """What it needs is a restore."""

    def __init__(self, workload: Link, at: str) -> None:
        super().__init__(f"it was reclaimed at {at}.")
        self.workload = workload


class Extended(NamedTuple):
    workload: Link
    until: float  # later than asked, if it was kept for longer already


async def extend(kube: Kube, subject: Link, until: float, policy: Policy | None) -> Extended:
    """`subject` is a pod or any of its owners; `policy` is None for a caller who cannot read it."""
    namespace, settings = subject.item.metadata.namespace, policy or Policy()
    owners = LiveOwners(kube, _kinds_with(subject, settings), namespace)
    (chain,) = await owners.chains([subject])
    top = workload_of(chain)
    workload = top if top.kind else subject
    await _refuse_if_reclaimed(kube, workload)

    pods = await _pods(kube, namespace, settings)
    chains = await owners.chains([pod_link(pod.metadata) for pod in pods if _holds_gpus(pod, settings)])
    bare = workload.kind is POD and len(chain) == 1
    members = [subject, *_grouped_with(subject.item.metadata, pods, settings.group_by)] if bare else [workload]
    uids = {member.item.metadata.uid for member in members}
    holders = [each for each in chains if any(link.item.metadata.uid in uids for link in each)]

    if policy and holders:
        labels = (await kube.get(NAMESPACES.path(name=namespace), Object)).metadata.labels
        objection = policy_objection(policy, holders, labels, until, time.time())
    elif holders or (workload.kind and "." in workload.kind.group):
        objection = await webhook_objection(kube, chain, holders, until)
    else:
        objection = ""  # the webhook checks a built-in kind's annotation as it is written
    holding = {each[0].item.metadata.uid for each in holders}
    objection = objection or limit_objection([pod for pod in pods if pod.metadata.uid in holding], until)
    if objection:
        raise NotExtendable(objection)

    carriers = _carriers(chain, members, holders)
    if not carriers:
        raise NotExtendable("none of its pods holds a GPU.")
    return Extended(workload, min([await _annotate(kube, link, until) for link in carriers]))


def _kinds_with(subject: Link, policy: Policy) -> Kinds:
    """A kind that is only in a policy which the caller cannot read may make anything."""
    assert subject.kind
    kinds = known_kinds(policy.owners)
    anything = tuple(kind.kind for kind in kinds.values())
    return {(subject.kind.group, subject.kind.kind): subject.kind._replace(makes=anything)} | kinds


async def _refuse_if_reclaimed(kube: Kube, workload: Link) -> None:
    if names.RECLAIMED in workload.item.metadata.annotations:
        document = await kube.get(path_of(workload), Json)
        with suppress(ValueError):  # a record that cannot be read proves nothing
            if (record := record_on(document)) and await still_released(kube, document, record):
                raise AlreadyReclaimed(workload, record.at)


async def _pods(kube: Kube, namespace: str, policy: Policy) -> list[Pod]:
    try:
        return await kube.list(
            PODS.path(namespace), Pod, UNFINISHED, keep=lambda pod: trimmed(slim_pod(pod, policy.group_by))
        )
    except ApiError as error:
        if error.status != 403:  # the right to edit the workload is enough
            raise
        return []


def _holds_gpus(pod: Pod, policy: Policy) -> bool:
    """The webhook's stamp gives away a resource that only the policy names."""
    annotations = pod.metadata.annotations
    return names.IDLE_TIMEOUT in annotations or may_hold_gpus(annotations, pod.spec, policy.requests.extra_resources)


def _grouped_with(subject: Meta, pods: Sequence[Pod], keys: Sequence[str]) -> list[Link]:
    others = (pod.metadata for pod in pods if pod.metadata.uid != subject.uid and not pod.metadata.controller)
    return [pod_link(other) for other in others if marks_of(other, keys) & marks_of(subject, keys)]


def _carriers(subject: Chain, members: list[Link], holders: Sequence[Chain]) -> list[Link]:
    """The workload itself where possible: a pod's annotation is lost with the pod."""
    top, pods = workload_of(subject), [chain[0] for chain in holders]
    # The reaper reads none halfway up a chain, which is where a Katib Trial is, and may be as far as the caller sees.
    if top.kind is None or (top is not subject[-1] and top.kind.defers(top.item)):
        return list({link.item.metadata.uid: link for link in (*members, *pods)}.values())
    return pods if top.kind.restarts_when_annotated else members


async def _annotate(kube: Kube, link: Link, until: float) -> float:
    meta = link.item.metadata
    with suppress(ValueError):
        until = max(until, parse_instant(meta.annotations.get(names.KEEP_UNTIL, "")))
    # With the UID, a new object of the same name is left alone.
    patch = {"uid": meta.uid, "annotations": {names.KEEP_UNTIL: format_instant(until)}}
    await kube.patch(path_of(link), {"metadata": patch})
    return until


_RULE = " [keep-until]"  # ends the webhook's finding
_SLACK = MINUTE  # so that extending by exactly maxTimeout passes


def policy_objection(
    policy: Policy, holders: Sequence[Chain], namespace_labels: Mapping[str, str], until: float, now: float
) -> str:
    """As for the reaper, the highest ceiling among the holders counts."""
    today = Situation(wall_clock(now, policy.time_zone))
    ceiling = max(policy.profile_for(subject_of(chain, namespace_labels, today)).idle.max_timeout for chain in holders)
    if until <= now + ceiling + _SLACK:
        return ""
    latest = format_instant(now + ceiling)
    return f"{format_instant(until)} is more than {format_duration(ceiling)} ahead. Use {latest} or earlier."


def limit_objection(holders: Sequence[Pod], until: float) -> str:
    """By `idle.keepLimit`, which the reaper notes on the pods of a workload that is idle."""
    limit = max((found[0].keep_limit if (found := conditions.read(pod)) else NEVER for pod in holders), default=NEVER)
    if until <= limit + 1:
        return ""
    return (
        f"the policy's keepLimit lets its idle GPUs be kept until {format_instant(limit)} at most. "
        "Using them starts that time again."
    )


async def webhook_objection(kube: Kube, workload: Chain, holders: Sequence[Chain], until: float) -> str:
    """Tries the annotation on a pod in a dry run. No answer is no objection: the reaper caps it anyway."""

    def metadata(owners: Chain) -> Json:
        kinds = ",".join(link.item.kind for link in owners) or "Pod"
        return {"annotations": {names.KEEP_UNTIL: format_instant(until), ASSUME_KINDS: kinds}}

    if not holders:
        container = {"name": "probe", "image": "probe", "resources": {"limits": {"nvidia.com/gpu": 1}}}
        pod = {"metadata": metadata(workload) | {"generateName": "probe-"}, "spec": {"containers": [container]}}
        return await _finding(kube, "POST", PODS.path(workload[0].item.metadata.namespace), pod)
    objection = ""
    for chain in holders:
        objection = await _finding(kube, "PATCH", path_of(chain[0]), {"metadata": metadata(chain[1:])})
        if not objection:
            break
    return objection


async def _finding(kube: Kube, method: str, path: str, body: Json) -> str:
    content_type = MERGE if method == "PATCH" else "application/json"
    try:
        async with kube.open(method, path, {"dryRun": "All"}, body, content_type) as response:
            # Where the policy only warns of faults. Each is quoted, with its own quotes escaped.
            lines = [warning.replace('\\"', '"') for warning in response.headers.getall("Warning", ())]
    except ApiError as error:
        lines = str(error).splitlines()
    return next((line[line.find(names.KEEP_UNTIL) : line.find(_RULE)] for line in lines if _RULE in line), "")
