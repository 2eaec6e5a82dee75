"""Limits on what a server's clients can make it hold. Those who hold most, or longest, make way for the rest."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn, Protocol

from prometheus_client import Counter

DROPPED = Counter("gpu_bailiff_connections_dropped", "Connections closed to stay within a limit", ["limit"])


class Limits(NamedTuple):
    busy: int  # connections that have a request under way, or have yet to send their first
    busy_seconds: float
    busy_bytes: int  # all that those have sent, together
    idle: int = 0  # connections between two requests
    idle_seconds: float = 0


class Client(Protocol):
    def drop(self, why: str) -> None:
        """Closes the connection at once."""


class Connections:
    def __init__(self, limits: Limits, clock: Callable[[], float] = time.monotonic) -> None:
        self._limits, self._clock = limits, clock
        self._busy: dict[Client, float] = {}  # since when, oldest first
        self._idle: dict[Client, float] = {}
        self._bytes: dict[Client, int] = {}
        self._total = 0

    def hold(self, client: Client, size: int = 0) -> None:
        """It has connected, or sent more."""
        limits = self._limits
        if client not in self._busy:
            self._idle.pop(client, None)
            self._busy[client], self._bytes[client] = self._clock(), 0
            if len(self._busy) > limits.busy:
                self._drop(next(iter(self._busy)), "connections", f"more than {limits.busy} requests are under way")
        self._bytes[client] += size
        self._total += size
        while self._total > limits.busy_bytes:
            why = f"requests under way exceed {limits.busy_bytes // 2**20} MiB, and this is the largest"
            self._drop(max(self._bytes, key=self._bytes.__getitem__), "bytes", why)

    def rest(self, client: Client) -> None:
        """It has been answered, and may ask again."""
        self.forget(client)
        self._idle[client] = self._clock()
        if len(self._idle) > self._limits.idle:
            self._drop(next(iter(self._idle)), "connections")

    def forget(self, client: Client) -> None:
        if self._busy.pop(client, None) is None:
            self._idle.pop(client, None)
        else:
            self._total -= self._bytes.pop(client)

    def expire(self) -> None:
        now, limits = self._clock(), self._limits
        for client in [client for client, since in self._busy.items() if now - since > limits.busy_seconds]:
            self._drop(client, "time", f"a request may take {limits.busy_seconds:g} s to arrive")
        for client in [client for client, since in self._idle.items() if now - since > limits.idle_seconds]:
            self._drop(client)

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(1)
            self.expire()

    def _drop(self, client: Client, limit: str = "", why: str = "") -> None:
        self.forget(client)
        if limit:
            DROPPED.labels(limit).inc()
        client.drop(why)


class OneRequest(asyncio.Protocol):
    """Puts under the limits a plain connection that `inner` closes after one request."""

    def __init__(self, inner: asyncio.Protocol, connections: Connections) -> None:
        self._inner, self._connections = inner, connections

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        self._inner.connection_made(transport)
        self._connections.hold(self)

    def data_received(self, data: bytes) -> None:
        self._inner.data_received(data)
        self._connections.hold(self, len(data))

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.forget(self)
        self._inner.connection_lost(exc)

    def drop(self, why: str) -> None:
        self._transport.abort()
