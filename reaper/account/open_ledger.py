"""The part of the ledger that still changes. It is stored in one write, with the time that it reaches.

That is why nothing counts twice: whoever goes on from a stored copy adds only what came after `through`.
"""

from datetime import date
from typing import NamedTuple

from bailiff.times import HOUR
from reaper.account.sheet import Entries, Payer, Sheet, date_of, day_at, key_of, pack, start_of
from reaper.model.documents import MutableStored

_MAX_SKEW = HOUR  # between replicas. A ledger that is further ahead was written under a wrong clock.


class Place(NamedTuple):
    page: int
    size: int


class Win(MutableStored, rename="camel", omit_defaults=True):
    """A reclaim that is being followed."""

    at: float
    kind: str
    name: str
    uid: str
    payer: Payer
    gpus: float
    path: str  # of what is left of the workload; empty if the reclaim itself removed it
    counted: bool = False
    freed: bool = False
    unconfirmed: float = 0  # GPU-seconds since the workload was last seen to be still released
    checked_at: float = 0


class Head(MutableStored, rename="camel"):
    through: float
    reclaims_through: float
    time_zone: str = "UTC"
    valid_for: float = 0  # seconds within which a running reaper writes again
    open: str = ""  # the key of the sheet that is being added to
    filed: dict[str, Place] = {}  # by the sheet's key
    wins: list[Win] = []
    trials: dict[str, int] = {}  # by short workload UID: when observe mode would have reclaimed it
    digest_week: date | None = None  # the Monday of the week in which the last digest was due


class OpenLedger:
    def __init__(self, head: Head, sheet: Sheet | None = None, closed: dict[str, bytes] | None = None) -> None:
        self.head, self.sheet = head, sheet or Sheet()
        self.closed = closed or {}  # past days' sheets, by key, until they are moved to the archive

    def book(self, cards: Entries, start: float, end: float, zone: str) -> float:
        """Counts `cards` as held from `start` to `end`. Returns how many of those seconds were new."""
        head = self.head
        if head.through > end + _MAX_SKEW:
            head.through = head.reclaims_through = start
        start = min(end, max(start, head.through))
        midnight = max(start, start_of(day_at(end, zone), zone))
        for since, until in ((start, midnight), (midnight, end)):
            if until > since or not head.open:
                self._turn_to(day_at(since, zone).isoformat(), since)
                self.sheet.add(cards, until - since)
                self.sheet.observed += until - since
        head.through, head.time_zone = max(end, head.through), zone
        return end - start

    def _turn_to(self, day: str, now: float) -> None:
        if date_of(self.head.open) != day:
            if self.head.open:
                self.closed[self.head.open] = pack(self.sheet)
            self.head.open, self.sheet = key_of(day, now), Sheet()
