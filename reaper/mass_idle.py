"""When most of the working fleet goes quiet at once, the cause is an outage and the workloads are its victims."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from bailiff.policy.model import Policy
from reaper.evidence.clock import Clock
from reaper.lifecycle.history import Hold, short
from reaper.workloads import Workload

MIN_WORKLOADS = 10
_MAX_FOLLOWED = 2000  # a sample is enough to tell when they recover
_STEADY = 0.5  # a notebook that ran one cell has not "gone quiet"


class Activity(NamedTuple):
    busy_at: float
    steady: bool


def activities(workloads: Iterable[Workload], clocks: Mapping[str, Clock]) -> dict[str, Activity]:
    return {
        short(workload.uid): max(
            Activity(clock.busy_at, clock.duty_when_busy >= _STEADY)
            for clock in (clocks[member.holder.uid] for member in workload.members)
        )
        for workload in workloads
    }


def next_hold(
    hold: Hold | None, fleet: Mapping[str, Activity], lifted_at: float, policy: Policy, now: float
) -> Hold | None:
    safety, settings = policy.safety, policy.telemetry
    quiet_before = now - 2 * settings.interval - settings.collect_interval
    since = max(now - safety.mass_idle_window, lifted_at)
    busy = {uid: activity for uid, activity in fleet.items() if activity.steady and activity.busy_at > since}
    quiet = sorted(uid for uid, activity in busy.items() if activity.busy_at < quiet_before)
    outage = len(busy) >= MIN_WORKLOADS and len(quiet) > safety.mass_idle_fraction * len(busy)
    if hold is None:
        sampled = min(1, _MAX_FOLLOWED / max(1, len(quiet)))
        return Hold(now, round(len(busy) * sampled), tuple(quiet[:_MAX_FOLLOWED])) if outage else None
    # Those that stall a little later belong to the same outage.
    stalled = {uid for uid in hold.quiet if uid in fleet and fleet[uid].busy_at <= hold.since}.union(
        quiet if outage else ()
    )
    if len(stalled) <= safety.mass_idle_fraction * hold.busy / 2:
        return None
    return Hold(hold.since, hold.busy, tuple(sorted(stalled)[:_MAX_FOLLOWED]))
