"""From the raw series in Prometheus's replies to readings."""

# ruff: noqa: B905 - the lengths match by construction, and `strict` makes `zip` much slower to call

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from reaper.telemetry.http import FetchError
from reaper.telemetry.promql import decode, number
from reaper.telemetry.readings import Reading, Signal
from reaper.telemetry.series import METRICS, Assembler, Metric, Row, add_value, read_labels, surely_valid_below

T = TypeVar("T")

NODE_LABELS = ("Hostname", "hostname", "kubernetes_node", "node")
# Those that a node is told by. The others are not kept between reads, to save memory.
_PLACING_LABELS = (*NODE_LABELS, "instance", "namespace", "exported_namespace")

Points = list[tuple[float, float]]


class RawSeries(msgspec.Struct, gc=False):
    metric: msgspec.Raw
    values: msgspec.Raw


class _Labels(NamedTuple):
    row: Row | None
    placing: dict[str, str]


KnownLabels = dict[tuple[bytes, bool], _Labels]  # by their text, and whether they are a container's


class _Track(msgspec.Struct, gc=False):
    """The series that share one set of labels."""

    node: str
    row: Row
    times: tuple[float, ...] = ()
    columns: dict[Signal, Sequence[float]] = {}  # the usual series: all valid, and sampled at exactly `times`
    others: tuple[tuple[Metric, Points], ...] = ()
    zeros_text: bytes = b""  # most series of an idle card read the same, and need no decoding


class Gathered:
    """The samples of one read. A device's labels are the same under every name and in every read: parse them once."""

    def __init__(self, node_of: Callable[[Mapping[str, str]], str], known: KnownLabels) -> None:
        self.names: set[str] = set()
        self.labels: KnownLabels = {}
        self._node_of, self._known, self._assembler = node_of, known, Assembler()
        self._tracks: dict[bool, dict[bytes, _Track | None]] = defaultdict(dict)

    def add(self, name: str, body: bytes) -> None:
        metric = METRICS[name]
        tracks, all_series = self._tracks[metric.per_container], nameless_series(body, name)
        signal, scale, valid_points = metric.signal, metric.scale, _valid_points(surely_valid_below(metric))
        if all_series:
            self.names.add(name)
        for series in all_series:
            try:
                track = tracks[text := bytes(series.metric)]
            except KeyError:
                track = tracks[text] = self._track(text, metric.per_container)
            if track is None:
                continue
            if (samples := bytes(series.values)) == track.zeros_text and signal not in track.columns:
                track.columns[signal] = (0.0,) * len(track.times)
                continue
            try:
                times, values = zip(*valid_points(samples))
            except ValueError:
                times = values = ()
            track.times = track.times or times
            if times and times == track.times and signal not in track.columns:
                track.columns[signal] = values if scale == 1 else [value * scale for value in values]
                if not any(values):
                    track.zeros_text = samples
            else:
                track.others += ((metric, points(samples)),)

    def readings(self) -> list[Reading]:
        for tracks in self._tracks.values():
            for track in filter(None, tracks.values()):
                self._add_columns(track)
                if track.others:
                    self._add_others(track)
        return self._assembler.readings()

    def _add_columns(self, track: _Track) -> None:
        signals = tuple(track.columns)
        for at, values in zip(track.times, zip(*track.columns.values())):
            reading = self._assembler.reading(track.node, track.row, at)
            own = dict(zip(signals, values))
            for signal, value in reading.values.items():  # of a sharer's row; the highest counts
                own[signal] = max(value, own.get(signal, 0))
            reading.values = own

    def _add_others(self, track: _Track) -> None:
        samples = [(metric, at, value) for metric, found in track.others for at, value in found]
        # A row with nothing but NaN has ended: that is how VictoriaMetrics shows Prometheus's staleness markers.
        alive = {*track.times, *(at for _, at, value in samples if not math.isnan(value))}
        for metric, at, value in samples:
            if at in alive:
                add_value(self._assembler.reading(track.node, track.row, at), metric, value)

    def _track(self, text: bytes, per_container: bool) -> _Track | None:
        if (known := self._known.get((text, per_container))) is None:
            labels = labels_in(text)
            placing = {key: labels[key] for key in _PLACING_LABELS if key in labels}
            known = _Labels(read_labels(labels, per_container=per_container), placing)
        self.labels[text, per_container] = known
        return _Track(node, known.row) if known.row and (node := self._node_of(known.placing)) else None


@cache
def _valid_points(below: float) -> Callable[[bytes], Points]:
    """A decoder that raises ValueError unless every value is in range."""
    value = Annotated[float, msgspec.Meta(ge=0, lt=below)]
    return msgspec.json.Decoder(list[tuple[float, value]], strict=False).decode


_POINTS = msgspec.json.Decoder(Points, strict=False)


def nameless_series(body: bytes, name: str) -> list[RawSeries]:
    """With the name blanked, so that one device's series have the same text for their labels."""
    return decode(body.replace(b'"__name__":"%s"' % name.encode(), b'"__name__":""'), list[RawSeries])


def labels_in(text: bytes) -> dict[str, str]:
    return _parsed(text, dict[str, str])


def points(values: bytes | msgspec.Raw) -> Points:
    try:
        return _POINTS.decode(values)
    except ValueError:  # such as +Inf
        return [(at, number(text)) for at, text in _parsed(values, list[tuple[float, str]])]


def _parsed(text: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (ValueError, RecursionError):
        raise FetchError("its answer is not a query result") from None
