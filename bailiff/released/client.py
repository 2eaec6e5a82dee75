"""What the commands have retired, as thin wrappers over the view of a workload."""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bailiff import names
from bailiff.gpus.nodes import GpuNode
from bailiff.kube.client import Kube
from bailiff.kube.objects import Pod
from bailiff.policy.model import Policy
from bailiffctl.explain.pods import PodVerdict, verdict_of
from bailiffctl.status.fleet import Fleet
from bailiffctl.status.workloads import Listed, count_pods, list_workloads
from bailiffctl.stored import read_own
from reaper.client import free, keep
from reaper.client.pods import pod_view
from reaper.client.published import Published, decode_reaper
from reaper.client.read import identity_of, view_of
from reaper.client.view import View, view_from
from reaper.model.chains import Chain, Link
from reaper.model.identity import short
from reaper.model.methods import Method
from reaper.model.reclaims import State
from reaper.model.workloads import Member, Workload
from reaper.store.summary import Summary
from reaper.tell.conditions import IdleCondition


async def read_reaper(kube: Kube, now: float) -> tuple[State | None, Summary | None]:
    return decode_reaper(await read_own(kube, names.STATE_CONFIGMAP), now)


def verdict_on(pod: Pod, chain: Chain, member: Member | None, seen: tuple[str, int | None]) -> PodVerdict:
    summary = Summary(0, 0, 0, {short(pod.metadata.uid): seen}) if seen[0] else None
    return verdict_of(pod_view(pod, chain, summary), member)


def list_pods(fleet: Fleet, nodes: Mapping[str, GpuNode]) -> Iterator[Listed]:
    pods = list(count_pods(fleet, nodes))
    list(list_workloads(fleet, nodes, pods))
    return iter(pods)


class Standing(NamedTuple):
    workload: Workload
    posted: IdleCondition | None
    method: Method | None
    observed: bool

    @property
    def holders(self) -> list[Pod]:
        return [each.pod for each in _view(self).holders]

    @property
    def quiet_since(self) -> float:
        return _view(self).quiet_since

    def carriers(self, annotation: str) -> list[Link]:
        return _view(self).carriers(annotation)

    def latest(self, annotation: str) -> float:
        return _view(self).latest(annotation)


def _view_of_pods(workload: Workload, now: float, *, knows_policy: bool) -> View:
    pods = [(member.holder.pod, member.chain) for member in workload.members]
    return view_from(workload.identity, None, workload, pods, Published(), now, knows_policy=knows_policy)


def _view(standing: Standing, now: float = 0) -> View:
    view = _view_of_pods(standing.workload, now or time.time(), knows_policy=False)
    assert view.least_idle
    reason = standing.posted.reason if standing.posted else ""
    least_idle = view.least_idle._replace(condition=standing.posted, reason=reason)
    return view._replace(least_idle=least_idle, method=standing.method, observed=standing.observed)


def standing_from(workload: Workload, *, knows_policy: bool) -> Standing:
    view = _view_of_pods(workload, time.time(), knows_policy=knows_policy)
    return Standing(workload, view.condition, view.method, view.observed)


async def standing_of(kube: Kube, subject: Link, policy: Policy | None) -> Standing | None:
    view = await view_of(kube, identity_of(subject), policy, time.time(), subject.kind)
    if view.workload is None or view.workload.terminating:
        return None
    return Standing(view.workload, view.condition, view.method, view.observed)


async def extend(kube: Kube, subject: Link, until: float, policy: Policy | None) -> keep.Extended:
    return await keep.keep(kube, identity_of(subject), until, policy, subject.kind)


def objection(standing: Standing, now: float) -> str:
    return free.objection_to(_view(standing, now), now)


def keeps(standing: Standing, now: float) -> list[Link]:
    return free.keeps_on(_view(standing, now), now)


def is_final(standing: Standing) -> bool:
    return _view(standing).is_final


def is_pending(standing: Standing, now: float) -> bool:
    request = _view(standing, now).request
    return request is not None and request.pending


async def ask(kube: Kube, standing: Standing) -> float:
    return await free.write_request(kube, _view(standing))


async def withdraw(kube: Kube, standing: Standing) -> None:
    await keep.cancel_request(kube, _view(standing))


def may_annotate(standing: Standing, link: Link) -> bool:
    return free.may_write(_view(standing), link)


async def annotate(kube: Kube, link: Link, annotations: dict[str, str | None]) -> None:
    await keep.annotate(kube, link, annotations, unchanged=True)
