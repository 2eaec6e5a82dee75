"""Scrapes the exporters themselves."""

import asyncio
import random
import time
from collections.abc import Callable, Collection, Mapping

import aiohttp

from bailiff.policy.model import Telemetry
from reaper.model.readings import Snapshot
from reaper.observe.telemetry.exposition import PageParser
from reaper.observe.telemetry.http import Access, FetchError, access_for, fetch
from reaper.observe.telemetry.targets import Target, endpoints

MAX_PAGE_BYTES = 4 * 2**20
_AT_ONCE = 32  # with the page limit, this bounds memory
_NO_EXPORTER = "no dcgm-exporter is running there, nor any other exporter of GPU metrics"


class DirectSource:
    def __init__(self, session: aiohttp.ClientSession, credentials: Callable[[], Mapping[str, str]]) -> None:
        self._session, self._credentials = session, credentials
        self._parsers: dict[Target, PageParser] = {}
        self._failed: set[Target] = set()

    async def read(self, settings: Telemetry, targets: list[Target], nodes: Collection[str]) -> Snapshot:
        snapshot = Snapshot()
        self._parsers = {t: self._parsers.get(t) or PageParser(t.node, per_container=not t.is_dcgm) for t in targets}
        self._failed &= self._parsers.keys()
        # Exporters that hang must not use up the sweep before the healthy ones are asked.
        queue = self._one_for_each_node([target for target in targets if target.node in nodes])
        queue.sort(key=lambda target: target not in self._failed or random.random())
        seconds = min(10, max(1, settings.interval / 3))
        give_up = time.monotonic() + max(settings.interval, seconds)
        by_kind, credentials = endpoints(settings), self._credentials()

        async def scrape(target: Target) -> None:
            if time.monotonic() > give_up:
                raise FetchError("the sweep runs out of time before its turn")
            access = access_for(by_kind[target.kind].auth, credentials) if target.is_dcgm else Access()
            asked = time.time()
            page = await fetch(self._session, target.url, access, seconds=seconds, max_bytes=MAX_PAGE_BYTES)
            snapshot.readings += self._parsers[target].parse(page, asked)

        async def work() -> None:
            while queue:
                target = queue.pop()
                try:
                    await scrape(target)
                    self._failed.discard(target)
                except (FetchError, ValueError) as error:
                    self._failed.add(target)
                    snapshot.faults[target.node] = f"scraping {target.name} fails: {error}"

        await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
        for node in set(nodes) - {target.node for target in targets}:
            snapshot.faults[node] = _NO_EXPORTER
        return snapshot

    def _one_for_each_node(self, targets: list[Target]) -> list[Target]:
        """Two dcgm-exporters with different fields would look like one whose fields come and go."""
        best_last = sorted(targets, key=lambda target: (target not in self._failed, target.name))
        return list({(t.node, t.kind) if t.is_dcgm else t: t for t in best_last}.values())
