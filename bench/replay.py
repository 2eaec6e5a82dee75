"""Replays recordings of real cards through the reaper's evidence and lifecycle, under the default policy.

Fails if a card is reclaimed while it works, or if a resting card that has an energy counter is kept.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatch
from itertools import groupby, islice
from pathlib import Path

from bailiff.times import MINUTE
from bailiffctl.sandbox.gpus import SimulatedNode
from bench.recordings import INTERVAL, PROFILING, Recording, Values, recordings_in
from reaper.decide.events import Swept
from reaper.decide.lifecycles import Lifecycles
from reaper.decide.state import Step
from reaper.judge.evidence import Evidence
from reaper.model.readings import PodLabel, Reading, Signal, Snapshot
from reaper.model.signs import Life
from tests.support.timeline import START, Timeline

Fields = Callable[[Values, float], Values]  # what is left of the values, so many seconds after the start

_WORK, _REST = 90 * MINUTE, 90 * MINUTE  # each longer than the startup grace and the timeout together
_ACTIVITY = (Signal.UTILIZATION, Signal.MEMORY_COPY, *PROFILING.values())
_LINE = Timeline(SimulatedNode("n", cards=1)).add("p")


def _without(*signals: Signal) -> Fields:
    return lambda values, _: {signal: value for signal, value in values.items() if signal not in signals}


def _stuck(fields: Fields) -> Fields:
    return lambda values, at: fields(values | dict.fromkeys(_ACTIVITY if at > 10 * MINUTE else (), 0), at)


_FIELDS = {
    "all fields": _without(),
    "no profiling": _without(*PROFILING.values()),
    "no energy": _without(Signal.ENERGY),
    "neither": _without(Signal.ENERGY, *PROFILING.values()),
}
_FAULTS: dict[str, Fields] = {
    "stuck": _stuck(_FIELDS["all fields"]),
    "stuck, neither": _stuck(_FIELDS["neither"]),
    "only power": lambda values, _: {Signal.UTILIZATION: 0, Signal.POWER: values[Signal.POWER]},
}


def _outcome(exported: Iterable[Values], fields: Fields, work_ends: float | None) -> str:
    policy, [workload] = _LINE.policy, _LINE.workloads()
    evidence, lifecycles, pods = Evidence(), Lifecycles(), (PodLabel("ml", "p"),)
    for sweep, values in enumerate(exported):
        at = sweep * INTERVAL
        reading = Reading("n", "card", START + at, fields(values, at), "card", pods)
        evidence.record(Snapshot([reading]), ["n"], policy, reading.at)
        evidence.is_idle_now(workload, policy, reading.at)
        found = Swept(evidence.clocks, policy.telemetry, Life(), None)
        if lifecycles.rehearse(workload, found, reading.at).step is Step.RECLAIM:
            return "reclaimed at work" if work_ends and at <= work_ends else "reclaimed at rest"
    return f"kept at rest ({evidence.clocks['p'].reason})"


def _outcomes(recording: Recording, fields: Fields, step: float) -> Iterator[str]:
    work_ends = recording.start.length + _WORK if recording.work else None
    sweeps = int(((work_ends or recording.start.length) + _REST) / INTERVAL)
    step = max(step, round(recording.start.step, 1))  # a finer one would only repeat the samples
    for index in range(max(1, round(INTERVAL / step))):
        yield _outcome(islice(recording.exported(index * step, _WORK), sweeps), fields, work_ends)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.replay", description=__doc__)
    parser.add_argument("checkout", type=Path, help="of gpu-telemetry-exploration or gpu-parking-tax")
    parser.add_argument("--step", type=float, default=1, help="seconds between the offsets; 0.1 tries every sample")
    parser.add_argument("--runs", default="*", help="a glob of the runs' names")
    parser.add_argument("--faults", action="store_true", help="with activity fields at 0; only reports, never fails")
    arguments, failed = parser.parse_args(), False
    try:
        found = (each for each in recordings_in(arguments.checkout) if fnmatch(each.name, arguments.runs))
    except ValueError as error:
        parser.error(str(error))
    total: Counter[str] = Counter()
    for name, group in groupby(found, lambda recording: recording.name):
        recordings = list(group)
        usual = _FIELDS if recordings[0].has_energy else {"neither": _FIELDS["neither"]}
        for variant, fields in (_FAULTS if arguments.faults and recordings[0].has_energy else usual).items():
            counts = Counter(outcome for each in recordings for outcome in _outcomes(each, fields, arguments.step))
            print(f"{name:22} {variant:15}", ", ".join(f"{n} {what}" for what, n in sorted(counts.items())), flush=True)
            must_go = Signal.ENERGY in fields(recordings[0].rest.at(0)[0], 0)
            failed |= "reclaimed at work" in counts or (must_go and set(counts) != {"reclaimed at rest"})
            total += counts
    if not total:
        parser.error(f"no run matches {arguments.runs}")
    print(f"{total.total()} samplings:", ", ".join(f"{n} {what}" for what, n in sorted(total.items())))
    return int(failed and not arguments.faults)


if __name__ == "__main__":
    raise SystemExit(main())
