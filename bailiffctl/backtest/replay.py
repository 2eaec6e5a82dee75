"""Turns readings into holders, and follows each under several timeouts at once."""

from dataclasses import dataclass, field

from bailiff.gpus.demand import MIG_SLICES, Demand
from bailiff.gpus.stacks import Stack
from bailiff.kube.objects import Meta, Pod, PodSpec
from bailiff.overrides import TimeoutInForce
from bailiff.policy.calendar import parse_window, wall_clock
from bailiff.policy.model import Policy
from bailiff.times import HOUR, format_instant
from bailiffctl.report import Row
from reaper.evidence.ledger import Ledger
from reaper.holders import NO_GPUS, Holder
from reaper.lifecycle.events import Swept
from reaper.lifecycle.register import Lifecycles
from reaper.lifecycle.state import Step
from reaper.owners.chain import pod_link
from reaper.reasons import Reason
from reaper.telemetry.readings import PodLabel, Reading, Snapshot
from reaper.workloads import Workload, group

_SHARES = frozenset([Stack.HAMI])  # any stack that has metrics of its own


class Reclaim(Row):
    namespace: str
    pod: str
    gpus: float
    at: str
    gpu_hours: float = 0  # until the pod went, worked again, or history ends
    worked_again_at: str | None = None


@dataclass
class _Trial:
    """One holder under one timeout."""

    workload: Workload
    states: Lifecycles = field(default_factory=Lifecycles)
    reclaim: Reclaim | None = None
    reclaimed_at: float = 0


@dataclass
class _Seen:
    started: float
    last: float
    devices: dict[str, Reading] = field(default_factory=dict)
    trials: list[_Trial] = field(default_factory=list)


class Replay:
    def __init__(self, policy: Policy, timeouts: list[float]) -> None:
        self.reclaims: list[list[Reclaim]] = [[] for _ in range(1 + len(timeouts))]  # the draft's, then each timeout's
        self.pods = 0
        self.held_gpu_hours = self.unknown_gpu_hours = 0.0
        self._policy, self._timeouts, self._ledger = policy, timeouts, Ledger()
        self._in_force: list[bool] = []
        self._seen: dict[tuple[str, PodLabel], _Seen] = {}

    def step(self, readings: list[Reading], now: float) -> None:
        """One sweep, with the readings since the one before."""
        policy, ledger, settings = self._policy, self._ledger, self._policy.telemetry
        for reading in readings:
            for label in reading.pods:
                self._meet(label, reading, now)
        if gone := [key for key, seen in self._seen.items() if now - seen.last > settings.max_gap]:
            for key in gone:
                del self._seen[key]
            ledger.keep_only({seen.trials[0].workload.uid for seen in self._seen.values()}, ledger.nodes.keys())
        if (calendar := self._calendar(now)) != self._in_force:
            self._in_force = calendar
            for (_, label), seen in self._seen.items():
                self._regroup(label, seen, now)
        ledger.record(Snapshot(readings, exhaustive=False), {node for node, _ in self._seen}, policy, now)
        for seen in self._seen.values():
            member = seen.trials[0].workload.members[0]
            ledger.advance(member.holder, member.idle.startup_grace, policy, now, member.idle.thresholds)
            clock = ledger.clocks[member.holder.uid]
            if seen.last > now - settings.interval:
                hours = member.holder.demand.cards * settings.interval / HOUR
                self.held_gpu_hours += hours
                self.unknown_gpu_hours += hours * (clock.reason not in (Reason.BUSY, Reason.IDLE, Reason.STARTING))
            for trial, reclaims in zip(seen.trials, self.reclaims, strict=True):
                if trial.reclaim:
                    self._follow(trial, trial.reclaim, clock.busy_at, seen.last)
                elif clock.idle_since is not None or trial.states[trial.workload.uid].notice:
                    self._decide(trial, reclaims, now)

    def _decide(self, trial: _Trial, reclaims: list[Reclaim], now: float) -> None:
        workload = trial.workload
        if (
            trial.states.rehearse(workload, Swept(self._ledger.clocks, self._policy.telemetry), now).step
            is Step.RECLAIM
        ):
            trial.reclaim = Reclaim(
                workload.meta.namespace, workload.meta.name, round(workload.cards, 3), format_instant(now)
            )
            trial.reclaimed_at = now
            reclaims.append(trial.reclaim)

    def _follow(self, trial: _Trial, reclaim: Reclaim, busy_at: float, last_seen: float) -> None:
        reclaim.gpu_hours = round(reclaim.gpus * max(0, last_seen - trial.reclaimed_at) / HOUR, 3)
        if busy_at > trial.reclaimed_at:  # its owner would have restored it, and it can be reclaimed again
            reclaim.worked_again_at, trial.reclaim = format_instant(busy_at), None

    def _meet(self, label: PodLabel, reading: Reading, now: float) -> None:
        if (seen := self._seen.get((reading.node, label))) is None:
            seen = self._seen[reading.node, label] = _Seen(reading.at, reading.at)
            self.pods += 1
        seen.last = reading.at
        if reading.device not in seen.devices:
            seen.devices[reading.device] = reading
            self._regroup(label, seen, now)

    def _calendar(self, now: float) -> list[bool]:
        """Which of the profiles' windows are open."""
        at = wall_clock(now, self._policy.time_zone)
        return [parse_window(text).holds(at) for profile in self._policy.profiles for text in profile.match.during]

    def _regroup(self, label: PodLabel, seen: _Seen, now: float) -> None:
        trials = [_Trial(workload) for workload in self._workloads(label, seen, now)]
        for old, new in zip(seen.trials, trials, strict=False):
            old.workload = new.workload
        seen.trials = seen.trials or trials

    def _workloads(self, label: PodLabel, seen: _Seen, now: float) -> list[Workload]:
        """History knows no owners, so each pod is a workload of its own."""
        *_, reading = seen.devices.values()
        meta = Meta(label.name, label.namespace, f"{reading.node} {label} {seen.started}")
        cards = sum(1 / MIG_SLICES if device.is_mig else 1 for device in seen.devices.values())
        demand = Demand(
            cards, len(seen.devices), frozenset([Stack.NVIDIA]) if reading.card else _SHARES, len(reading.pods) > 1
        )
        node = NO_GPUS._replace(models=(reading.model,) if reading.model else ())
        holder = Holder(Pod(meta, PodSpec(node_name=reading.node)), node, demand, started=seen.started)
        (draft,) = group([(holder, (pod_link(meta),))], self._policy, {}, now=now)
        others = [draft.members[0]._replace(timeout=TimeoutInForce(seconds, "")) for seconds in self._timeouts]
        return [draft, *(draft._replace(members=(member,)) for member in others)]
