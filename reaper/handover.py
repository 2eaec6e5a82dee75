"""What a new leader takes over from the pods' conditions and the state."""

from collections.abc import Iterable
from contextlib import suppress

from bailiff.policy.model import Telemetry
from bailiff.times import parse_instant
from reaper import conditions
from reaper.conditions import Posted
from reaper.evidence.clock import Clock
from reaper.evidence.devices import LONG_AGO
from reaper.evidence.ledger import Ledger
from reaper.lifecycle.state import Notice, WorkloadState
from reaper.owners.methods import Obstacle
from reaper.reasons import HELD_AT_THE_GATE, Reason
from reaper.reporter import Reporter
from reaper.state import short
from reaper.summary import Summary
from reaper.workloads import Workload


def take_over(
    workloads: Iterable[Workload], last_sweep: str, ledger: Ledger, reporter: Reporter, settings: Telemetry, now: float
) -> None:
    """Idle time already seen is kept if the last whole sweep was within maxGap. The time since then earns nothing."""
    through = 0.0
    with suppress(ValueError):
        through = parse_instant(last_sweep)
    recent = 0 <= now - through <= settings.max_gap
    for workload in workloads:
        for member in workload.members:
            holder, found = member.holder, conditions.read(member.holder.pod)
            posted = reporter.posted[holder.uid] = found[0] if found else None
            if posted and posted.since and recent and holder.started and holder.started <= through:
                # The condition may lag its clock by the tolerance.
                since = min(posted.since + conditions.tolerance(settings), through)
                grace_from = min(holder.started, since - member.idle.startup_grace)
                ledger.clocks[holder.uid] = Clock(
                    Reason.IDLE, "", now, since, through, broken=True, grace_from=grace_from, last_start=holder.started
                )
            elif posted and posted.distrust:
                ledger.clocks[holder.uid] = Clock(Reason.NO_TELEMETRY, "", now, distrust=posted.distrust)
        said = [reporter.posted[uid] for uid in workload.holder_uids]
        reporter.lifecycles.inherit(workload.uid, _state_from(list(filter(None, said)), settings, now))


def _state_from(said: list[Posted], settings: Telemetry, now: float) -> WorkloadState:
    def latest(moments: Iterable[float | None]) -> float:
        return min(now, max(filter(None, moments), default=LONG_AGO) + conditions.tolerance(settings))

    # A notice that no clock supports is inherited too, so that it gets withdrawn.
    notices = [Notice(posted.terms, posted.deadline) for posted in said if posted.terms and posted.deadline]
    holds = [Reason(posted.reason) for posted in said if posted.reason in HELD_AT_THE_GATE]
    return WorkloadState(
        swept_at=now,
        # The member that was working may have finished since.
        worked_at=latest(now if posted.reason == Reason.MEMBER_ACTIVE else posted.workload_since for posted in said),
        calm_since=latest(posted.calm_since for posted in said),
        notice=max(notices, key=lambda notice: notice.deadline, default=None),
        held=Obstacle(holds[0], "it was held back when the reaper last looked") if holds else None,
    )


def recall_work(workloads: Iterable[Workload], summary: Summary | None, ledger: Ledger, now: float) -> None:
    """An outage that stalls every job may restart the reaper too, and the mass-idle hold must know who was working."""
    for uid in (member.holder.uid for workload in workloads for member in workload.members):
        if summary and summary.pods.get(short(uid), ("",))[0] == Reason.BUSY:
            clock = ledger.clocks.setdefault(uid, Clock(state_since=now))
            clock.busy_at, clock.duty, clock.duty_when_busy = min(summary.at, now), 1, 1
