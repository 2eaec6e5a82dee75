"""What the reaper sees, in brief, for `status`, `doctor` and the dashboard."""

from collections import defaultdict
from collections.abc import Mapping

import msgspec

from bailiff.kube.objects import Partial
from reaper.evidence.ledger import Ledger
from reaper.reasons import Reason
from reaper.signs.life import Standing
from reaper.state import SUMMARY_KEY, VERSION, short
from reaper.telemetry.readings import Signal

EVERY_SWEEPS = 10
SUSPECTED_HANG = "SuspectedHang"  # stands for Busy
# These keep the summary under about 450 KiB.
MAX_PODS = 12_000
MAX_NODE_NAMES = 20
MAX_GROUPS = 30

_EXPECTED = (Signal.UTILIZATION, Signal.ENGINE, Signal.MEMORY, Signal.POWER, Signal.ENERGY)


class Coverage(Partial, frozen=True):
    """Nodes whose telemetry is alike."""

    count: int
    nodes: tuple[str, ...]
    fault: str = ""
    scheme: str = ""  # the label that names pods
    missing: tuple[str, ...] = ()


class Summary(Partial, frozen=True):
    version: int
    at: float
    valid_for: float
    pods: dict[str, tuple[str, int | None]] = {}  # by short UID: the reason of its own evidence, and its utilisation
    coverage: tuple[Coverage, ...] = ()
    signs: tuple[Standing, ...] = ()


def decode_summary(data: Mapping[str, str]) -> Summary | None:
    try:
        summary = msgspec.json.decode(data.get(SUMMARY_KEY, ""), type=Summary)
    except (ValueError, RecursionError):
        return None
    return summary if summary.version == VERSION else None


def summarize(ledger: Ledger, interval: float, now: float, signs: tuple[Standing, ...] = ()) -> Summary:
    groups: dict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for node, evidence in ledger.nodes.items():
        readings = [d.reading for d in evidence.devices if d.reading.device in evidence.current]
        cards = [reading for reading in readings if reading.card]
        missing = tuple(
            signal.value
            for signal in _EXPECTED
            if any(signal not in r.values and not (r.is_mig and signal is Signal.UTILIZATION) for r in cards)
        )
        fault = evidence.fault.rpartition(" fails: ")[2] or ("" if readings else "there are no GPU readings")
        groups[fault, max((reading.scheme for reading in readings), default="", key=len), missing].append(node)
    largest = sorted(groups.items(), key=lambda group: -len(group[1]))[:MAX_GROUPS]
    coverage = tuple(Coverage(len(nodes), tuple(sorted(nodes)[:MAX_NODE_NAMES]), *key) for key, nodes in largest)
    # Where some must be left out, the busy ones need the least explaining.
    clocks = sorted(ledger.clocks.items(), key=lambda item: item[1].reason is Reason.BUSY)[:MAX_PODS]
    pods = {short(uid): (SUSPECTED_HANG if c.hung else c.reason.value, c.utilization) for uid, c in clocks}
    return Summary(VERSION, now, max(60, 3 * EVERY_SWEEPS * interval), pods, coverage, signs)
