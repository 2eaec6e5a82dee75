"""What every source of signs returns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from bailiff.kube.objects import Partial
from bailiff.policy.model import Policy
from reaper.workloads import Workload


class Sign(NamedTuple):
    at: float
    words: str  # "pod x used 4 CPU cores"


class Life(NamedTuple):
    """With neither a sign nor a doubt, the workload is known to be quiet."""

    sign: Sign | None = None
    doubt: str = ""  # why it is not known whether the workload is quiet


def together(lives: Iterable[Life]) -> Life:
    sign, doubt = None, ""
    for life in lives:
        sign = life.sign if sign is None or (life.sign and life.sign > sign) else sign
        doubt = doubt or life.doubt
    return Life(sign, doubt)


class Standing(Partial, frozen=True):
    """How a source is doing, for `doctor`."""

    name: str
    present: bool = True
    fault: str = ""


class Survey(NamedTuple):
    lives: Mapping[str, Life]  # by workload UID; one that the source has nothing to do with is left out
    standings: Sequence[Standing] = ()


def patience(policy: Policy) -> float:
    """How long a source may keep a sweep waiting."""
    return max(3, policy.telemetry.interval / 3)


class SignSource(Protocol):
    async def read(self, workloads: Sequence[Workload], policy: Policy, now: float) -> Survey:
        """`workloads` are those whose GPUs are idle. A failure is a doubt in the survey, never an exception."""
