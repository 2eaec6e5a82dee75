"""What a backtest's figures rest on: the history that there was, and the timeouts that the draft gave."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from bailiff.overrides import TimeoutInForce
from bailiff.policy.model import Policy
from bailiff.times import format_duration
from bailiffctl.backtest.replay import Replay
from bailiffctl.report import Row
from reaper.owners.methods import Method
from reaper.workloads import Workload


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


class TallyingReplay(Replay):
    def __init__(self, policy: Policy, timeouts: list[float]) -> None:
        super().__init__(policy, timeouts)
        self._pods_under: dict[TimeoutInForce, set[str]] = defaultdict(set)

    @property
    def applied(self) -> list[Applied]:
        """The commonest first. Exempt pods are left out."""
        found = (Applied(format_duration(t.seconds), t.source, len(pods)) for t, pods in self._pods_under.items())
        return sorted(found, key=lambda each: -each.pods)

    def _workloads(self, *arguments: Any, **keywords: Any) -> list[Workload]:
        draft, *_ = workloads = super()._workloads(*arguments, **keywords)
        if isinstance(draft.method, Method):
            self._pods_under[draft.timeout].update(member.holder.uid for member in draft.members)
        return workloads
