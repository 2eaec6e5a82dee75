"""Prometheus's query API, as Prometheus and its look-alikes speak it. Only a whole answer is an answer."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar, cast
from urllib.parse import quote

import aiohttp
import msgspec

from bailiff.policy.model import Prometheus
from reaper.observe.telemetry.http import Access, FetchError, Sift, access_for, fetch

T = TypeVar("T")

MAX_REPLY_BYTES = 64 * 2**20
_LIST_BYTES = 6000  # of a list in a query, once it is in the URL; many proxies refuse more than 8 KiB
_ESCAPED = {ord(sign): f"\\{sign}" for sign in r"\.+*?()|[]{}^$"}  # no more, or Prometheus scans every value
_POINTS = msgspec.json.Decoder(list[tuple[float, float]], strict=False)
_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)
_WHOLE_ANSWERS = {
    # Thanos and VictoriaMetrics otherwise answer 200 with whatever part they could reach.
    "partial_response": "false",
    "dedup": "true",
    "max_source_resolution": "0",
    "deny_partial_response": "1",
    "nocache": "1",  # VictoriaMetrics otherwise leaves out the last 30 s
}


@dataclass
class Dialect:
    """What has been learnt about a server, for later clients of the same one."""

    url: str | None = None
    refuses_extras: bool = False  # Google's answers 400 to any parameter that Prometheus does not have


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


class QueryClient:
    """Its methods raise FetchError."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        settings: Prometheus,
        credentials: Mapping[str, str],
        seconds: float,
        dialect: Dialect | None = None,
        *,
        compressed: bool = True,
    ) -> None:
        access = access_for(settings.auth, credentials)
        tenant = {"X-Scope-OrgID": settings.tenant} if settings.tenant else {}
        encoding = {} if compressed else {"Accept-Encoding": "identity"}
        self._access = Access(access.headers | tenant | encoding, access.tls, access.server_name)
        self._session, self._url, self._seconds = session, f"{settings.url}/api/v1", seconds
        self._dialect = dialect or Dialect()
        if self._dialect.url != settings.url:
            self._dialect.url, self._dialect.refuses_extras = settings.url, False
        self.lags = False  # whether functions leave out the newest samples, as `now` has found
        self.selector = ",".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in settings.selector.items())

    def series(self, name: str, *matchers: str) -> str:
        """A selector of this cluster's series. It names the metric, as some managed services allow no regex on that."""
        return f"{name}{{{','.join(filter(None, (self.selector, *matchers)))}}}"

    async def query(self, expression: str, kind: type[T], at: float | None = None) -> T:
        return decode(await self.instant(expression, at), kind)

    async def instant(self, expression: str, at: float | None = None, sift: Sift | None = None) -> bytes:
        return await self._get("query", {"query": expression} | ({"time": f"{at:.3f}"} if at else {}), sift)

    async def over_range(self, expression: str, first: float, last: float, step: float) -> bytes:
        moments = {"start": f"{first:.3f}", "end": f"{last:.3f}", "step": f"{step:.3f}"}
        return await self._get("query_range", {"query": expression} | moments)

    async def now(self) -> float:
        """VictoriaMetrics has no scalars, and its `time()` can be 30 s slow. A vector's timestamp is right on all."""
        for sample in await self.query("vector(time())", list[Sample]):
            at, evaluated_at = sample.value
            self.lags = not at - number(evaluated_at) <= 1
            return at
        raise FetchError("it does not tell the time")

    async def _get(self, path: str, params: dict[str, str], sift: Sift | None = None) -> bytes:
        async def ask(params: dict[str, str]) -> bytes:
            url, seconds = f"{self._url}/{path}", self._seconds
            return await fetch(
                self._session, url, self._access, seconds=seconds, max_bytes=MAX_REPLY_BYTES, params=params, sift=sift
            )

        if not self._dialect.refuses_extras:
            try:
                return await ask(params | _WHOLE_ANSWERS)
            except FetchError as error:
                if error.status != 400:
                    raise
        body = await ask(params)  # a partial answer still says that it is one, and `decode` refuses it
        self._dialect.refuses_extras = True
        return body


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


def name_label(name: str) -> bytes:
    """As it stands in a reply."""
    return b'"__name__":"%s"' % name.encode()


def nameless_series(body: bytes, name: str) -> list[RawSeries]:
    """With the name blanked, so that one device's series have the same text for their labels."""
    return decode(body.replace(name_label(name), name_label("")), list[RawSeries])


def labels_in(text: bytes) -> dict[str, str]:
    return parsed(text, dict[str, str])


def points(values: bytes) -> list[tuple[float, float]]:
    try:
        return _POINTS.decode(values)
    except ValueError:  # such as +Inf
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
