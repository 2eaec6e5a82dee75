"""Slow writes must not cost evidence: however long the rest of a sweep takes, the GPUs are read at each interval."""

import asyncio
import time
from collections.abc import Collection, Iterable, Sequence
from typing import NoReturn

import aiohttp

from bailiff.policy.model import Policy
from reaper.evidence.ledger import Ledger
from reaper.inventory import Inventory
from reaper.observer import Observer
from reaper.signs.life import Life, together
from reaper.workloads import Workload

_LATE = 1.25  # intervals; a sweep that is on time does its own reading


class Vigil(Observer):
    def __init__(self, session: aiohttp.ClientSession, inventory: Inventory, ledger: Ledger) -> None:
        super().__init__(session, inventory, ledger)
        self._turn = asyncio.Lock()
        self._fleet: tuple[Sequence[Workload], Collection[str]] | None = None
        self._read_at = 0.0
        self._between: dict[str, Life] = {}  # by workload UID: the signs and doubts since the last sweep's own reading

    async def observe(self, workloads: Iterable[Workload], nodes: Collection[str], policy: Policy) -> float:
        async with self._turn:
            return await super().observe(workloads, nodes, policy)

    async def observe_fleet(self, workloads: Sequence[Workload], nodes: Collection[str], policy: Policy) -> float:
        async with self._turn:
            self._fleet, self._read_at = (workloads, nodes), time.monotonic()
            self.forget_signs()
            now = await super().observe(workloads, nodes, policy)
            self._read_at = max(self._read_at, time.monotonic() - policy.telemetry.interval / 2)
        for uid in self._between.keys() & self.lives.keys():
            self.lives[uid] = together([self.lives[uid], self._between[uid]])
        self._between = {}
        return now

    async def keep(self, policy: Policy) -> NoReturn:
        """Runs beside a sweep."""
        interval = policy.telemetry.interval
        while True:
            await asyncio.sleep(interval / 4)
            async with self._turn:
                if self._fleet and time.monotonic() - self._read_at > _LATE * interval:
                    started = time.monotonic()
                    await super().observe(*self._fleet, policy)
                    # Where reading takes long, the writes still get their share of the time.
                    self._read_at = max(started, time.monotonic() - interval / 2)
                    for uid, life in self.lives.items():
                        self._between[uid] = together([life, self._between.get(uid, Life())])
