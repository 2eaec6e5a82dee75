"""From the raw samples of one read of Prometheus to readings."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from reaper.model.readings import Reading
from reaper.observe.telemetry.moments import Moment, Names, has_ended, moments, plain_values
from reaper.observe.telemetry.promql import number
from reaper.observe.telemetry.series import METRICS, Assembler, Row, add_value, read_labels
from reaper.observe.telemetry.tracks import LabelText, Tracks, labels_of

NODE_LABELS = ("Hostname", "hostname", "kubernetes_node", "node")
# Those that a node is told by. The others are not kept between reads, to save memory.
_PLACING_LABELS = (*NODE_LABELS, "instance", "namespace", "exported_namespace")

NodeOf = Callable[[Mapping[str, str]], str]  # from a series' labels; empty for one that is not wanted
Tally = dict[float, int]  # how many samples a node has at each time


class Track(Struct, gc=False):
    """The series that share one set of labels."""

    row: Row
    names: Names
    series: tuple[bytes, ...]


ByNode = dict[str, list[Track]]


class _Labels(NamedTuple):
    row: Row | None
    placing: dict[str, str]


class KnownLabels:
    """A device's labels are the same in every read, so those of the last one are not parsed again."""

    def __init__(self) -> None:
        self._parsed: dict[bool, dict[LabelText, _Labels]] = {}

    def by_node(self, tracks: Tracks, node_of: NodeOf) -> ByNode:
        """Raises FetchError."""
        before, self._parsed = self._parsed, {}
        found: ByNode = defaultdict(list)
        for per_container, table in tracks.tables.items():
            known, kept = before.get(per_container, {}), self._parsed.setdefault(per_container, {})
            names = tuple(table.columns)
            for text, series in table:
                row, placing = kept[text] = known.get(text) or _read_labels(text, per_container)
                if row and (node := node_of(placing)):
                    found[node].append(Track(row, names, series))
        return found


def _read_labels(text: LabelText, per_container: bool) -> _Labels:
    labels = labels_of(text)
    placing = {key: labels[key] for key in _PLACING_LABELS if key in labels}
    return _Labels(read_labels(labels, per_container=per_container), placing)


def new_readings(by_node: ByNode, before: Mapping[str, Tally]) -> tuple[list[Reading], dict[str, Tally]]:
    """The readings, and the tallies to pass as `before` next time. Raises FetchError.

    Reads overlap, so a time at which a node has as many samples as before is left out, unless it is a device's newest.
    One sample more, and all of the node's readings of that time come again, whole.
    """
    readings: list[Reading] = []
    tallies = {}
    for node, tracks in by_node.items():
        rows = [(track.row, moments(track.names, track.series)) for track in tracks]
        tallies[node], known = _tally(found for _, found in rows), before.get(node, {})
        wanted = {at for at, count in tallies[node].items() if known.get(at) != count}
        wanted.update([found[-1][0] for _, found in rows if found])
        assembler = Assembler()
        for row, found in rows:
            for moment in found:
                if moment[0] in wanted:
                    _add(assembler, node, row, moment)
        readings += assembler.readings()
    return sorted(readings, key=attrgetter("at")), tallies


def _tally(tracks: Iterable[list[Moment]]) -> Tally:
    tally: Tally = defaultdict(int)
    for found in tracks:
        for at, names, _ in found:
            tally[at] += len(names)
    return tally


def _add(assembler: Assembler, node: str, row: Row, moment: Moment) -> None:
    at, names, texts = moment
    if values := plain_values(names, texts):
        reading = assembler.reading(node, row, at)
        for signal, value in reading.values.items():  # of a sharer's row; the highest counts
            values[signal] = max(value, values.get(signal, 0))
        reading.values = values
    elif not has_ended(texts):
        reading = assembler.reading(node, row, at)
        for name, text in zip(names, texts, strict=True):
            add_value(reading, METRICS[name], number(text))
