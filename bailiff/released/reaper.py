"""What the reaper has retired, as thin wrappers over what took its place."""

from collections.abc import Mapping

from bailiff.policy.model import Telemetry
from reaper.decide.events import Swept
from reaper.decide.state import GivenWarning, Verdict, WorkloadState
from reaper.decide.transition import advance
from reaper.judge.clock import Clock
from reaper.model.reasons import Obstacle
from reaper.model.workloads import Workload


def decide(
    workload: Workload,
    clocks: Mapping[str, Clock],
    notice: GivenWarning | None,
    hold: Obstacle | None,
    keep_until: float,
    settings: Telemetry,
    now: float,
) -> Verdict:
    found = Swept(clocks, settings, hold=hold, keep_until=keep_until)
    return advance(WorkloadState(warning=notice), workload, found, now).verdict
