"""Sums up the evidence for the state's summary."""

from collections import defaultdict

from reaper.judge.evidence import Evidence
from reaper.model.identity import short
from reaper.model.readings import Signal
from reaper.model.reasons import Reason
from reaper.model.signs import SourceHealth
from reaper.store.state import VERSION
from reaper.store.summary import EVERY_SWEEPS, SUSPECTED_HANG, Coverage, Summary

MAX_PODS = 12_000

MAX_NODE_NAMES = 20

MAX_GROUPS = 30

_EXPECTED = (Signal.UTILIZATION, Signal.ENGINE, Signal.MEMORY, Signal.POWER, Signal.ENERGY)


def summarize(evidence: Evidence, interval: float, now: float, signs: tuple[SourceHealth, ...] = ()) -> Summary:
    groups: dict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for node, seen in evidence.nodes.items():
        readings = [d.reading for d in seen.devices if d.reading.device in seen.current]
        cards = [reading for reading in readings if reading.card]
        missing = tuple(
            signal.value
            for signal in _EXPECTED
            if any(signal not in r.values and not (r.is_mig and signal is Signal.UTILIZATION) for r in cards)
        )
        fault = seen.fault.rpartition(" fails: ")[2] or ("" if readings else "there are no GPU readings")
        groups[fault, max((reading.scheme for reading in readings), default="", key=len), missing].append(node)
    largest = sorted(groups.items(), key=lambda group: -len(group[1]))[:MAX_GROUPS]
    coverage = tuple(Coverage(len(nodes), tuple(sorted(nodes)[:MAX_NODE_NAMES]), *key) for key, nodes in largest)
    # Where some must be left out, the busy ones need the least explaining.
    clocks = sorted(evidence.clocks.items(), key=lambda item: item[1].reason is Reason.BUSY)[:MAX_PODS]
    pods = {short(uid): (SUSPECTED_HANG if c.hung else c.reason.value, c.utilization) for uid, c in clocks}
    return Summary(VERSION, now, max(60, 3 * EVERY_SWEEPS * interval), pods, coverage, signs)
