"""One day's figures, and their stored form."""

from collections.abc import Mapping
from datetime import date, datetime, time
from enum import IntEnum
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from reaper.model.documents import MutableStored, compress, decompress

OTHERS, UNKNOWN, NO_TEAM = "(others)", "unknown", "(none)"
MAX_BYTES = 192 * 1024
_MAX_ROWS = 20_000  # users write owners and teams, so nothing else bounds them


class Payer(NamedTuple):
    namespace: str
    owner: str
    team: str
    model: str


class Figure(IntEnum):
    """The index of each figure in a row: first GPU-seconds, then numbers of workloads."""

    BUSY = 0
    IDLE = 1
    STARTING = 2
    UNKNOWN = 3
    UNDERUSED = 4
    WON = 5
    WOULD_WIN = 6
    RECLAIMS = 7
    REGRETS = 8
    WOULD_RECLAIM = 9
    WOULD_REGRET = 10


STATES = (Figure.BUSY, Figure.IDLE, Figure.STARTING, Figure.UNKNOWN)
Entries = dict[tuple[Payer, Figure], float]
Row = list[float]


def empty_row() -> Row:
    return [0.0] * len(Figure)


def add_row(total: Row, row: Row, factor: float = 1) -> None:
    total[:] = [old + factor * new for old, new in zip(total, row, strict=True)]


class Sheet(MutableStored):
    observed: float = 0  # seconds
    rows: dict[Payer, Row] = {}
    later_figures: dict[str, dict[Payer, float]] = {}  # the columns that only a later release knows

    def add(self, entries: Mapping[tuple[Payer, Figure], float], factor: float = 1) -> None:
        rows = self.rows
        for (payer, figure), amount in entries.items():
            if (row := rows.get(payer)) is None:
                row = rows.setdefault(payer if len(rows) < _MAX_ROWS else _nameless(payer), empty_row())
            row[figure] += amount * factor

    def copy(self) -> "Sheet":
        return replace(self, rows={payer: row.copy() for payer, row in self.rows.items()})


class _Columns(MutableStored):
    """Columns compress far better than rows."""

    observed: float
    names: dict[str, list[str]]
    figures: dict[str, list[float]]


def key_of(date: str, opened: float) -> str:
    """A date can have several sheets, if the time zone or the clock was changed."""
    return f"{date}.{round(1000 * opened)}"


def date_of(key: str) -> str:
    return key.partition(".")[0]


def opened_at(key: str) -> float:
    return int(key.partition(".")[2]) / 1000


def pack(sheet: Sheet) -> bytes:
    """Compresses the sheet to MAX_BYTES or less. If need be, the smallest rows are merged, which keeps the totals."""
    rows, named = sheet.rows, len(sheet.rows)
    while len(packed := compress(_columns(sheet, rows))) > MAX_BYTES:
        named = int(0.9 * named * MAX_BYTES / len(packed))
        rows = _folded(sheet.rows, named)
    return packed


def unpack(packed: bytes) -> Sheet:
    """Raises ValueError."""
    columns = decompress(packed, _Columns)
    try:
        payers = [Payer(*each) for each in zip(*(columns.names[name] for name in Payer._fields), strict=True)]
        rows = zip(*[columns.figures.pop(figure.name.lower()) for figure in Figure], strict=True)
    except KeyError as error:
        raise ValueError(f"the column {error} is missing") from None
    later = {name: dict(zip(payers, column, strict=True)) for name, column in columns.figures.items()}
    return Sheet(columns.observed, dict(zip(payers, map(list, rows), strict=True)), later, unknown=columns.unknown)


def _columns(sheet: Sheet, rows: Mapping[Payer, Row]) -> _Columns:
    payers = sorted(rows)
    names = {name: [payer[index] for payer in payers] for index, name in enumerate(Payer._fields)}
    columns = zip(Figure, zip(*(rows[payer] for payer in payers), strict=True), strict=False)
    figures: dict[str, list[float]] = {figure.name.lower(): [] for figure in Figure}
    for figure, column in columns:
        figures[figure.name.lower()] = [round(x, 3) if 0 < x < 1000 else round(x) for x in column]
    figures |= {name: [column.get(payer, 0) for payer in payers] for name, column in sheet.later_figures.items()}
    return _Columns(sheet.observed, names, figures, unknown=sheet.unknown)


def _nameless(payer: Payer) -> Payer:
    return Payer(payer.namespace, OTHERS, OTHERS, payer.model)


def _folded(rows: Mapping[Payer, Row], named: int) -> dict[Payer, Row]:
    folded: dict[Payer, Row] = {}
    for rank, payer in enumerate(sorted(rows, key=lambda payer: -sum(rows[payer]))):
        name = payer if rank < named else _nameless(payer) if named else Payer(OTHERS, OTHERS, OTHERS, OTHERS)
        add_row(folded.setdefault(name, empty_row()), rows[payer])
    return folded


def day_at(instant: float, zone: str) -> date:
    return datetime.fromtimestamp(instant, ZoneInfo(zone)).date()


def start_of(day: date, zone: str) -> float:
    return datetime.combine(day, time(), ZoneInfo(zone)).timestamp()
