"""Reads history in bounded chunks, and sums up what the replay found."""

from bisect import bisect_right
from collections.abc import Callable, Mapping

from bailiff.policy.model import Policy
from bailiff.times import HOUR, MINUTE, format_duration, format_instant
from bailiffctl.backtest.basis import Applied, Coverage, TallyingReplay
from bailiffctl.backtest.replay import Reclaim
from bailiffctl.report import Row
from reaper.telemetry.prometheus import NODE_LABELS, PrometheusClient
from reaper.telemetry.readings import Reading

TIMEOUTS = [30 * MINUTE, HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR, 24 * HOUR]
_READINGS_PER_CHUNK = 50_000
_MAX_CHUNK = 2 * HOUR
CAVEATS = (
    "History knows no owners, so each pod counts alone; a busy sibling would have protected some of these.",
    "It knows no overrides, labels or kinds: only profiles and exemptions by namespace, pod name or GPU model apply.",
    "Signs of life, budgets, reclaimWhen and the mass-idle hold are left out, and nobody answers a warning.",
    "GPUs whose series name no pod are left out. A MIG instance counts as 1/7 card, and a shared card as a whole one.",
)


class Outcome(Row):
    timeout: str
    reclaims: int
    gpu_hours: float
    regrets: int  # reclaimed, and seen working again later


class Backtest(Row):
    start: str  # of what was asked for
    end: str
    pods: int
    held_gpu_hours: float
    unknown_gpu_hours: float
    draft: Outcome
    timeouts: list[Outcome]
    reclaims: list[Reclaim]
    caveats: tuple[str, ...] = CAVEATS
    applied: list[Applied] = []
    covered_from: str | None = None
    covered_to: str | None = None
    covered_hours: float = 0  # without gaps


async def backtest(
    client: PrometheusClient, policy: Policy, seconds: float, timeouts: list[float], progress: Callable[[float], None]
) -> Backtest:
    """Raises FetchError."""
    end = await client.now()
    replay, interval = TallyingReplay(policy, timeouts), policy.telemetry.interval
    coverage = Coverage(policy.telemetry.max_gap)
    position, sweeps = end - seconds, 4
    # Chunks grow while history is empty, and must still be small enough for today's fleet when it begins.
    most = min(_MAX_CHUNK / interval, _fitting(sweeps, await client.readings(end, sweeps * interval, _node)))
    while position < end:
        moments = [position + interval * (index + 1) for index in range(sweeps)]
        readings = await client.readings(moments[-1], moments[-1] - position, _node)
        times = [reading.at for reading in readings]
        coverage.add(times)
        for moment in moments:
            if position < end:
                replay.step(readings[bisect_right(times, position) : bisect_right(times, moment)], moment)
                position = moment
        progress(1 - max(0, end - position) / seconds)
        sweeps = max(1, int(min(2 * sweeps, most, _fitting(sweeps, readings))))
    draft, *others = (
        Outcome(
            format_duration(timeout),
            len(found),
            round(sum(r.gpu_hours for r in found), 2),
            sum(bool(r.worked_again_at) for r in found),
        )
        for timeout, found in zip([policy.idle.timeout, *timeouts], replay.reclaims, strict=True)
    )
    if len({each.timeout for each in replay.applied}) == 1:
        draft.timeout = replay.applied[0].timeout
    hours = (round(replay.held_gpu_hours, 2), round(replay.unknown_gpu_hours, 2))
    return Backtest(
        format_instant(end - seconds),
        format_instant(end),
        replay.pods,
        *hours,
        draft,
        others,
        replay.reclaims[0],
        applied=replay.applied,
        covered_from=format_instant(coverage.first) if coverage.first else None,
        covered_to=format_instant(coverage.last) if coverage.last else None,
        covered_hours=round(coverage.seconds / HOUR, 2),
    )


def _fitting(sweeps: int, readings: list[Reading]) -> float:
    """How many sweeps fit one chunk, where `sweeps` gave these readings."""
    return sweeps * _READINGS_PER_CHUNK / max(1, len(readings))


def _node(labels: Mapping[str, str]) -> str:
    return next((labels[key] for key in (*NODE_LABELS, "instance") if key in labels), "unknown")
