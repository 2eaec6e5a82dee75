"""Durations and instants. Both are float seconds; instants count from the Unix epoch."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

import durationpy

from bailiff.text import quoted

NEVER = math.inf
MINUTE = 60.0
HOUR = 3600.0
DAY = 86400.0
LONGEST = 36500 * DAY
LAST_INSTANT = datetime(9999, 1, 1, tzinfo=UTC).timestamp()  # leaves room to round up

# durationpy alone would also take "-1h", and read "1mm" as 30 days.
DURATION = re.compile(r"0|(?:[0-9]{1,9}(?:\.[0-9]{1,9})?(?:ms|[smhdw])){1,6}")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)", re.ASCII)


def parse_duration(text: str) -> float:
    if not DURATION.fullmatch(text.strip()):
        raise ValueError(f"{quoted(text)} is not a duration: write a number and a unit, such as 90m, 1h30m or 2d")
    try:
        seconds: float = durationpy.from_str(text.strip()).total_seconds()
    except ValueError:  # too large for a timedelta
        seconds = NEVER
    if seconds > LONGEST:
        raise ValueError(f"{quoted(text)} is more than 100 years")
    return seconds


@lru_cache(maxsize=256)
def parse_timeout(text: str) -> float:
    """A duration above zero, or NEVER."""
    if text.strip() == "never":
        return NEVER
    if (seconds := parse_duration(text)) <= 0:
        raise ValueError(f"{quoted(text)} is no time at all: write a duration such as 90m, 1h30m or 2d")
    return seconds


@lru_cache(maxsize=256)
def format_duration(seconds: float) -> str:
    if seconds == NEVER:
        return "never"
    left, parts = round(seconds * 1000), []
    units = [("d", 86_400_000)] if seconds >= 2 * DAY else []
    for unit, size in [*units, ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)]:
        count, left = divmod(left, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def parse_instant(text: str) -> float:
    cleaned = text.strip().upper()
    try:
        if _INSTANT.fullmatch(cleaned):
            return min(datetime.fromisoformat(cleaned).astimezone(UTC).timestamp(), LAST_INSTANT)
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{quoted(text)} is not an RFC 3339 time: write it like 2030-01-31T18:00:00Z")


def format_instant(instant: float) -> str:
    return datetime.fromtimestamp(instant, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


_ZONE: ContextVar[tzinfo] = ContextVar("zone", default=UTC)


@contextmanager
def times_in(zone: str) -> Iterator[None]:
    """Within this, every sentence gives its times in that zone, whichever stage words it."""
    token = _ZONE.set(ZoneInfo(zone))
    try:
        yield
    finally:
        _ZONE.reset(token)


def moment(instant: float) -> str:
    return datetime.fromtimestamp(math.ceil(instant), _ZONE.get()).strftime("%b %d %H:%M:%S %Z")
