"""One holder's idle clock."""

from copy import copy
from typing import NamedTuple

from msgspec import Struct

from bailiff.policy.model import Telemetry
from reaper.evidence.attribution import Sight
from reaper.evidence.devices import LONG_AGO, activity, at_working_power
from reaper.holders import Holder
from reaper.reasons import Reason, state_of

_HANG_INTERVALS = 20


class Distrust(NamedTuple):
    """Why readings that look idle were not believed. It outlives a restart, which forgets what devices were like."""

    working_watts: float = 0
    lost: tuple[str, ...] = ()
    until: float = 0


class Clock(Struct, gc=False):
    """`tick` returns a new one."""

    reason: Reason = Reason.STARTING
    detail: str = ""
    state_since: float = LONG_AGO  # busy, idle, starting or unknown
    idle_since: float | None = None  # moved forward by every gap, so that time unobserved earns nothing
    through: float = LONG_AGO  # the evidence of idleness reaches this far
    broken: bool = False  # since `through`
    busy_at: float = LONG_AGO
    duty: float = 0  # how much of the recent past it worked
    duty_when_busy: float = 0
    grace_from: float | None = None
    last_start: float | None = None
    own: frozenset[str] = frozenset()
    distrust: Distrust | None = None
    utilization: int | None = None
    hung: bool = False


def freshness(settings: Telemetry) -> float:
    """The age that a healthy source's newest reading can have."""
    return 1.5 * (settings.interval + settings.collect_interval)


def tick(
    old: Clock | None, holder: Holder, sight: Sight, grace: float, settings: Telemetry, forget_after: float, now: float
) -> Clock:
    clock = copy(old) if old else Clock(state_since=now, duty=float(sight.reason is Reason.BUSY))
    previous, devices = clock.reason, sight.devices
    clock.own = sight.own
    clock.reason, clock.detail = _distrusted(clock, sight, settings, forget_after, now) or (sight.reason, sight.detail)
    busy_at = disturbed_at = doubted_at = LONG_AGO
    for device in devices:
        busy_at = max(busy_at, device.busy_at)
        disturbed_at = max(disturbed_at, device.disturbed_at)
        doubted_at = max(doubted_at, device.doubted_at)
    # Work on a device before this holder was first seen may have been someone else's.
    worked = sight.reason is Reason.BUSY or (old is not None and busy_at > max(clock.busy_at, holder.started or now))
    clock.duty += 0.2 * (worked - clock.duty)
    if worked:
        clock.busy_at, clock.duty_when_busy = busy_at, clock.duty
    known = clock.reason in (Reason.BUSY, Reason.IDLE, Reason.SHARED_DEVICE)
    clock.utilization = round(100 * sum(activity(d.reading) for d in devices) / len(devices)) if known else None
    clock.hung = clock.reason is Reason.BUSY and any(
        now - (device.hung_since or now) > _HANG_INTERVALS * settings.interval for device in devices
    )

    _follow_starts(clock, holder)
    if clock.grace_from is None or now < clock.grace_from + grace:
        clock.idle_since = None
        created = holder.pod.metadata.creation_timestamp
        initialising = any(status.state.running for status in holder.pod.status.init_container_statuses)
        if (
            clock.grace_from is None
            and not initialising
            and created
            and now - created.timestamp() > max(grace, settings.max_gap)
        ):
            clock.reason, clock.detail = Reason.NEVER_STARTED, "it holds GPUs but its containers have not started"
        elif clock.reason is not Reason.BUSY:
            clock.reason = Reason.STARTING
            clock.detail = (
                "its startup grace is not over" if clock.grace_from else "its main containers have not started"
            )
    else:
        if (
            disturbed_at >= clock.through
            or now - clock.through > settings.max_gap
            or clock.reason is Reason.CONTRADICTION
        ):
            clock.idle_since = None
        clock.broken |= clock.reason is not Reason.IDLE or doubted_at > clock.through
        if clock.reason is Reason.IDLE and sight.through > max(
            disturbed_at, clock.grace_from + grace, now - settings.max_gap
        ):
            _count(clock, sight.through, settings)
    if state_of(clock.reason) != state_of(previous):
        clock.state_since = now
    return clock


def _count(clock: Clock, through: float, settings: Telemetry) -> None:
    step = through - clock.through
    if clock.idle_since is None:
        clock.idle_since = through
    elif step <= 0:
        return
    elif clock.broken or step > freshness(settings):
        clock.idle_since += step
    clock.through, clock.broken = through, False


def _follow_starts(clock: Clock, holder: Holder) -> None:
    """A restart renews the grace only if work was seen since the previous start, so a crash loop is reclaimed."""
    if holder.started is None:
        clock.grace_from = None
    elif clock.grace_from is None or (holder.started != clock.last_start and clock.busy_at >= (clock.last_start or 0)):
        clock.grace_from = holder.started
    clock.last_start = holder.started


def _distrusted(
    clock: Clock, sight: Sight, settings: Telemetry, forget_after: float, now: float
) -> tuple[Reason, str] | None:
    """Keeps `clock.distrust`, and applies one that the devices' own history no longer explains."""
    if sight.reason is Reason.CONTRADICTION:
        watts = min(d.working_watts or 0 for d in sight.devices if d.reason is Reason.CONTRADICTION)
        clock.distrust = Distrust(working_watts=round(watts))
    elif sight.reason is Reason.SIGNAL_LOST:
        lost = {signal: when for device in sight.devices for signal, when in device.lost.items()}
        clock.distrust = Distrust(lost=tuple(sorted(lost)), until=max(lost.values()) + forget_after)
    elif sight.reason is Reason.IDLE and (distrust := clock.distrust):
        readings = [device.reading for device in sight.devices]
        if distrust.working_watts and any(
            at_working_power(r, distrust.working_watts, settings.thresholds) for r in readings
        ):
            return Reason.CONTRADICTION, "its activity reads 0 while its power stays at the working level"
        if now < distrust.until and any(name not in r.values for name in distrust.lost for r in readings):
            return Reason.SIGNAL_LOST, f"{', '.join(distrust.lost)} vanished from its readings"
        clock.distrust = None
    return None
