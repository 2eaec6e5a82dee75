"""What is worth an Event about a workload, though it is no step of its story."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from bailiff.times import DAY, moment
from reaper.decide.keep_until import KeepUntil
from reaper.decide.state import Verdict
from reaper.judge.evidence import Evidence
from reaper.model.identity import identity_in
from reaper.model.reasons import Reason
from reaper.model.reclaims import State
from reaper.model.workloads import Workload
from reaper.tell import wording

_HANGS = "Its GPUs show full utilisation but hardly any work: it may hang. It will not be reclaimed."


class Remark(NamedTuple):
    workload: Workload
    reason: str
    message: str
    once: str = ""  # set where not even the next leader is to repeat it


def remarks_on(
    workloads: Iterable[Workload],
    verdicts: Mapping[str, Verdict],
    evidence: Evidence,
    keep_until: KeepUntil,
    state: State,
    now: float,
) -> Iterator[Remark]:
    hung = {uid for uid, clock in evidence.clocks.items() if clock.hung}
    reclaimed_at = {identity_in(each).key: each.at for each in state.reclaims if each.outcome != "failed"}
    for workload in workloads:
        verdict = verdicts[workload.uid]
        if verdict.reason is Reason.FAULT:
            yield Remark(workload, "GPUFault", f"It is left alone: {verdict.detail}.")
            continue
        if fault := keep_until.faults.get(workload.uid) or workload.override_fault:
            yield Remark(workload, "GPUOverrideUnreadable", fault)
        if workload.record_fault:
            yield Remark(workload, "GPURecordUnreadable", f"No reclaim can be undone by it: {workload.record_fault}.")
        if hung and not hung.isdisjoint(workload.holder_uids):
            yield Remark(workload, "GPUSuspectedHang", _HANGS)
        if verdict.reason is Reason.NOT_FREED:
            yield Remark(workload, "GPUNotFreed", wording.outlook(workload, verdict))
        asked_at = workload.release_asked_at
        if max(now - DAY, reclaimed_at.get(workload.uid, 0)) < asked_at <= now and not verdict.waived:
            message = (
                f"The request of {moment(asked_at)} to free it no longer counts. A warning comes before any reclaim."
            )
            yield Remark(workload, "GPUReleaseDropped", message, once=str(asked_at))
