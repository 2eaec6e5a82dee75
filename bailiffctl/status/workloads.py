"""A row for each workload, grouped as the reaper groups them, with figures that cover all its pods."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import msgspec

from bailiff.gpus.nodes import GpuNode
from bailiff.kube.objects import Meta, dig
from bailiff.times import format_instant
from bailiffctl.status.fleet import Fleet
from bailiffctl.status.pods import Listed, owner_named
from bailiffctl.status.released import Released
from bailiffctl.status.rows import PodRow, WorkloadRow
from reaper.model.chains import workload_of
from reaper.model.methods import Method
from reaper.model.reasons import Reason
from reaper.model.workloads import Workload, group
from reaper.store.summary import SUSPECTED_HANG
from reaper.tell import wording

# A workload is only as idle as its least idle pod.
_LEAST_IDLE_FIRST = ("busy", "starting", "unknown", "unjudged", "warned", "idle", "waiting")
_NEVER_RECLAIMED = (Reason.EXEMPT, Reason.UNSUPPORTED_OWNER, Reason.UNSAFE_RELEASE)


def list_workloads(fleet: Fleet, described: Mapping[str, GpuNode], pods: list[Listed]) -> Iterator[WorkloadRow]:
    """Also marks each pod's row with its workload, and whether that is enforced."""
    held = [(pod.holder, pod.chain) for pod in pods if pod.holder]
    nodes = {node.metadata.name: (node, described[node.metadata.name]) for node in fleet.nodes}
    by_top = {
        workload_of(member.chain).item.metadata.uid: workload
        for workload in group(held, fleet.policy, fleet.namespaces, nodes, fleet.now)
        for member in workload.members
    }
    members: dict[tuple[str, str], list[PodRow]] = defaultdict(list)
    for pod in pods:
        uid = workload_of(pod.chain).item.metadata.uid
        members[pod.row.namespace, by_top[uid].meta.uid if uid in by_top else uid].append(pod.row)
    released = {each.link.item.metadata.uid: each for each in fleet.released}
    for (_, uid), rows in members.items():
        row = _row(uid, rows, by_top.get(uid), fleet)
        if uid in released:  # and its pods have not gone yet
            row.restore_command, row.keep_command = wording.restore_command(released.pop(uid).link), None
        yield row
    yield from map(_released_row, released.values())


def _row(uid: str, pods: list[PodRow], workload: Workload | None, fleet: Fleet) -> WorkloadRow:
    holders = [pod for pod in pods if pod.node]
    lead = min(pods, key=lambda pod: (_LEAST_IDLE_FIRST.index(pod.state), pod.verdict != SUSPECTED_HANG))
    enforced = _enforced(holders, workload, fleet)
    for pod in pods:
        pod.enforced, pod.workload_uid = enforced if pod.node else None, uid
    return WorkloadRow(
        uid,
        lead.namespace,
        wording.reference(workload.top) if workload else lead.workload,
        lead.owner,
        round(sum(pod.gpus for pod in holders or pods), 6),
        lead.state,
        [pod.name for pod in pods],
        lead.verdict,
        lead.message,
        lead.idle_since and max(pod.idle_since or "" for pod in pods),
        lead.deadline and max(pod.deadline or "" for pod in pods),
        enforced,
        _keep_command(lead, workload, fleet),
    )


def _enforced(pods: list[PodRow], workload: Workload | None, fleet: Fleet) -> bool | None:
    """Whether a reclaim would really be made; None if the caller cannot tell.

    A warning's own terms count first: the reaper may be on an earlier policy than the one that is stored.
    """
    if any(pod.verdict in _NEVER_RECLAIMED for pod in pods):
        return False
    if warned := [pod.enforced for pod in pods if pod.enforced is not None]:
        return any(warned)
    if workload is None or fleet.unknown.keys() & {"policy", "namespaces"}:
        return None
    if "nodes" in fleet.unknown and (
        fleet.policy.exempt.gpu_types or any(p.match.situational for p in fleet.policy.profiles)
    ):
        return None
    # An owner that the caller cannot read may be one that the reaper can, and that a profile names.
    if any(member.chain[-1].kind is None for member in workload.members):
        return None
    return workload.enforced and isinstance(workload.method, Method)


def _keep_command(lead: PodRow, workload: Workload | None, fleet: Fleet) -> str | None:
    if not lead.deadline:
        return None
    if workload and workload.top.kind and "policy" not in fleet.unknown:
        return wording.extend_command(workload)
    target = lead.workload if workload and workload.top.kind else f"pod/{lead.name}"
    return f"kubectl bailiff extend -n {lead.namespace} {target} 1h"


def _released_row(released: Released) -> WorkloadRow:
    link, record = released.link, released.record
    try:
        template = msgspec.convert(dig(link.item.spec, "template", "metadata") or {}, Meta)
    except msgspec.ValidationError:  # a custom resource's template can be anything
        template = Meta()
    return WorkloadRow(
        link.item.metadata.uid,
        link.item.metadata.namespace,
        wording.reference(link),
        owner_named(template, link.item.metadata),
        0,
        "reclaimed",
        verdict=Reason.RECLAIMED,
        message=record.why,
        restore_command=wording.restore_command(link),
        reclaimed_at=format_instant(released.at),
    )
