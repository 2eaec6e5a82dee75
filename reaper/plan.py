"""One decision about one workload, for a program that keeps no state. The reaper itself uses `reaper.lifecycle`."""

from collections.abc import Mapping

from bailiff.policy.model import Telemetry
from reaper.evidence.clock import Clock
from reaper.lifecycle.events import Swept
from reaper.lifecycle.state import Notice, Step, Verdict, WorkloadState
from reaper.lifecycle.transition import advance, notice_period, terms_of
from reaper.owners.methods import Obstacle
from reaper.workloads import Workload

__all__ = ["Notice", "Step", "Verdict", "decide", "notice_period", "terms_of"]


def decide(
    workload: Workload,
    clocks: Mapping[str, Clock],
    notice: Notice | None,
    hold: Obstacle | None,
    keep_until: float,
    settings: Telemetry,
    now: float,
) -> Verdict:
    found = Swept(clocks, settings, hold=hold, keep_until=keep_until)
    return advance(WorkloadState(notice=notice), workload, found, now).verdict
