"""What a backtest's figures rest on: the history that there was, and the timeouts that the draft gave."""

from collections.abc import Iterable, Mapping, Sized

from bailiff.overrides import TimeoutInForce
from bailiff.times import format_duration
from bailiffctl.status.rows import Row


class Applied(Row):
    timeout: str
    source: str
    pods: int  # with a calendar, a pod can count under several


class Coverage:
    def __init__(self, max_gap: float) -> None:
        self.first = self.last = self.seconds = 0.0
        self._max_gap = max_gap

    def add(self, times: Iterable[float]) -> None:
        """Those of readings, in order."""
        for at in times:
            if 0 < (gap := at - self.last) <= self._max_gap:
                self.seconds += gap
            self.first, self.last = self.first or at, max(self.last, at)


def applied(pods_under: Mapping[TimeoutInForce, Sized]) -> list[Applied]:
    """The commonest first."""
    found = (Applied(format_duration(t.seconds), t.source, len(pods)) for t, pods in pods_under.items())
    return sorted(found, key=lambda each: (-each.pods, each.source))
