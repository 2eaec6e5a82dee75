"""A cache of one kind, kept current by list and watch."""

import asyncio
import random
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

import aiohttp
import msgspec
import structlog

from bailiff.kube.client import ApiError, Kube, Params
from bailiff.kube.decoding import decode, report_unreadable
from bailiff.kube.objects import Json, Object

log = structlog.get_logger()
T = TypeVar("T", bound=Object)
Key = tuple[str, str]  # namespace and name

# The server ends each watch after this long, so a connection that stays silent for longer is dead.
WATCH_SECONDS = 20
_WATCH_TIMEOUT = aiohttp.ClientTimeout(connect=5, sock_read=WATCH_SECONDS + 5)
_MAX_BACKOFF = 8.0
_ABSENT_KIND_RETRY = 60.0


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Cache(Generic[T]):
    """`keep` returns what to store of an object, or None to leave it out. An `optional` kind may be absent."""

    def __init__(
        self,
        kube: Kube,
        path: str,
        kind: type[T],
        *,
        params: Params | None = None,
        keep: Callable[[T], T | None] = lambda item: item,
        on_change: Callable[[], None] = lambda: None,
        optional: bool = False,
    ) -> None:
        self.items: dict[Key, T] = {}
        self.listed = asyncio.Event()  # stays set; the items may be stale unless `in_sync`
        self.in_sync = False
        self._kube, self._path, self._kind, self._params = kube, path, kind, dict(params or {})
        self._keep, self._on_change, self._optional = keep, on_change, optional
        self._version = ""
        self._epoch = 0
        self._stream: aiohttp.ClientResponse | None = None

    def relist(self) -> None:
        """For when `keep` has changed its mind."""
        self._epoch += 1
        self._version = ""
        self.in_sync = False
        if self._stream:
            self._stream.close()

    async def run(self) -> NoReturn:
        backoff = 0.25
        while True:
            try:
                if not self._version:
                    await self._list()
                await self._watch()
                backoff = 0.25
            except (ApiError, msgspec.DecodeError) as error:
                status = error.status if isinstance(error, ApiError) else 0
                if status == 404 and self._optional:
                    self._swap({})
                    await asyncio.sleep(_ABSENT_KIND_RETRY)
                    continue
                # A resumed watch would claim to be in sync while it still replays what was missed.
                self.in_sync, self._version = False, ""
                log.log(10 if status == 410 else 30, "watch interrupted", path=self._path, cause=str(error))
                await asyncio.sleep(backoff * random.uniform(0.5, 1))
                backoff = min(2 * backoff, _MAX_BACKOFF)

    def _swap(self, items: dict[Key, T]) -> None:
        self.items, self.in_sync = items, True
        self._on_change()
        self.listed.set()

    async def _list(self) -> None:
        epoch, version, items = self._epoch, "", {}
        async for page in self._kube.pages(self._path, self._kind, self._params):
            version = page.metadata.resource_version
            for item in page.items or ():
                if (kept := self._keep(item)) is not None:
                    items[item.metadata.namespace, item.metadata.name] = kept
        if epoch == self._epoch:
            self._version = version
            self._swap(items)

    async def _watch(self) -> None:
        if not self._version:
            return
        params = self._params | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        async with self._kube.open("GET", self._path, params, timeout=_WATCH_TIMEOUT) as response:
            self._stream, pending = response, bytearray()
            async for chunk in response.content.iter_any():  # one event can exceed aiohttp's line limit
                if not self._version:
                    return
                pending += chunk
                if b"\n" not in chunk:
                    continue
                *lines, pending = pending.split(b"\n")
                if any([self._apply(bytes(line)) for line in lines if line]):  # noqa: C419 - every line must be applied
                    self._on_change()

    def _apply(self, line: bytes) -> bool:
        """Returns whether the cache changed."""
        event = decode(line, _Event)
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Json)
            raise ApiError(status.get("code", 0), status.get("message", ""))
        try:
            item = decode(event.object, Object if event.type == "BOOKMARK" else self._kind)
        except msgspec.ValidationError as error:
            meta = report_unreadable(event.object, error)
            self._version = meta.resource_version
            return self.items.pop((meta.namespace, meta.name), None) is not None
        self._version = item.metadata.resource_version
        if not isinstance(item, self._kind) or event.type == "BOOKMARK":
            return False
        key = (item.metadata.namespace, item.metadata.name)
        kept = None if event.type == "DELETED" else self._keep(item)
        if kept is None:
            return self.items.pop(key, None) is not None
        changed = self.items.get(key) != kept
        self.items[key] = kept
        return changed


def named(name: str) -> Params:
    """Watches one object, which RBAC can then grant by name."""
    return {"fieldSelector": f"metadata.name={name}"}
