"""What the sources of signs of life, and the meters of CPU use, have in common."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from bailiff.policy.model import Policy
from reaper.model.signs import Life, SourceHealth
from reaper.model.workloads import Workload


class Usage(NamedTuple):
    """One pod's CPU use, from a fresh sample."""

    cores: Mapping[str, float]  # by container
    since: float | None = None  # the start of the window that `cores` is the mean over


class Meter(Protocol):
    """Its methods raise ApiError or FetchError."""

    name: str
    namespaces_at_once: int

    async def look_for(self, policy: Policy, now: float) -> bool:
        """Finds out whether the cluster has this meter."""

    async def read(self, namespaces: Sequence[str], policy: Policy, now: float) -> Mapping[tuple[str, str], Usage]:
        """CPU use, by namespace and pod name."""


class Survey(NamedTuple):
    lives: Mapping[str, Life]  # by workload UID; one that the source has nothing to do with is left out
    sources: Sequence[SourceHealth] = ()


def patience(policy: Policy) -> float:
    """How long a source may keep a sweep waiting."""
    return max(3, policy.telemetry.interval / 3)


class SignSource(Protocol):
    async def read(self, workloads: Sequence[Workload], policy: Policy, now: float) -> Survey:
        """`workloads` are those whose GPUs are idle. A failure is a doubt in the survey, never an exception."""
