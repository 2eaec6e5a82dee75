"""Turns one device's series, which run through time, into moments, which run across its metrics.

Most moments in a reply were also in the last one, so values stay text until they are wanted.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from itertools import compress
from typing import Annotated, NamedTuple

import msgspec

from reaper.model.readings import Signal
from reaper.observe.telemetry.promql import number, parsed
from reaper.observe.telemetry.series import METRICS, surely_valid_below

# ruff: noqa: B905 - the lengths match by construction, and `strict` makes `zip` much slower to call


Names = tuple[str, ...]
Moment = tuple[float, Names, list[bytes]]  # a time, the metrics that were sampled then, and the text of each value

_Series = list[list[tuple[float, str]]]


def moments(names: Names, series: tuple[bytes, ...]) -> list[Moment]:
    """`series` has the JSON of each name's samples, such as [[60,"0"],[90,"93"]], or nothing. Raises FetchError."""
    if b"" in series:
        names, series = tuple(compress(names, series)), tuple(filter(None, series))
    samples = b"[%s]" % b",".join(series)
    pieces = samples.split(b'"')  # every other piece is a value
    if b"\\" not in samples and (times := _shared_times(b'""'.join(pieces[::2]))):
        step = 2 * len(times)
        return [(at, names, pieces[start::step]) for at, start in times]
    found: dict[float, list[tuple[str, str]]] = defaultdict(list)
    for name, points in zip(names, parsed(samples, _Series)):
        for at, value in points:
            found[at].append((name, value))
    return [(at, tuple(n for n, _ in found[at]), [v.encode() for _, v in found[at]]) for at in sorted(found)]


@lru_cache(maxsize=4)  # a node's devices are scraped together, and come here in turn
def _shared_times(without_values: bytes) -> list[tuple[float, int]]:
    """Each time, with the piece that holds the first series' value for it. Empty unless all series have the same."""
    first, *others = parsed(without_values, _Series)
    if others.count(first) < len(others):
        return []
    return [(at, 2 * index + 1) for index, (at, _) in enumerate(first)]


class _Reader(NamedTuple):
    decode: Callable[[bytes], tuple[float, ...]]  # raises ValueError unless every value is in range
    signals: tuple[Signal, ...]
    scales: tuple[tuple[Signal, float], ...]


def plain_values(names: Names, texts: list[bytes]) -> dict[Signal, float] | None:
    """The usual case, quickly: None unless every value is surely valid and has a signal of its own."""
    if (reader := _reader(names)) is None:
        return None
    try:
        values = dict(zip(reader.signals, reader.decode(b"[%s]" % b",".join(texts))))
    except ValueError:
        return None
    for signal, scale in reader.scales:
        values[signal] *= scale
    return values


def has_ended(texts: list[bytes]) -> bool:
    """Nothing but NaN is how VictoriaMetrics shows Prometheus's staleness markers."""
    return all(math.isnan(number(text)) for text in texts)


@lru_cache(maxsize=256)
def _reader(names: Names) -> _Reader | None:
    metrics = [METRICS[name] for name in names]
    signals = tuple(metric.signal for metric in metrics)
    if len(set(signals)) < len(signals):
        return None
    in_range = tuple(Annotated[float, msgspec.Meta(ge=0, lt=surely_valid_below(metric))] for metric in metrics)
    decoder = msgspec.json.Decoder(tuple[in_range])  # type: ignore[valid-type]
    return _Reader(decoder.decode, signals, tuple((m.signal, m.scale) for m in metrics if m.scale != 1))
