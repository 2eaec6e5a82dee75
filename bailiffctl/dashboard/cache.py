"""Shares one read of the cluster among all open pages."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import msgspec


class CachedJson:
    def __init__(self, read: Callable[[], Awaitable[object]], rest: float) -> None:
        self._read, self._rest, self._lock = read, rest, asyncio.Lock()
        self._body, self._fresh_until = b"", 0.0

    async def get(self) -> bytes:
        """A large cluster takes long to read, and is then read less often."""
        async with self._lock:
            if (started := time.monotonic()) > self._fresh_until:
                self._body = msgspec.json.encode(await self._read())
                self._fresh_until = time.monotonic() + max(self._rest, 5 * (time.monotonic() - started))
            return self._body

    async def expire(self) -> None:
        async with self._lock:  # a read that is under way began too early
            self._fresh_until = 0
