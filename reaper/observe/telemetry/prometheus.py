"""Reads the exporters' series from Prometheus, or from a server that speaks its API."""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import aiohttp
import msgspec

from bailiff.policy.model import Prometheus, Telemetry, any_glob
from reaper.model.readings import Reading, Snapshot
from reaper.observe.telemetry import promql
from reaper.observe.telemetry.http import FetchError
from reaper.observe.telemetry.promql import Dialect, QueryClient, Sample, batches
from reaper.observe.telemetry.samples import NODE_LABELS, ByNode, KnownLabels, NodeOf, Tally, new_readings
from reaper.observe.telemetry.series import METRICS
from reaper.observe.telemetry.targets import Target
from reaper.observe.telemetry.tracks import Tracks

T = TypeVar("T")

MAX_REPLY_BYTES = promql.MAX_REPLY_BYTES
MAX_CLOCK_SKEW = 10.0
_AT_ONCE = 3


class Series(msgspec.Struct, gc=False):
    metric: dict[str, str]
    values: list[tuple[float, str]]


class Memory:
    """What one read leaves for the next."""

    def __init__(self) -> None:
        self.names: set[str] = set()  # that had series
        self.labels = KnownLabels()


class PrometheusClient(QueryClient):
    def __init__(
        self,
        session: aiohttp.ClientSession,
        settings: Prometheus,
        credentials: Mapping[str, str],
        seconds: float,
        dialect: Dialect | None = None,
        memory: Memory | None = None,
        *,
        compressed: bool = True,
    ) -> None:
        super().__init__(session, settings, credentials, seconds, dialect, compressed=compressed)
        self._memory = memory or Memory()

    async def readings(
        self,
        end: float,
        seconds: float,
        node_of: NodeOf,
        metrics: Iterable[str] | None = None,
        matchers: Sequence[str] = ("",),
    ) -> list[Reading]:
        """Every sample in the window, at its true time, which only a raw range selector gives.

        Without `metrics`, those of every name that the server has. Each of the `matchers` is asked for in turn.
        """
        return new_readings(await self.tracks(end, seconds, node_of, metrics, matchers), {})[0]

    async def tracks(
        self,
        end: float,
        seconds: float,
        node_of: NodeOf,
        metrics: Iterable[str] | None = None,
        matchers: Sequence[str] = ("",),
    ) -> ByNode:
        """As `readings`, but still as text."""
        tracks, memory = Tracks(), self._memory

        async def read(names: Iterable[str]) -> None:
            queue = [(name, matcher) for name in names for matcher in matchers]

            async def work() -> None:
                while queue:
                    name, matcher = queue.pop()
                    expression = f"{self.series(name, matcher)}[{math.ceil(seconds)}s]"
                    tracks.add(name, await self.instant(expression, end, partial(tracks.sift, name)))

            for outcome in await asyncio.gather(*(work() for _ in range(_AT_ONCE)), return_exceptions=True):
                if outcome:
                    raise outcome

        if metrics is None:
            await read(known := memory.names)
            # Looked for in every read: the name that has just appeared may be the only one that shows work.
            await read(await self.names_to_ask(METRICS.keys() - known, end, seconds))
            memory.names = tracks.names
        else:
            await read(metrics)
        return memory.labels.by_node(tracks, node_of)

    async def names_to_ask(self, names: Iterable[str], end: float, seconds: float) -> list[str]:
        """Leaves out, many at a time, names that have no sample in the window."""
        if self.lags:
            return sorted(names)
        terms = {f"count_over_time({self.series(name)}[{math.ceil(seconds)}s])": name for name in sorted(names)}
        found = []
        for batch in batches(terms):
            if await self.query(f"count({' or '.join(batch)})", list[Sample], end):
                found += [terms[term] for term in batch]
        return found


class PrometheusSource:
    """Its reads overlap. `repeats=False` is for a reader that remembers, and leaves out what that has been given."""

    def __init__(
        self, session: aiohttp.ClientSession, credentials: Callable[[], Mapping[str, str]], *, repeats: bool = True
    ) -> None:
        self._session, self._credentials, self._repeats = session, credentials, repeats
        self._read_up_to: dict[str, float] = {}  # by node
        self._tallies: dict[str, Tally] = {}  # by node
        self._dialect, self._memory = Dialect(), Memory()

    async def read(self, settings: Telemetry, targets: list[Target], nodes: Collection[str]) -> Snapshot:
        seconds = max(5, settings.interval)
        try:
            async with asyncio.timeout(2 * seconds):
                client = self._client(settings.prometheus, seconds)
                asked = time.time()
                now = await client.now()
                if not asked - MAX_CLOCK_SKEW < now < time.time() + MAX_CLOCK_SKEW:
                    raise FetchError(f"its clock differs from ours by more than {MAX_CLOCK_SKEW:g}s")
                # Back to the last answer, so that no sample is skipped, and further for those that arrive late.
                since = min((self._read_up_to.get(node, now) for node in nodes), default=now)
                window = min(settings.max_gap, max(0, now - since)) + settings.interval + settings.collect_interval
                tracks = await client.tracks(now, window, _node_finder(settings, targets, nodes))
            readings, tallies = new_readings(tracks, {} if self._repeats else self._tallies)
        except (FetchError, TimeoutError) as error:
            return Snapshot(fault=f"querying Prometheus fails: {str(error) or 'it does not answer in time'}")
        recent = {node: at for node, at in self._read_up_to.items() if now - at <= settings.max_gap}
        self._read_up_to = recent | dict.fromkeys(nodes, now)
        self._tallies = {node: tally for node, tally in self._tallies.items() if node in recent} | tallies
        return Snapshot(readings, exhaustive=False)

    def _client(self, server: Prometheus, seconds: float) -> PrometheusClient:
        # Plain HTTP stays within the cluster, where packing and unpacking replies costs more than sending them.
        far, secrets = not str(server.url).startswith("http:"), self._credentials()
        return PrometheusClient(self._session, server, secrets, seconds, self._dialect, self._memory, compressed=far)


def _node_finder(settings: Telemetry, targets: list[Target], nodes: Collection[str]) -> NodeOf:
    by_address = {target.address: target.node for target in targets}
    by_name = {target.name: target.node for target in targets}

    def node_of(labels: Mapping[str, str]) -> str:
        node = by_address.get(labels.get("instance", "").rpartition(":")[0].strip("[]"))
        if node is None:
            # With a renamed label, `namespace` says where the series was scraped, and tenants are not believed.
            if "exported_namespace" in labels and not any_glob(
                settings.exporter.namespaces, labels.get("namespace", "")
            ):
                return ""
            named = (by_name.get(labels[key], labels[key]) for key in NODE_LABELS if key in labels)
            node = next((name for name in named if name in nodes), "")
        return node if node in nodes else ""

    return node_of
