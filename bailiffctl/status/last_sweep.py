"""Whether the reaper still sweeps."""

from contextlib import suppress
from typing import NamedTuple

from bailiff.kube.lease import NOTED_AT
from bailiff.kube.objects import Unstructured
from bailiff.times import parse_instant
from reaper.store.summary import EVERY_SWEEPS, Summary

_LEASE_LAG = 5.0  # a sweep's time is in whole seconds, and is written with the next renewal


class LastSweep(NamedTuple):
    seen_at: float | None = None
    silent: bool | None = None  # None where the caller cannot tell


def last_sweep_of(lease: Unstructured | None, summary: Summary | None, interval: float, now: float) -> LastSweep:
    """When the reaper last swept. Its Lease records every sweep; failing that, its summary records some of them."""
    with suppress(ValueError):
        swept_at = parse_instant(lease.metadata.annotations.get(NOTED_AT, "") if lease else "")
        seen_at = max(swept_at, summary.at) if summary else swept_at
        return LastSweep(seen_at, now - seen_at > 2 * interval + _LEASE_LAG)
    if summary:
        return LastSweep(summary.at, now - summary.at > (EVERY_SWEEPS + 2) * interval + _LEASE_LAG)
    return LastSweep(None, True)
