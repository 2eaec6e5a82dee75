"""When most of the working fleet goes quiet at once, the cause is an outage and the workloads are its victims."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from bailiff.policy.model import Policy
from reaper.judge.clock import Clock
from reaper.model.identity import short
from reaper.model.reclaims import EVERYWHERE, Hold
from reaper.model.workloads import Workload

MIN_WORKLOADS = 10
MIN_NAMESPACES = 3  # for a hold on the whole cluster; fewer may be one tenant whose jobs have finished
_MAX_FOLLOWED = 2000  # a sample is enough to tell when they recover
_STEADY = 0.5  # a notebook that ran one cell has not "gone quiet"


class Activity(NamedTuple):
    busy_at: float
    steady: bool
    namespace: str = EVERYWHERE


def activities(workloads: Iterable[Workload], clocks: Mapping[str, Clock]) -> dict[str, Activity]:
    found = {}
    for workload in workloads:
        own = map(clocks.__getitem__, workload.holder_uids)
        latest = max([(clock.busy_at, clock.duty_when_busy >= _STEADY) for clock in own])
        found[short(workload.uid)] = Activity(*latest, workload.meta.namespace)
    return found


def next_hold(
    hold: Hold | None, fleet: Mapping[str, Activity], lifted_at: float, policy: Policy, now: float
) -> Hold | None:
    safety, settings, longest = policy.safety, policy.telemetry, policy.idle.max_timeout
    quiet_before = now - 2 * settings.interval - settings.collect_interval
    since = max(now - min(safety.mass_idle_window, longest), lifted_at)
    busy = {uid: activity for uid, activity in fleet.items() if activity.steady and activity.busy_at > since}
    quiet = {uid for uid, activity in busy.items() if activity.busy_at < quiet_before}
    if len(busy) < MIN_WORKLOADS or len(quiet) <= safety.mass_idle_fraction * len(busy):
        quiet = set()

    began = {scope: at for scope, at in hold.began.items() if now - at <= longest} if hold else {}
    stalled = {
        uid
        for uid in (hold.quiet if hold else ())
        if uid in fleet and fleet[uid].busy_at < quiet_before and began.keys() & {fleet[uid].namespace, EVERYWHERE}
    }
    # Those that stall later join it. Each namespace has its own start, so that none can prolong another's hold.
    if joining := quiet - stalled:
        began |= dict.fromkeys((fleet[uid].namespace for uid in joining), now)
        if len({fleet[uid].namespace for uid in quiet}) >= MIN_NAMESPACES:
            began.setdefault(EVERYWHERE, now)
    stalled |= quiet
    sample = round(len(busy) * min(1, _MAX_FOLLOWED / len(quiet))) if quiet else 0
    were_busy = max(hold.busy if hold else 0, sample)
    if len(stalled) <= safety.mass_idle_fraction * were_busy / 2:
        return None
    spanned = {fleet[uid].namespace for uid in stalled}
    scopes = {namespace: began.get(namespace) or began[EVERYWHERE] for namespace in spanned}
    if EVERYWHERE in began and len(spanned) >= MIN_NAMESPACES:
        scopes[EVERYWHERE] = began[EVERYWHERE]
    return Hold(min(scopes.values()), were_busy, tuple(sorted(stalled)[:_MAX_FOLLOWED]), scopes)


def covered_by(hold: Hold) -> Callable[[Workload], bool]:
    if EVERYWHERE in hold.began:
        return lambda _: True
    if len(hold.quiet) >= _MAX_FOLLOWED:  # only a sample
        return lambda workload: workload.meta.namespace in hold.began
    quiet = frozenset(hold.quiet)
    return lambda workload: short(workload.uid) in quiet
