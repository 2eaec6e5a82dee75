"""Signs of life: activity off the GPU."""

from collections.abc import Iterable
from typing import NamedTuple

from bailiff.kube.objects import Partial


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


class SourceHealth(Partial, frozen=True):
    """How a source is doing, for `doctor`."""

    name: str
    present: bool = True
    fault: str = ""
