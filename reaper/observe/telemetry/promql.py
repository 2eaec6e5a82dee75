"""The text of Prometheus's queries and replies. Only a whole answer is an answer."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, Generic, TypeVar, cast
from urllib.parse import quote

import msgspec

from reaper.observe.telemetry.http import FetchError

T = TypeVar("T")

_LIST_BYTES = 6000  # of a list in a query, once it is in the URL; many proxies refuse more than 8 KiB
_ESCAPED = {ord(sign): f"\\{sign}" for sign in r"\.+*?()|[]{}^$"}  # no more, or Prometheus scans every value
_POINTS = msgspec.json.Decoder(list[tuple[float, float]], strict=False)
_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)


class Sample(msgspec.Struct, gc=False):
    metric: dict[str, str]
    value: tuple[float, str]


class RawSeries(msgspec.Struct, gc=False):
    metric: msgspec.Raw
    values: msgspec.Raw


class _Data(msgspec.Struct, Generic[T]):
    result: T


class _Reply(msgspec.Struct, Generic[T], rename="camel"):
    status: str
    data: _Data[T]
    warnings: list[Any] | None = None
    is_partial: bool = False


def decode(body: bytes, kind: type[T]) -> T:
    """The result in a reply. Raises FetchError."""
    reply: _Reply[T] = parsed(body, _Reply[kind])  # type: ignore[valid-type]
    if reply.status != "success" or reply.warnings or reply.is_partial:
        raise FetchError("its answer is partial, or carries warnings")
    return reply.data.result


def parsed(text: bytes, kind: type[T]) -> T:
    """A reply, or a part of one. Raises FetchError."""
    try:
        return cast(T, _decoder(kind).decode(text))
    except (ValueError, RecursionError):
        raise FetchError("its answer is not a query result") from None


def nameless_series(body: bytes, name: str) -> list[RawSeries]:
    """With the name blanked, so that one device's series have the same text for their labels."""
    return decode(body.replace(b'"__name__":"%s"' % name.encode(), b'"__name__":""'), list[RawSeries])


def labels_in(text: bytes) -> dict[str, str]:
    return parsed(text, dict[str, str])


def points(values: bytes) -> list[tuple[float, float]]:
    """Each time and value of a series, with NaN for text that is no number. Raises FetchError."""
    with suppress(ValueError):  # such as for +Inf
        found = _POINTS.decode(values)
        if values.count(b'"') == 2 * len(found):  # the quick decoder would also take a value that is not text
            return found
    return [(at, number(text)) for at, text in parsed(values, list[tuple[float, str]])]


def number(text: str | bytes) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def batches(terms: Iterable[str]) -> Iterator[list[str]]:
    """As many at a time as fit one query."""
    batch: list[str] = []
    size = 0
    for term in terms:
        length = len(quote(term)) + len("+or+")
        if batch and size + length > _LIST_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(term)
        size += length
    if batch:
        yield batch


def one_of(label: str, values: Iterable[str]) -> list[str]:
    """Matchers that between them match exactly these values, each short enough for one query."""
    literals = (json.dumps(value.translate(_ESCAPED), ensure_ascii=False)[1:-1] for value in sorted(values))
    return [f'{label}=~"{"|".join(batch)}"' for batch in batches(literals)]
