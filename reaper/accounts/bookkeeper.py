"""The account stage of one leader's sweeps."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bailiff.kube.client import Kube
from bailiff.policy.model import Policy
from reaper import metrics
from reaper.evidence.clock import freshness
from reaper.evidence.ledger import Ledger
from reaper.inventory import Inventory
from reaper.lifecycle.state import Verdict
from reaper.reporter import Reporter
from reaper.state import StateStore
from reaper.workloads import Workload


class Sweep(NamedTuple):
    now: float
    policy: Policy
    workloads: Sequence[Workload]
    verdicts: Mapping[str, Verdict]  # by workload UID


class Bookkeeper:
    def __init__(
        self, kube: Kube, inventory: Inventory, evidence: Ledger, store: StateStore, reporter: Reporter
    ) -> None:
        self._evidence = evidence
        self._swept_at = 0.0

    async def take_over(self, leader: str, now: float) -> None:
        self._swept_at = now

    async def account(self, sweep: Sweep) -> None:
        elapsed = min(max(0, sweep.now - self._swept_at), freshness(sweep.policy.telemetry))
        reasons = (verdict.reason for verdict in sweep.verdicts.values())
        metrics.count_fleet(sweep.workloads, self._evidence.clocks, reasons, elapsed)
        self._swept_at = sweep.now

    async def close(self) -> None:
        """At shutdown, while this replica still leads."""
