"""Reads the exporters' series from Prometheus, Thanos, Mimir or VictoriaMetrics."""

import asyncio
import json
import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

import aiohttp
import msgspec

from bailiff.policy.model import Prometheus, Telemetry, any_glob
from reaper.telemetry.http import Access, FetchError, access_for, fetch
from reaper.telemetry.readings import Reading, Snapshot
from reaper.telemetry.series import METRICS, Assembler, add_value, read_labels
from reaper.telemetry.targets import Target

T = TypeVar("T")

MAX_REPLY_BYTES = 64 * 2**20
MAX_CLOCK_SKEW = 10.0
_AT_ONCE = 3
# Thanos and VictoriaMetrics otherwise answer 200 with whatever part they could reach.
_WHOLE_ANSWERS = {
    "partial_response": "false",
    "dedup": "true",
    "max_source_resolution": "0",
    "deny_partial_response": "1",
}
NODE_LABELS = ("Hostname", "hostname", "kubernetes_node", "node")


class Series(msgspec.Struct, gc=False):
    metric: dict[str, str]
    values: list[tuple[float, str]]


class _Data(msgspec.Struct):
    result: msgspec.Raw


class _Reply(msgspec.Struct, rename="camel"):
    status: str
    data: _Data
    warnings: list[Any] = []
    is_partial: bool = False


class PrometheusClient:
    def __init__(
        self, session: aiohttp.ClientSession, settings: Prometheus, credentials: Mapping[str, str], seconds: float
    ) -> None:
        access = access_for(settings.auth, credentials)
        tenant = {"X-Scope-OrgID": settings.tenant} if settings.tenant else {}
        self._access = Access(access.headers | tenant, access.tls, access.server_name)
        self._session, self._url, self._seconds = session, f"{settings.url}/api/v1/query", seconds
        self.selector = ",".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in settings.selector.items())

    async def query(self, expression: str, kind: type[T], at: float | None = None) -> T:
        params = {"query": expression, **_WHOLE_ANSWERS} | ({"time": f"{at:.3f}"} if at else {})
        body = await fetch(
            self._session, self._url, self._access, seconds=self._seconds, max_bytes=MAX_REPLY_BYTES, params=params
        )
        try:
            reply = msgspec.json.decode(body, type=_Reply)
            if reply.status != "success" or reply.warnings or reply.is_partial:
                raise FetchError("its answer is partial, or carries warnings")
            return msgspec.json.decode(reply.data.result, type=kind)
        except (ValueError, RecursionError):
            raise FetchError("its answer is not a query result") from None

    async def now(self) -> float:
        return (await self.query("time()", tuple[float, str]))[0]

    async def readings(
        self, end: float, seconds: float, node_of: Callable[[Mapping[str, str]], str], metrics: Iterable[str] = METRICS
    ) -> list[Reading]:
        """Every sample in the window, at its true time, which only a raw range selector gives.

        One query per name, as some managed services allow no regex on names.
        """
        assembler, queue = Assembler(), list(metrics)

        async def work() -> None:
            while queue:
                name = queue.pop()
                metric = METRICS[name]
                for series in await self.query(f"{name}{{{self.selector}}}[{math.ceil(seconds)}s]", list[Series], end):
                    row = read_labels(series.metric, per_container=metric.per_container)
                    if row and (node := node_of(series.metric)):
                        for at, value in series.values:
                            add_value(assembler.reading(node, row, at), metric, _number(value))

        for outcome in await asyncio.gather(*(work() for _ in range(_AT_ONCE)), return_exceptions=True):
            if outcome:
                raise outcome
        return assembler.readings()


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


class PrometheusSource:
    def __init__(self, session: aiohttp.ClientSession, credentials: Callable[[], Mapping[str, str]]) -> None:
        self._session, self._credentials = session, credentials
        self._read_up_to: dict[str, float] = {}  # by node

    async def read(self, settings: Telemetry, targets: list[Target], nodes: Collection[str]) -> Snapshot:
        seconds = max(5, settings.interval)
        try:
            async with asyncio.timeout(2 * seconds):
                client = PrometheusClient(self._session, settings.prometheus, self._credentials(), seconds)
                asked = time.time()
                now = await client.now()
                if not asked - MAX_CLOCK_SKEW < now < time.time() + MAX_CLOCK_SKEW:
                    raise FetchError(f"its clock differs from ours by more than {MAX_CLOCK_SKEW:g}s")
                # Back to the last answer, so that no sample is skipped, and further for those that arrive late.
                since = min((self._read_up_to.get(node, now) for node in nodes), default=now)
                window = min(settings.max_gap, max(0, now - since)) + settings.interval + settings.collect_interval
                readings = await client.readings(now, window, _node_finder(settings, targets, nodes))
        except (FetchError, TimeoutError) as error:
            return Snapshot(fault=f"querying Prometheus fails: {str(error) or 'it does not answer in time'}")
        recent = {node: at for node, at in self._read_up_to.items() if now - at <= settings.max_gap}
        self._read_up_to = recent | dict.fromkeys(nodes, now)
        return Snapshot(readings, exhaustive=False)


def _node_finder(
    settings: Telemetry, targets: list[Target], nodes: Collection[str]
) -> Callable[[Mapping[str, str]], str]:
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
