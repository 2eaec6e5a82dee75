"""What the reaper publishes about itself: its state, its summary and the time of its last sweep."""

from collections.abc import Awaitable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from bailiff import names
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.lease import NOTED_AT
from bailiff.kube.objects import Data, Unstructured
from bailiff.kube.resources import LEASES
from bailiff.times import parse_instant
from reaper.model.reclaims import Reclaim, State
from reaper.store.state import PATH, decode_state
from reaper.store.summary import EVERY_SWEEPS, Summary, decode_summary

T = TypeVar("T")
U = TypeVar("U")

_LEASE_LAG = 5.0  # a sweep's time is in whole seconds, and is written with the next renewal


class LastSweep(NamedTuple):
    seen_at: float | None = None
    silent: bool | None = None  # None where the caller cannot tell


@dataclass(frozen=True)
class Published:
    state: State | None = None
    summary: Summary | None = None  # only while it is recent
    last_sweep: LastSweep = field(default_factory=LastSweep)
    state_forbidden: bool = False
    lease_forbidden: bool = False

    @cached_property
    def last_reclaims(self) -> Mapping[str, Reclaim]:
        """The last that did not fail, by the UID of its top and by that of its group."""
        made = (each for each in (self.state.reclaims if self.state else ()) if each.outcome != "failed")
        return {key: each for each in made for key in (each.uid, each.group) if key}


async def unless_forbidden(read: Awaitable[T], otherwise: U) -> T | U:
    try:
        return await read
    except ApiError as error:
        if error.status != 403:
            raise
        return otherwise


async def read_published(kube: Kube, interval: float, now: float) -> Published:
    """As much of it as the caller may read."""
    stored = await unless_forbidden(kube.find(PATH, Data), Data())
    lease = await unless_forbidden(kube.find(LEASES.path(names.NAMESPACE, names.REAPER), Unstructured), Unstructured())
    state_forbidden, lease_forbidden = stored == Data(), lease == Unstructured()
    last_sweep = last_sweep_of(lease, decode_summary(stored.data) if stored else None, interval, now)
    if state_forbidden and lease and not last_sweep.seen_at:  # a sign of it may be where the caller cannot look
        last_sweep = LastSweep()
    return Published(*decode_reaper(stored, now), last_sweep, state_forbidden, lease_forbidden)


def decode_reaper(configmap: Data | None, now: float) -> tuple[State | None, Summary | None]:
    """Its state, and its summary if that is recent."""
    data, state = configmap.data if configmap else {}, None
    with suppress(ValueError, RecursionError):
        state = decode_state(data)
    summary = decode_summary(data)
    return state, summary if summary and now - summary.at <= summary.valid_for else None


def last_sweep_of(lease: Unstructured | None, summary: Summary | None, interval: float, now: float) -> LastSweep:
    """When the reaper last swept. Its Lease records every sweep; failing that, its summary records some of them."""
    with suppress(ValueError):
        swept_at = parse_instant(lease.metadata.annotations.get(NOTED_AT, "") if lease else "")
        seen_at = max(swept_at, summary.at) if summary else swept_at
        return LastSweep(seen_at, now - seen_at > 2 * interval + _LEASE_LAG)
    if summary:
        return LastSweep(summary.at, now - summary.at > (EVERY_SWEEPS + 2) * interval + _LEASE_LAG)
    return LastSweep(None, True)
