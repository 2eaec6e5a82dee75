"""Parses an exporter's page. prometheus_client's parser would take most of a sweep on a large fleet."""

import math
import re
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from reaper.model.readings import Reading, Signal
from reaper.observe.telemetry.exporters.kind import Metric
from reaper.observe.telemetry.layout import Layout, cut
from reaper.observe.telemetry.series import (
    METRICS,
    Assembler,
    Row,
    add_value,
    finished,
    read_labels,
    surely_valid_below,
)

MAX_SERIES = 2000  # distinct label sets on one page

_METRICS = {name.encode(): metric for name, metric in METRICS.items()}
_LABEL = re.compile(r'\s*+(\w++)\s*+=\s*+"((?:[^"\\]++|\\.)*+)"\s*+(?:,|$)')
_EXEMPLAR = re.compile(rb'^((?:[^"#\n]++|"(?:[^"\\\n]++|\\.)*+")++)#.*', re.MULTILINE)  # after the sample: group 1
_MILLISECONDS_FROM = 1e11  # Prometheus's format has timestamps in milliseconds, and OpenMetrics in seconds

# Which of the page's devices a value is about; its signal and scale; below what it is surely valid; and its metric.
_Sample = tuple[int, Signal, float, float, Metric]


class PageParser:
    """For one exporter. Names and labels are read only when they differ from those of its last page."""

    def __init__(self, node: str, *, per_container: bool) -> None:
        self._node, self._per_container = node, per_container
        self._layout: Layout | None = None
        self._blanks: list[Reading] = []  # one for each device, without values
        self._samples: tuple[_Sample, ...] = ()  # one for each value of the layout

    def parse(self, page: bytes, at: float) -> list[Reading]:
        """Raises ValueError. A line that cannot be read may be the one that shows work, so it spoils the page."""
        if not page.endswith(b"\n"):
            raise ValueError("the page is cut short" if page else "the page is empty")
        pieces = cut(page)
        if not self._layout or not self._layout.fits(pieces):
            if b" # {" in page:  # looked for only here, since an exemplar's braces fit no layout
                pieces = cut(_EXEMPLAR.sub(rb"\1", page))
            if not self._layout or not self._layout.fits(pieces):
                self._layout = self._learn(pieces)
        readings = [replace(blank, at=at, values={}) for blank in self._blanks]
        texts = self._layout.values(pieces)
        for (index, signal, scale, valid_below, metric), text in zip(self._samples, texts, strict=True):
            try:
                value = float(text)
            except ValueError:
                value, stamp = _stamped_sample(text)
                readings[index].at = min(readings[index].at, stamp)  # a reading is as old as its oldest sample
            values = readings[index].values
            if 0.0 <= value < valid_below and signal not in values:  # nearly always, and it spares a call
                values[signal] = value * scale or 0.0  # so that the many zeros are one object
            else:
                add_value(readings[index], metric, value)
        return finished(readings)

    def _learn(self, pieces: list[bytes]) -> Layout:
        assembler = Assembler()
        devices: dict[str, int] = {}
        indexes: dict[bytes, int | None] = {}  # by label text, which is the same on most lines of a device
        samples: list[tuple[int, Metric]] = []

        def take(line: bytes) -> bool:
            name, brace, rest = line.partition(b"{")
            metric = _METRICS.get(name)
            if not brace or metric is None or metric.per_container != self._per_container:
                return False
            labels = rest.rpartition(b"}")[0]
            if labels not in indexes:
                if len(indexes) >= MAX_SERIES:
                    raise ValueError(f"the page has more than {MAX_SERIES} label sets")
                indexes[labels] = None
                if row := self._row(labels):
                    assembler.reading(self._node, row, 0)
                    indexes[labels] = devices.setdefault(row.device, len(devices))
            if (index := indexes[labels]) is not None:
                samples.append((index, metric))
            return index is not None

        layout = Layout(pieces, take)
        self._blanks, self._samples = assembler.readings(), _samples_for(tuple(samples))
        return layout

    def _row(self, text: bytes) -> Row | None:
        decoded, position = text.decode(errors="replace").rstrip(), 0
        labels: dict[str, str] = {}
        while match := _LABEL.match(decoded, position):
            # An exporter can append the pod's own labels, which must not pass for its own.
            labels.setdefault(match[1].lower(), match[2])
            position = match.end()
        if not labels or position < len(decoded):
            raise ValueError("the page has labels that cannot be read")
        return read_labels(labels, per_container=self._per_container)


@lru_cache(maxsize=64)
def _samples_for(metrics: tuple[tuple[int, Metric], ...]) -> tuple[_Sample, ...]:
    """Cached, so that nodes of one shape keep one copy between them."""
    return tuple((index, m.signal, float(m.scale), surely_valid_below(m), m) for index, m in metrics)


def _stamped_sample(text: bytes) -> tuple[float, float]:
    """The value, and its time in seconds. Raises ValueError."""
    with suppress(ValueError):
        value, stamp = map(float, text.split())
        if math.isfinite(stamp):
            return value, stamp / 1000 if stamp >= _MILLISECONDS_FROM else stamp
    raise ValueError("the page has a sample that cannot be read")
