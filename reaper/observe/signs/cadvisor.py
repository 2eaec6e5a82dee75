"""CPU use from the kubelets' cAdvisor series in Prometheus."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import aiohttp

from bailiff.policy.model import Policy
from bailiff.times import DAY
from reaper.observe.signs.sources import Usage
from reaper.observe.telemetry.prometheus import Dialect, PrometheusClient
from reaper.observe.telemetry.promql import Sample

_METRIC = "container_cpu_usage_seconds_total"
_CONTAINERS = 'container!="",container!="POD"'  # without the rows of the pause container and of the pod as a whole


class Cadvisor:
    name = "cAdvisor's series in Prometheus"
    namespaces_at_once = 30  # they are listed three times in the URL, which must stay under 8 KiB

    def __init__(self, session: aiohttp.ClientSession, credentials: Callable[[], Mapping[str, str]]) -> None:
        self._session, self._credentials = session, credentials
        self._seen_at, self._dialect = -math.inf, Dialect()

    async def look_for(self, policy: Policy, now: float) -> bool:
        """Whether Prometheus has the series. If it had them within a day, they count as failing and not as absent."""
        if policy.telemetry.source != "prometheus":
            return False
        if now - self._seen_at > DAY:
            client = self._client(policy)
            series = client.series(_METRIC, _CONTAINERS)
            if await client.query(f"count({series})", list[Sample]):
                self._seen_at = now
            else:  # asked second, as it is slow where there are many
                return bool(await client.query(f"count(count_over_time({series}[1d]))", list[Sample]))
        return True

    async def read(self, namespaces: Sequence[str], policy: Policy, now: float) -> dict[tuple[str, str], Usage]:
        client = self._client(policy)
        # A namespace's name has nothing in it that a regex or a string would read as syntax.
        series = client.series(_METRIC, _CONTAINERS, f'namespace=~"{"|".join(namespaces)}"')
        window = f"{series}[{math.ceil(policy.telemetry.max_gap)}s]"
        # The mean catches work between two sweeps, and the last two samples work that has just begun. The highest
        # counts, which also keeps a container that two jobs scrape from counting twice.
        rates = f'label_replace(rate({window}), "mean", "yes", "", "") or irate({window})'
        # VictoriaMetrics makes a rate even of one sample or none, from an older one or as 0.
        rates = f"({rates}) and ignoring (mean) count_over_time({window}) > 1"
        pods: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
        for sample in await client.query(f"max by (namespace, pod, container) ({rates})", list[Sample]):
            labels, cores = sample.metric, float(sample.value[1])
            if math.isfinite(cores):
                pods[labels["namespace"], labels.get("pod", "")][labels["container"]] = cores
        return {key: Usage(cores) for key, cores in pods.items()}

    def _client(self, policy: Policy) -> PrometheusClient:
        settings = policy.telemetry
        return PrometheusClient(
            self._session, settings.prometheus, self._credentials(), max(5, settings.interval), self._dialect
        )
