"""Helpers and tables that releases offered and we no longer need. Most served to read telemetry in pieces."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from io import BytesIO
from itertools import compress

import aiohttp
import msgspec
from yarl import URL

from bailiff.gpus.stacks import STACKS, Stack
from bailiff.kube.objects import Pod
from bailiff.policy.model import Telemetry
from reaper.model.readings import Reading, Signal
from reaper.observe.telemetry import http, prometheus, samples
from reaper.observe.telemetry.exporters.kind import Metric
from reaper.observe.telemetry.exposition import MAX_SAMPLES
from reaper.observe.telemetry.promql import labels_in, nameless_series, number, parsed
from reaper.observe.telemetry.series import LOWEST_SENTINEL, METRICS, Assembler, add_value
from reaper.observe.telemetry.targets import endpoints, serves
from webhook.translation.targets import BY_SHARING

AMD_DRIVER = STACKS[Stack.AMD].driver
TARGETS = {name: target.write for name, target in BY_SHARING.items()}

Sift = Callable[[bytes], bytes]
LabelText = tuple[bytes, ...]
Names = tuple[str, ...]
Moment = tuple[float, Names, list[bytes]]
_BEFORE_LABELS = b',{"metric":'


class Series(msgspec.Struct, gc=False):
    metric: dict[str, str]
    values: list[tuple[float, str]]


def may_be_exporter(pod: Pod, settings: Telemetry) -> bool:
    return any(serves(pod, endpoint) for endpoint in endpoints(settings).values())


async def fetch(
    session: aiohttp.ClientSession,
    url: str | URL,
    access: http.Access,
    *,
    seconds: float,
    max_bytes: int,
    params: Mapping[str, str] | None = None,
    method: str = "GET",
    expected: tuple[int, ...] = (200,),
    sift: Sift | None = None,
) -> bytes:
    body = await http.fetch(
        session, url, access, seconds=seconds, max_bytes=max_bytes, params=params, method=method, expected=expected
    )
    return sift(body) if sift else body


def name_label(name: str) -> bytes:
    return b'"__name__":"%s"' % name.encode()


def labels_of(text: LabelText) -> dict[str, str]:
    return labels_in(name_label("").join(text).removeprefix(_BEFORE_LABELS) + b"}")


class Table:
    def __init__(self) -> None:
        self._rows: dict[LabelText, dict[str, bytes]] = defaultdict(dict)

    @property
    def columns(self) -> dict[str, list[bytes]]:
        rows = self._rows.values()
        return {name: [row.get(name, b"") for row in rows] for name in dict.fromkeys(n for row in rows for n in row)}

    def take(self, name: str, label_lines: Sequence[bytes], all_samples: Sequence[bytes]) -> None:
        for line, series in zip(label_lines, all_samples, strict=True):
            self._rows[tuple(line.replace(name_label(name), name_label("")).split(name_label("")))][name] = series

    def __iter__(self) -> Iterator[tuple[LabelText, tuple[bytes, ...]]]:
        return zip(self._rows, zip(*self.columns.values(), strict=True), strict=True)


class Tracks(samples.Tracks):
    def __init__(self) -> None:
        super().__init__()
        self.tables: dict[bool, Table] = defaultdict(Table)

    def sift(self, name: str, piece: bytes) -> bytes:
        """All of it is left for `add`."""
        return piece

    def add(self, name: str, reply: bytes) -> None:
        super().add(name, reply)
        for series in nameless_series(reply, name):
            line = b"%s%s\n" % (_BEFORE_LABELS, bytes(series.metric).removesuffix(b"}"))
            self.tables[METRICS[name].per_container].take(name, [line], [bytes(series.values)])


class KnownLabels:
    def by_node(self, tracks: samples.Tracks, node_of: samples.NodeOf) -> samples.ByNode:
        return tracks.by_node(node_of)


class Memory(prometheus.Memory):
    labels = KnownLabels()


def moments(names: Names, series: tuple[bytes, ...]) -> list[Moment]:
    found: dict[float, list[tuple[str, bytes]]] = defaultdict(list)
    for name, text in zip(names, series, strict=False):
        for at, value in parsed(text or b"[]", list[tuple[float, str]]):
            found[at].append((name, value.encode()))
    return [(at, tuple(n for n, _ in found[at]), [v for _, v in found[at]]) for at in sorted(found)]


def plain_values(names: Names, texts: list[bytes]) -> dict[Signal, float] | None:
    reading = Reading("", "", 0, {})
    for name, text in zip(names, texts, strict=False):
        add_value(reading, METRICS[name], number(text))
    return reading.values if len(reading.values) == len(names) else None


def has_ended(texts: list[bytes]) -> bool:
    return all(math.isnan(number(text)) for text in texts)


def finished(readings: Iterable[Reading]) -> list[Reading]:
    assembler = Assembler()
    assembler._readings = {(index, "", ""): reading for index, reading in enumerate(readings)}
    return assembler.readings()


def surely_valid_below(metric: Metric) -> float:
    return min(float(metric.ceiling), LOWEST_SENTINEL)


def cut(page: bytes) -> list[bytes]:
    if page.count(b"}") > MAX_SAMPLES:
        raise ValueError(f"the page has more than {MAX_SAMPLES} samples")
    return BytesIO(page.replace(b"}", b"}\n")).readlines()


class Layout:
    def __init__(self, pieces: Sequence[bytes], take: Callable[[bytes], bool]) -> None:
        self._shape, self._wanted, line = _without_values(pieces), [], b""
        for piece in pieces:
            line, ends = line + piece[:-1], not piece.endswith(b"}\n")
            self._wanted.append(ends and take(line))
            line = b"" if ends else line

    def fits(self, pieces: Sequence[bytes]) -> bool:
        return _without_values(pieces) == self._shape

    def values(self, pieces: Sequence[bytes]) -> Iterator[bytes]:
        return compress(pieces, self._wanted)


def _without_values(pieces: Sequence[bytes]) -> list[bytes]:
    return [piece if b"{" in piece or b"}" in piece else b"" for piece in pieces]
