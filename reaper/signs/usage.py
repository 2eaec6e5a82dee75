"""What both meters of CPU use return."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from bailiff.policy.model import Policy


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
