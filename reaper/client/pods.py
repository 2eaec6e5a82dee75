"""What is known of one GPU pod, from its condition and the reaper's summary. `view` puts a workload's together."""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from bailiff import names
from bailiff.kube.objects import Condition, Pod, PodStatus
from bailiff.times import NEVER
from reaper.model.chains import Chain
from reaper.model.identity import short
from reaper.model.reasons import Reason, state_of
from reaper.store.summary import SUSPECTED_HANG, Summary
from reaper.tell import conditions
from reaper.tell.conditions import IdleCondition

HANG = "Its GPUs show full utilisation but hardly any work: it may hang. It counts as busy, and is not reclaimed."


class Stage(StrEnum):
    """Where a workload is in its story. A pod has one of the first seven."""

    WAITING = "waiting"  # for a GPU
    UNJUDGED = "unjudged"  # or the caller cannot read the verdict, which only lasting changes put on a pod
    BUSY = "busy"
    STARTING = "starting"
    UNKNOWN = "unknown"
    IDLE = "idle"  # its GPUs are; the reason says if signs of life or anything else protect it
    WARNED = "warned"
    RECLAIMING = "reclaiming"  # it is too late to keep it, but its pods have not gone yet
    RECLAIMED = "reclaimed"
    RESTORING = "restoring"  # back by its spec, but with no pod yet
    NO_GPUS = "no GPUs"  # it has finished, or somebody has stopped it; its last pods may still be going
    GONE = "gone"


class DatedCondition(Condition, frozen=True):
    last_transition_time: datetime | None = None


class _DatedStatus(PodStatus, frozen=True):
    conditions: tuple[DatedCondition, ...] = ()


class DatedPod(Pod, frozen=True):
    """The reaper, which keeps every holder in memory, does without the time of a condition."""

    status: _DatedStatus = _DatedStatus()


class PodView(NamedTuple):
    pod: Pod
    chain: Chain
    stage: Stage
    reason: str = ""  # a Reason, or SUSPECTED_HANG
    message: str = ""
    condition: IdleCondition | None = None  # None also if the summary has shown it to be out of date
    utilization: int | None = None
    read_at: float | None = None  # when the summary was made

    @property
    def is_going(self) -> bool:
        return self.pod.metadata.deletion_timestamp is not None

    @property
    def created_at(self) -> float:
        created = self.pod.metadata.creation_timestamp
        return created.timestamp() if created else 0


def pod_view(pod: Pod, chain: Chain, summary: Summary | None) -> PodView:
    """The condition is written on lasting changes, and the summary every few sweeps, so the newer counts."""
    if not pod.spec.node_name:
        scheduled = pod.status.condition("PodScheduled")
        return PodView(pod, chain, Stage.WAITING, message=scheduled.message if scheduled else "")
    view = PodView(pod, chain, Stage.UNJUDGED)
    if summary and (seen := summary.pods.get(short(pod.metadata.uid))):
        hangs = seen[0] == SUSPECTED_HANG
        stage = Stage.BUSY if hangs else Stage(state_of(seen[0]))
        view = PodView(pod, chain, stage, seen[0], HANG * hangs, None, seen[1], summary.at)
    if not (found := conditions.read(pod)):
        return view
    condition, text = found
    stage, was_busy = _stage_of(condition), view.stage is Stage.BUSY
    if was_busy and stage is Stage.BUSY and view.reason == SUSPECTED_HANG:  # a condition calls a hang busy
        return view._replace(condition=condition)
    # A warning outlasts a short gap in the readings, so only work overrules a condition that says idle.
    overruled = was_busy if condition.since else stage is not view.stage
    if overruled and view.read_at is not None and _written_at(pod) < int(view.read_at):
        return view
    if was_busy != (stage is Stage.BUSY):
        return PodView(pod, chain, stage, condition.reason, text, condition)
    return PodView(pod, chain, stage, condition.reason, text, condition, view.utilization, view.read_at)


def _stage_of(condition: IdleCondition) -> Stage:
    if not condition.since:
        return Stage(state_of(condition.reason))
    if condition.reason == Reason.ACTIVITY_UNKNOWN:
        return Stage.UNKNOWN
    return Stage.WARNED if condition.terms else Stage.IDLE


def _written_at(pod: Pod) -> float:
    condition = pod.status.condition(names.IDLE_CONDITION)
    written = condition.last_transition_time if isinstance(condition, DatedCondition) else None
    return written.timestamp() if written else NEVER
