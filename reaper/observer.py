"""Asks the configured source, and moves the clocks on."""

import time
from collections.abc import Collection, Iterable

import aiohttp

from bailiff.policy.model import Policy
from reaper.evidence.ledger import Ledger
from reaper.inventory import Inventory
from reaper.telemetry.direct import DirectSource
from reaper.telemetry.prometheus import PrometheusSource
from reaper.telemetry.readings import Source
from reaper.workloads import Workload


class Observer:
    def __init__(self, session: aiohttp.ClientSession, inventory: Inventory, ledger: Ledger) -> None:
        self._inventory, self._ledger = inventory, ledger
        self._sources: dict[str, Source] = {
            "dcgm-exporter": DirectSource(session, inventory.credentials),
            "prometheus": PrometheusSource(session, inventory.credentials),
        }

    async def observe(self, workloads: Iterable[Workload], nodes: Collection[str], policy: Policy) -> float:
        """Returns the time that the clocks now stand at."""
        source = self._sources[policy.telemetry.source]
        snapshot = await source.read(policy.telemetry, self._inventory.targets(policy), nodes)
        now = time.time()
        self._ledger.record(snapshot, nodes, policy, now)
        for workload in workloads:
            for member in workload.members:
                self._ledger.advance(member.holder, member.idle.startup_grace, policy, now, member.idle.thresholds)
        return now
