"""Keeps each of the webhook's connections under limits, from before its TLS handshake until it closes."""

import asyncio
import ssl
from contextlib import suppress
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from bailiff.connections import Connections, Limits

# The API server reuses a connection for 90 s, and fails the call if we close it just as it does.
LIMITS = Limits(busy=512, busy_seconds=10, busy_bytes=32 * 2**20, idle=256, idle_seconds=120)
_LINE_BYTES = 1024  # parsed, a short line of a request's head can take this much
_LONG_REPLY = 16 * 1024  # may not fit the socket's buffer
_UNAVAILABLE = (
    b"HTTP/1.1 503 Service Unavailable\r\ncontent-type: text/plain\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%s"
)


class LimitedConnection(asyncio.Protocol):
    """Stands in front of uvicorn's protocol. It starts TLS itself: uvicorn never hears of a stalled handshake."""

    def __init__(self, tls: ssl.SSLContext, connections: Connections, **uvicorn: Any) -> None:
        self._context, self._connections = tls, connections
        self._state = uvicorn["app_state"] = {"connection": self}  # each request gets a copy, as scope["state"]
        self._http = HttpToolsProtocol(**uvicorn)
        self._tls: asyncio.Transport | None = None
        self._early = b""  # what came along with the end of the handshake
        self._unanswered = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._socket = transport
        self._handshake = asyncio.create_task(self._start_tls())  # which runs before the first read
        self._connections.hold(self)

    async def _start_tls(self) -> None:
        tls = None
        if not self._socket.is_closing():
            with suppress(OSError):
                tls = await asyncio.get_running_loop().start_tls(self._socket, self, self._context, server_side=True)
        if tls is None or self._socket.is_closing():
            self.connection_lost(None)  # asyncio does not always say so during a handshake
            return
        self._tls = tls
        self._http.connection_made(tls)
        early, self._early = self._early, b""
        if early:
            self.data_received(early)

    def data_received(self, data: bytes) -> None:
        if self._tls is None:
            self._early += data
            return
        self._unanswered = True
        self._connections.hold(self, len(data) + _LINE_BYTES * data.count(b"\r"))
        if not self._socket.is_closing():
            self._http.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.forget(self)
        self._state.clear()  # the cycle would hold the TLS buffers until the collector comes, which may take long
        if self._tls:
            self._http.connection_lost(exc)

    def answering(self, status: int, size: int) -> bool:
        """Returns whether it may stay open. One that closes is under the limits until the client has the answer."""
        self._unanswered = False
        if self._socket.is_closing():
            return False
        if status != 200 or size > _LONG_REPLY or self._socket.get_write_buffer_size():
            self._connections.hold(self, size)
            return False
        if not self._http.pipeline:  # else further requests of its own are waiting
            self._connections.rest(self)
        return True

    def drop(self, why: str) -> None:
        if self._unanswered and self._tls and not self._tls.is_closing():
            body = f"{why}\n".encode()
            self._tls.write(_UNAVAILABLE % (len(body), body))
        self._socket.abort()


def reporting_answers(app: ASGIApp) -> ASGIApp:
    """Middleware that tells a request's LimitedConnection of the answer."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        connection: LimitedConnection = scope["state"]["connection"]

        async def report(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if not connection.answering(message["status"], int(headers["content-length"])):
                    headers["connection"] = "close"
            await send(message)

        await app(scope, receive, report)

    return wrapped
