"""Reads two public sets of recordings of real cards, and stretches each recording to any length."""

import csv
import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

from reaper.model.readings import Signal

Values = dict[Signal, float]
Samples = Sequence[tuple[float, Values]]

INTERVAL = 30  # the default of both the exporter and the reaper
_SHIFT = 7  # seconds: each pass of a loop is sampled this much later, so no ten samples stand for the whole
_SPOT = {"power_w": Signal.POWER, "gpu_util_pct": Signal.UTILIZATION, "mem_util_pct": Signal.MEMORY_COPY}
PROFILING = {
    "sm_active": Signal.SM,
    "tensor_active": Signal.TENSOR,
    "dram_active": Signal.DRAM,
    "pcie_tx_bytes_s": Signal.PCIE_TX,
    "pcie_rx_bytes_s": Signal.PCIE_RX,
    "nvlink_tx_bytes_s": Signal.NVLINK_TX,
    "nvlink_rx_bytes_s": Signal.NVLINK_RX,
}
_DCGM = _SPOT | PROFILING | {"mem_used_mib": Signal.MEMORY, "energy_mj": Signal.ENERGY}
_SMI = _SPOT | {"mem_used_mb": Signal.MEMORY}


class Clip:
    """A part of a recording, which repeats without end."""

    def __init__(self, samples: Samples, loop: bool = False) -> None:
        self._times = [at - samples[0][0] for at, _ in samples]
        self._values = [values for _, values in samples]
        self.step = self._times[len(samples) // 2] - self._times[len(samples) // 2 - 1]
        self.length = self._times[-1]
        if loop:
            self.length -= (self.length - _SHIFT) % INTERVAL
            # Memory that jumped back at each pass would count as work.
            self._values = [values | {Signal.MEMORY: samples[0][1][Signal.MEMORY]} for values in self._values]
        spans = [after - before for before, after in zip(self._times, self._times[1:], strict=False)]
        self._sums = {
            signal: [0, *accumulate(span * values[signal] for span, values in zip(spans, self._values, strict=False))]
            for signal in PROFILING.values()
            if signal in self._values[0]
        }
        if Signal.ENERGY in self._values[0]:
            self._sums[Signal.ENERGY] = [
                (v[Signal.ENERGY] - self._values[0][Signal.ENERGY]) / 1e3 for v in self._values
            ]
        self._last = bisect_right(self._times, self.length) - 1

    def at(self, seconds: float) -> tuple[Values, Values]:
        """The newest sample, and the totals so far of energy and of the profiling fields."""
        passes, within = divmod(seconds, self.length)
        index, last = bisect_right(self._times, within) - 1, self._last
        return self._values[index], {signal: passes * sums[last] + sums[index] for signal, sums in self._sums.items()}


class Recording(NamedTuple):
    """One card: its start as recorded, then any work, then rest."""

    name: str
    start: Clip
    work: Clip | None
    rest: Clip

    @property
    def has_energy(self) -> bool:
        return Signal.ENERGY in self.rest.at(0)[0]

    def exported(self, offset: float, work_for: float) -> Iterator[Values]:
        """What an exporter would serve at each interval: spot samples, energy, and profiling fields as means."""
        clips = [(self.start, self.start.length), *([(self.work, work_for)] if self.work else []), (self.rest, 1e9)]
        earlier: Values = {}  # the totals of the clips that are over
        before, seconds, span = earlier, offset, offset or 1
        for clip, length in clips:
            while seconds < length:
                sample, totals = clip.at(seconds)
                totals = {signal: earlier.get(signal, 0) + total for signal, total in totals.items()}
                means = {signal: (total - before.get(signal, 0)) / span for signal, total in totals.items()}
                yield sample | means | ({Signal.ENERGY: totals[Signal.ENERGY]} if totals else {})
                before, seconds, span = totals, seconds + INTERVAL, INTERVAL
            earlier = {signal: earlier.get(signal, 0) + total for signal, total in clip.at(length)[1].items()}
            seconds -= length


def _dcgm_cards(file: Path) -> dict[str, dict[bool, list[tuple[float, Values]]]]:
    """By card: its samples before the phase `steady`, and in it. A blank repeats the value before it."""
    cards: dict[str, dict[bool, list[tuple[float, Values]]]] = {}
    latest: dict[str, Values] = {}
    with file.open() as lines:
        for row in csv.DictReader(lines):
            values = latest.get(row["gpu"]) or dict.fromkeys(_DCGM.values(), 0.0)
            values = latest[row["gpu"]] = values | {_DCGM[key]: float(row[key]) for key in _DCGM if row[key]}
            if row["phase"] != "cooldown":
                phases = cards.setdefault(row["gpu"], {False: [], True: []})
                phases[row["phase"] == "steady"].append((float(row["timestamp"]), values))
    return cards


def _telemetry_exploration(data: Path) -> Iterator[Recording]:
    """Only the run b1 rests, so its cards also stand for the rest that follows each other run."""
    rests = {gpu: Clip(phases[True], loop=True) for gpu, phases in _dcgm_cards(data / "b1_telemetry.csv").items()}
    for file in sorted(data.glob("*_telemetry.csv")):
        name = file.name.removesuffix("_telemetry.csv")
        for gpu, phases in _dcgm_cards(file).items():
            yield Recording(name, Clip(phases[False]), None if name == "b1" else Clip(phases[True], True), rests[gpu])


def _parking_tax(experiments: Path) -> Iterator[Recording]:
    """Each phase follows its file's first, in which the card has no context. The load is followed by its model."""

    def clip(rows: list[dict[str, str]], loop: bool = False) -> Clip:
        times = [datetime.fromisoformat(row["timestamp"]).timestamp() for row in rows]
        return Clip(list(zip(times, [{_SMI[key]: float(row[key]) for key in _SMI} for row in rows], strict=True)), loop)

    for file in sorted(experiments.glob("*.jsonl")):
        rows = [json.loads(line) for line in file.read_text().splitlines()]
        if file.stem == "h100_cold_start_traces":
            continue
        phases = [list(phase) for _, phase in groupby(rows, lambda row: row["phase"])]
        for phase in phases:
            yield Recording(file.stem, clip(phases[0]), None, clip(phase, loop=True))
        if file.stem == "h100_model_validation":
            load = json.loads((experiments / "h100_cold_start_traces.jsonl").read_text())["samples"]
            yield Recording("h100_cold_start", clip(load), None, clip(phases[-1], loop=True))


def recordings_in(checkout: Path) -> Iterator[Recording]:
    if (checkout / "data/b1_telemetry.csv").exists():
        return _telemetry_exploration(checkout / "data")
    if (checkout / "data/experiments").is_dir():
        return _parking_tax(checkout / "data/experiments")
    raise ValueError(f"{checkout} is a checkout of neither gpu-telemetry-exploration nor gpu-parking-tax")
