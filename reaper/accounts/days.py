"""The ledger's days, which are those of the policy's time zone."""

from datetime import date, datetime, time
from zoneinfo import ZoneInfo


def day_at(instant: float, zone: str) -> date:
    return datetime.fromtimestamp(instant, ZoneInfo(zone)).date()


def start_of(day: date, zone: str) -> float:
    return datetime.combine(day, time(), ZoneInfo(zone)).timestamp()
