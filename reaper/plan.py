"""The decision about one workload: active -> idle -> warned -> reclaimed."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from bailiff.policy.model import Telemetry
from bailiff.times import NEVER
from reaper.evidence.clock import Clock, freshness
from reaper.owners.methods import Obstacle
from reaper.reasons import Reason
from reaper.workloads import Workload


class Notice(NamedTuple):
    """A warning that has been delivered."""

    terms: str  # what it said would happen
    deadline: float


class Step(Enum):
    NONE = auto()
    WARN = auto()
    WITHDRAW = auto()
    RECLAIM = auto()


class Verdict(NamedTuple):
    reason: Reason
    detail: str = ""
    step: Step = Step.NONE
    idle_since: float | None = None
    deadline: float | None = None  # the earliest; it can only move later


def terms_of(workload: Workload) -> str:
    """A warning counts only for what it announced, and one given in observe mode never counts in enforce mode."""
    verb = "nothing" if isinstance(workload.method, Obstacle) else workload.method.verb
    return f"{verb}{'-if-needed' * workload.only_if_contended}{'' if workload.enforced else '-observed'}"


def notice_period(workload: Workload) -> float:
    return max(min(member.idle.warn_before, member.timeout.seconds / 2) for member in workload.members)


def decide(
    workload: Workload,
    clocks: Mapping[str, Clock],
    notice: Notice | None,
    hold: Obstacle | None,
    keep_until: float,
    settings: Telemetry,
    now: float,
) -> Verdict:
    back_off = Step.WITHDRAW if notice else Step.NONE
    idle_since, due, through, seen = 0.0, keep_until, now, True
    for member in workload.members:
        clock = clocks[member.holder.uid]
        if clock.idle_since is None:
            reason = Reason.STARTING if clock.reason is Reason.IDLE else clock.reason
            return Verdict(reason, member.holder.pod.metadata.name, back_off)
        idle_since = max(idle_since, clock.idle_since)
        due = max(due, clock.idle_since + member.timeout.seconds)
        through = min(through, clock.through)
        seen = seen and clock.reason is Reason.IDLE
    if obstacle := workload.method if isinstance(workload.method, Obstacle) else hold:
        return Verdict(obstacle.reason, obstacle.detail, back_off, idle_since)
    if due == NEVER:
        return Verdict(Reason.NO_TIMEOUT, "its timeout is never", back_off, idle_since)

    period = notice_period(workload)
    warned = Reason.WARNED if workload.enforced else Reason.WOULD_WARN
    if notice is None or notice.terms != terms_of(workload):
        if now < due - period or not seen:
            return Verdict(
                Reason.IDLE, "", back_off, idle_since, max(due, now + period) if now >= due - period else due
            )
        if notice and not workload.enforced:
            return Verdict(
                Reason.IDLE, "", back_off, idle_since, due
            )  # the emergency stop says so before anything else
        return Verdict(warned, "", Step.WARN, idle_since, max(due, now + period))
    # A short gap in the evidence postpones a reclaim. More time, or a clock that has started again, calls it off.
    postponed_by = settings.max_gap if keep_until <= notice.deadline else 0
    if idle_since > notice.deadline - period or (due > notice.deadline and due - period > now + postponed_by):
        return Verdict(Reason.IDLE, "", back_off, idle_since, due)
    deadline = max(due, notice.deadline)
    # The evidence itself must reach the deadline: readings that froze just before it would otherwise still pass.
    ready = seen and through >= deadline and now - through <= freshness(settings)
    return Verdict(warned, "", Step.RECLAIM if ready else Step.NONE, idle_since, deadline)
