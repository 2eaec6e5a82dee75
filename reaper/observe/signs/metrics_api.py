"""CPU use from metrics.k8s.io, which metrics-server serves."""

from collections.abc import Sequence
from datetime import datetime

import durationpy

from bailiff.kube.client import Kube, Page
from bailiff.kube.objects import Object, Partial
from bailiff.kube.resources import Resource
from bailiff.policy.model import Policy
from bailiff.quantities import parse_quantity
from bailiff.times import MINUTE
from reaper.observe.signs.sources import Usage

POD_METRICS = Resource("metrics.k8s.io/v1beta1", "pods")
_LONGEST_WINDOW = 5 * MINUTE


class _Name(Partial, frozen=True):
    name: str = ""


class _Cpu(Partial, frozen=True):
    cpu: str = ""


class _Container(_Name, frozen=True):
    usage: _Cpu = _Cpu()


class _Item(Partial, frozen=True):
    metadata: _Name = _Name()
    timestamp: datetime | None = None
    window: str = ""
    containers: tuple[_Container, ...] | None = None


class MetricsApi:
    name = "metrics.k8s.io"
    namespaces_at_once = 1  # it has no paging, so a list of the whole cluster would have no bound

    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    async def look_for(self, policy: Policy, now: float) -> bool:
        return await self._kube.find(f"/apis/{POD_METRICS.api_version}", Object) is not None

    async def read(self, namespaces: Sequence[str], policy: Policy, now: float) -> dict[tuple[str, str], Usage]:
        (namespace,) = namespaces
        page = await self._kube.get(POD_METRICS.path(namespace), Page[_Item])
        return fresh_usage(namespace, page.items or (), policy.telemetry.max_gap, now)


def fresh_usage(namespace: str, items: Sequence[_Item], max_gap: float, now: float) -> dict[tuple[str, str], Usage]:
    found = {}
    for item in items:
        try:
            window = _seconds(item.window)
            cores = {container.name: _cores(container.usage.cpu) for container in item.containers or ()}
        except ValueError:
            continue
        at = item.timestamp.timestamp() if item.timestamp else 0
        # A new sample comes once in each window.
        if (age := abs(now - at)) <= max_gap or age <= 2 * min(window, _LONGEST_WINDOW):
            found[namespace, item.metadata.name] = Usage(cores, at - window)
    return found


def _seconds(duration: str) -> float:
    """Nearly every window is in plain seconds, for which the whole grammar is too slow."""
    if duration.endswith("s") and duration[:-1].replace(".", "", 1).isdecimal():
        return float(duration[:-1])
    return float(durationpy.from_str(duration).total_seconds())


def _cores(text: str) -> float:
    """Nearly every value is in nanocores, and exact arithmetic on each would cost a tenth of a sweep."""
    return int(text[:-1]) / 1e9 if text.endswith("n") and text[:-1].isdigit() else float(parse_quantity(text))
