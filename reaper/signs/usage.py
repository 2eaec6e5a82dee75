"""What both meters of CPU use return."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from bailiff.policy.model import Policy


class Usage(NamedTuple):
    """One pod's, and fresh."""

    cores: Mapping[str, float]  # by container
    since: float | None = None  # the start of the time that it is the mean of


class Meter(Protocol):
    """Its methods raise ApiError or FetchError."""

    name: str
    namespaces_at_once: int

    async def look_for(self, policy: Policy, now: float) -> bool:
        """Finds out whether the cluster has it."""

    async def read(self, namespaces: Sequence[str], policy: Policy, now: float) -> Mapping[tuple[str, str], Usage]:
        """By namespace and pod name."""
