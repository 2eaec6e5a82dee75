"""One holder's idle clock."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from bailiff.policy.model import Telemetry
from reaper.judge.attribution import HolderVerdict, Witnesses
from reaper.judge.devices import LONG_AGO, POWER_VARIES, REST_BELOW, Device, activity, at_working_power
from reaper.model.holders import Holder
from reaper.model.readings import Signal
from reaper.model.reasons import Reason, state_of

_HANG_INTERVALS = 20
_WARM_UP = 1 / 3  # of the startup grace: loading a model can keep a GPU fully busy for a while
_LOADING = 0.2  # in activity: recorded H100s show up to 0.18 while they load a model
_MEASURED = (Reason.BUSY, Reason.IDLE, Reason.SHARED_DEVICE)
_DISTRUSTED = (Reason.CONTRADICTION, Reason.SIGNAL_LOST)
_CARD = "card"  # in `Distrust.lost`: the readings of the card that contradicted a share
# Used for every GPU in every sweep, where looking up an enum's member is slow.
_IDLE, _BUSY = Reason.IDLE, Reason.BUSY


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
    duty: float = 0  # how much of the recent past it worked, starting up aside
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
    old: Clock | None,
    holder: Holder,
    verdict: HolderVerdict,
    grace: float,
    settings: Telemetry,
    forget_after: float,
    now: float,
    witnesses: Witnesses | None = None,
) -> Clock:
    clock = replace(old) if old else Clock(state_since=now)
    previous, devices = clock.reason, verdict.devices
    clock.reason, clock.detail, clock.own = verdict.reason, verdict.detail, verdict.own
    if verdict.reason in _DISTRUSTED:
        clock.distrust = _distrust_from(verdict, forget_after, now) or clock.distrust
    elif clock.distrust and verdict.reason is _IDLE:
        clock.distrust = _remaining(clock.distrust, devices, witnesses or {}, settings, now)
        if clock.distrust and (objection := _objection(clock.distrust, devices, witnesses or {}, settings)):
            clock.reason, clock.detail = objection
    busy_at = disturbed_at = doubted_at = LONG_AGO
    load, hung_since = 0.0, now
    for device in devices:  # without `max`, as this runs for every GPU in every sweep
        busy_at = device.busy_at if device.busy_at > busy_at else busy_at
        disturbed_at = device.disturbed_at if device.disturbed_at > disturbed_at else disturbed_at
        doubted_at = device.doubted_at if device.doubted_at > doubted_at else doubted_at
        load += activity(device.reading)
        if device.hung_since:
            hung_since = min(hung_since, device.hung_since)
    # Work on a device before this holder was first seen may have been someone else's.
    worked = verdict.reason is _BUSY or (old is not None and busy_at > max(clock.busy_at, holder.started or now))
    if not worked:
        clock.duty *= 0.8
    else:
        clock.busy_at = busy_at
        if not _is_starting_up(holder, devices, grace, settings, now):
            clock.duty = clock.duty_when_busy = 0.8 * clock.duty + 0.2 if old else 1
    clock.utilization = round(100 * load / len(devices)) if clock.reason in _MEASURED else None
    clock.hung = clock.reason is _BUSY and now - hung_since > _HANG_INTERVALS * settings.interval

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
        elif clock.reason is not _BUSY:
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
        clock.broken |= clock.reason is not _IDLE or doubted_at > clock.through
        if clock.reason is _IDLE and verdict.through > max(
            disturbed_at, clock.grace_from + grace, now - settings.max_gap
        ):
            _count(clock, verdict.through, settings)
    if clock.reason is not previous and state_of(clock.reason) != state_of(previous):
        clock.state_since = now
    return clock


def _is_starting_up(holder: Holder, devices: Sequence[Device], grace: float, settings: Telemetry, now: float) -> bool:
    """Allocating memory and loading a model are work, but their end is no sign of an outage."""
    if holder.started is None:
        return True
    age = now - holder.started
    if age > grace and age > settings.max_gap:
        return False
    return age < _WARM_UP * grace or all(activity(device.reading) < _LOADING for device in devices)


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


def _distrust_from(verdict: HolderVerdict, forget_after: float, now: float) -> Distrust | None:
    if verdict.reason is Reason.SIGNAL_LOST:
        lost = {signal: when for device in verdict.devices for signal, when in device.lost.items()}
        return Distrust(lost=tuple(sorted(lost)), until=max(lost.values()) + forget_after)
    # That power varies needs no remembering: a few readings show it again.
    contradicted = [d for d in verdict.devices if d.reason is Reason.CONTRADICTION and d.detail != POWER_VARIES]
    if not contradicted:
        return None
    watts = round(min(device.working_watts or 0 for device in contradicted))
    if all(device.reading.card for device in contradicted):
        return Distrust(watts)
    return Distrust(watts, (_CARD,), now + forget_after)


def _without_history(devices: Sequence[Device], witnesses: Witnesses) -> list[Device]:
    """The cards that bear on these devices and cannot judge their own power: what they took for rest may be work."""
    cards = (card for device in devices for card in witnesses.get(device.reading.device, (device,)))
    return [card for card in cards if (card.resting_watts or 0) >= REST_BELOW * (card.working_watts or 0)]


def _missing(name: str, device: Device, witnesses: Witnesses) -> bool:
    if name == _CARD:
        return not device.reading.card and device.reading.device not in witnesses
    return name not in device.reading.values


def _remaining(
    distrust: Distrust, devices: Sequence[Device], witnesses: Witnesses, settings: Telemetry, now: float
) -> Distrust | None:
    """What readings that look idle leave of a distrust. A dip in power does not end it."""
    if now < distrust.until and any(_missing(name, device, witnesses) for name in distrust.lost for device in devices):
        return distrust
    floor = min(REST_BELOW, 1 - settings.thresholds.working_power_margin)
    watts = [card.reading.values.get(Signal.POWER, 0) for card in _without_history(devices, witnesses)]
    if distrust.working_watts and max(watts, default=0) >= floor * distrust.working_watts:
        return Distrust(distrust.working_watts)
    return None


def _objection(
    distrust: Distrust, devices: Sequence[Device], witnesses: Witnesses, settings: Telemetry
) -> tuple[Reason, str] | None:
    if distrust.lost:
        return Reason.SIGNAL_LOST, f"{', '.join(distrust.lost)} vanished from its readings"
    cards = _without_history(devices, witnesses)
    if any(at_working_power(card.reading, distrust.working_watts, settings.thresholds) for card in cards):
        return Reason.CONTRADICTION, "its activity reads 0 while its power stays at the working level"
    return None
