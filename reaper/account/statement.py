"""A period's figures, in hours and money. Its encoded form is the JSON of `gpu-bailiff report`."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date, timedelta
from enum import StrEnum

from msgspec import Struct

from bailiff.policy.model import Accounts
from bailiff.times import HOUR, format_instant
from reaper.account.findings.finding import Finding
from reaper.account.sheet import STATES, Figure, Payer, Row, add_row, date_of, day_at, empty_row, start_of, unpack
from reaper.account.store import StoredLedger

_DIGITS = 9  # a GPU-millisecond still shows


class By(StrEnum):
    NAMESPACE = "namespace"
    OWNER = "owner"
    TEAM = "team"
    MODEL = "model"


class Amounts(Struct, frozen=True):
    held: float
    busy: float
    idle: float
    starting: float
    unknown: float
    underused: float
    won: float


class IfEnforced(Struct, frozen=True, omit_defaults=True):
    """What observe mode left undone."""

    reclaims: int
    regrets: int
    hours: float
    cost: float | None = None


class Line(Struct, frozen=True, rename="camel", omit_defaults=True):
    name: str
    hours: Amounts
    reclaims: int
    regrets: int  # reclaimed workloads that were back within a day
    if_enforced: IfEnforced
    cost: Amounts | None = None


class Statement(Struct, frozen=True, rename="camel"):
    by: By
    start: str
    end: str
    first_day: date
    last_day: date
    time_zone: str
    observed_hours: float  # of the clock, not of GPUs
    unobserved_hours: float
    currency: str | None  # None without prices
    unpriced_models: list[str]
    unreadable_days: list[str]
    rows: list[Line]  # the largest first
    total: Line
    days: list[Line]  # named by their dates; a day that was not observed at all has none
    findings: list[Finding] = []  # those that stand now


ByModel = dict[str, Row]


async def draw_up(ledger: StoredLedger, first: date, last: date, by: By, settings: Accounts, now: float) -> Statement:
    """Raises ApiError and TooNew."""
    groups: dict[str, ByModel] = defaultdict(lambda: defaultdict(empty_row))
    days: dict[str, ByModel] = defaultdict(lambda: defaultdict(empty_row))
    observed, unreadable, column = 0.0, set(), Payer._fields.index(by)
    async for key, packed in ledger.sheets(first, last):
        try:
            sheet = unpack(packed)
        except ValueError:
            unreadable.add(date_of(key))
            continue
        observed += sheet.observed
        day = days[date_of(key)]
        for payer, row in sheet.rows.items():
            add_row(groups[payer[column]][payer.model], row)
            add_row(day[payer.model], row)
    total: ByModel = defaultdict(empty_row)
    for day in days.values():
        for model, row in day.items():
            add_row(total[model], row)

    head, zone = ledger.head, ledger.head.time_zone
    prices = {model: price_of(model, settings.prices) for model in total} if settings.prices else None
    # Time that a running reaper has yet to write is not unobserved. The time since a stopped one's last write is.
    end = min(start_of(last + timedelta(1), zone), head.through if now <= head.through + head.valid_for else now)
    start = max(start_of(first, zone), ledger.began)
    if start < end:
        dated = [day_at(start, zone), min(last, day_at(end, zone)), *map(date.fromisoformat, days)]
        first, last = min(dated), max(dated)
    else:
        start = end
    rows = [_line(name, figures, prices) for name, figures in groups.items()]
    return Statement(
        by,
        format_instant(start),
        format_instant(end),
        first,
        last,
        zone,
        _hours(observed),
        _hours(max(0, round(end - start - observed, 2))),
        settings.currency if settings.prices else None,
        sorted(model for model, price in (prices or {}).items() if price is None),
        sorted(unreadable),
        sorted(rows, key=lambda line: (-line.hours.held, line.name)),
        _line("total", total, prices),
        [_line(name, days[name], prices) for name in sorted(days)],
    )


def _hours(seconds: float) -> float:
    return round(seconds / HOUR, _DIGITS)


def _amounts(row: Row) -> Amounts:
    states = [_hours(row[state]) for state in STATES]
    busy, idle, starting, unknown = states
    held = round(sum(states), _DIGITS)
    return Amounts(held, busy, idle, starting, unknown, _hours(row[Figure.UNDERUSED]), _hours(row[Figure.WON]))


def _line(name: str, figures: ByModel, prices: Mapping[str, float | None] | None) -> Line:
    plain, priced = empty_row(), empty_row()
    for model, row in figures.items():
        add_row(plain, row)
        add_row(priced, row, (prices or {}).get(model) or 0)
    if_enforced = IfEnforced(
        round(plain[Figure.WOULD_RECLAIM]),
        round(plain[Figure.WOULD_REGRET]),
        _hours(plain[Figure.WOULD_WIN]),
        None if prices is None else _hours(priced[Figure.WOULD_WIN]),
    )
    cost = None if prices is None else _amounts(priced)
    return Line(name, _amounts(plain), round(plain[Figure.RECLAIMS]), round(plain[Figure.REGRETS]), if_enforced, cost)


def price_of(model: str, prices: Mapping[str, float]) -> float | None:
    """The price whose key is part of the model's name, ignoring case. The longest key wins: A100 before A10."""
    parts = [part for part in prices if _plain(part) in _plain(model)]
    return prices[max(parts, key=len)] if parts else prices.get("*")


def _plain(text: str) -> str:
    return text.lower().replace(" ", "-")
