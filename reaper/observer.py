"""Asks the configured source and moves the clocks on, then looks for signs of life where the GPUs are idle."""

import asyncio
import time
from collections.abc import Collection, Iterable

import aiohttp

from bailiff.policy.model import Policy
from reaper.evidence.ledger import Ledger
from reaper.hubs.client import Hubs
from reaper.inventory import Inventory
from reaper.owners.methods import Method
from reaper.signs.cadvisor import Cadvisor
from reaper.signs.cpu import CpuSource
from reaper.signs.jupyterhub import HubSource
from reaper.signs.kubeflow import KubeflowSource
from reaper.signs.life import Life, SignSource, Standing, together
from reaper.signs.metrics_api import MetricsApi
from reaper.telemetry.direct import DirectSource
from reaper.telemetry.prometheus import PrometheusSource
from reaper.telemetry.readings import Source
from reaper.workloads import Workload


class Observer:
    def __init__(self, session: aiohttp.ClientSession, inventory: Inventory, ledger: Ledger) -> None:
        self.lives: dict[str, Life] = {}  # by workload UID
        self.standings: dict[str, Standing] = {}  # by the name of each source of signs
        self.hubs = Hubs(session, inventory.credentials)
        self._inventory, self._ledger = inventory, ledger
        self._sources: dict[str, Source] = {
            "dcgm-exporter": DirectSource(session, inventory.credentials),
            "prometheus": PrometheusSource(session, inventory.credentials, repeats=False),
        }
        self._signs: list[SignSource] = [
            CpuSource(inventory.kube, [Cadvisor(session, inventory.credentials), MetricsApi(inventory.kube)]),
            KubeflowSource(),
            HubSource(self.hubs),
        ]

    async def observe(self, workloads: Iterable[Workload], nodes: Collection[str], policy: Policy) -> float:
        """Returns the time that the clocks now stand at."""
        source = self._sources[policy.telemetry.source]
        snapshot = await source.read(policy.telemetry, self._inventory.targets(policy), nodes)
        now, ledger, idle = time.time(), self._ledger, []
        ledger.record(snapshot, nodes, policy, now)
        for workload in workloads:
            for member in workload.members:
                ledger.advance(member.holder, member.idle.startup_grace, policy, now, member.idle.thresholds)
            clocks = (ledger.clocks[uid] for uid in workload.holder_uids)
            if isinstance(workload.method, Method) and all(clock.idle_since is not None for clock in clocks):
                idle.append(workload)
        surveys = await asyncio.gather(*(signs.read(idle, policy, now) for signs in self._signs))
        self.lives |= {w.uid: together(s.lives[w.uid] for s in surveys if w.uid in s.lives) for w in idle}
        self.standings |= {standing.name: standing for survey in surveys for standing in survey.standings}
        return now

    def forget_signs(self) -> None:
        """For the start of a sweep. Within one, the gate asks about single workloads again."""
        self.lives, self.standings = {}, {}
