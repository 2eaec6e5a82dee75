"""Runs every pattern over each sweep."""

from collections.abc import Callable, Mapping, Sequence

from reaper import metrics
from reaper.findings.cpu_only import CPUOnly
from reaper.findings.never_reclaimed import NEVER_RECLAIMED, NeverReclaimed
from reaper.findings.oversized import Oversized
from reaper.findings.scene import Found, Pattern, Scene
from reaper.findings.suspected_hang import SuspectedHang
from reaper.findings.unused_cards import UnusedCards

PATTERNS: dict[str, Callable[[], Pattern]] = {
    "UnusedCards": UnusedCards,
    "Oversized": Oversized,
    "CPUOnly": CPUOnly,
    "SuspectedHang": SuspectedHang,
}

Standing = Mapping[str, Sequence[Found]]  # by the finding's name


class Finder:
    def __init__(self) -> None:
        self._patterns: dict[str, Pattern] = {}
        self.never_reclaimed = NeverReclaimed()  # it counts up to maxTimeout, so it is kept across gaps and leaders

    def find(self, scene: Scene, *, after_a_gap: bool = False) -> Standing:
        if after_a_gap or not self._patterns:
            self._patterns = {name: make() for name, make in PATTERNS.items()}
            self._patterns[NEVER_RECLAIMED] = self.never_reclaimed
        standing = {name: list(pattern.find(scene)) for name, pattern in self._patterns.items()}
        for name, found in standing.items():
            metrics.FINDINGS.labels(name).set(len(found))
        return standing


def unused_cards(standing: Standing) -> dict[str, float]:
    """The number of cards that the findings call unused, by pod UID."""
    return {uid: cards for found in standing.values() for each in found for uid, cards in each.unused.items()}
