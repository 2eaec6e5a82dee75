"""The webhook's connections: under limits from their first byte, and with a short way for reviews."""

import asyncio
import ssl
from asyncio.sslproto import SSLProtocol
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from bailiff.connections import Connections, Limits
from webhook.app import HOOKS, MAX_REVIEW_BYTES, TOO_LARGE, AdmissionApp
from webhook.review import Hook

# The API server reuses a connection for 90 s, and fails the call if we close it just as it does.
LIMITS = Limits(busy=512, busy_seconds=10, busy_bytes=32 * 2**20, idle=256, idle_seconds=120)
_LONG_REPLY = 16 * 1024  # may not fit the socket's buffer
_HOOKS = {path.encode(): hook for path, hook in HOOKS.items()}


class LimitedTls(SSLProtocol):
    """We set up TLS ourselves, as uvicorn hears nothing of a client that stalls in the handshake."""

    def __init__(self, app: AdmissionApp, tls: ssl.SSLContext, connections: Connections, **uvicorn: Any) -> None:
        self._connections, self._http = connections, _Reviews(app, self, **uvicorn)
        super().__init__(asyncio.get_running_loop(), self._http, tls, None, server_side=True)  # type: ignore[arg-type]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._socket = transport
        super().connection_made(transport)
        self._connections.hold(self)

    def buffer_updated(self, nbytes: int) -> None:
        self._connections.hold(self, nbytes)
        if not self._socket.is_closing():
            super().buffer_updated(nbytes)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._connections.forget(self)
        super().connection_lost(exc)
        # These refer to each other, and would hold the TLS buffers until the collector comes, which may take long.
        # uvicorn lets go of its parser only where the handshake was completed.
        self._http.parser = None  # type: ignore[assignment]
        del self._http

    @property
    def backed_up(self) -> bool:
        return bool(self._socket.get_write_buffer_size())

    def answered(self, size: int, *, last: bool) -> None:
        if self._socket.is_closing():
            return
        if last:
            self._connections.hold(self, size)  # until the client has taken it
        else:
            self._connections.rest(self)

    def drop(self, why: str) -> None:
        self._http.explain_drop(why)
        self._socket.abort()


class _Reviews(HttpToolsProtocol):
    """Answers a review directly, in one write: an ASGI task would cost as much as the decision.

    Any other request goes to the app by uvicorn's usual way, and is the connection's last.
    """

    def __init__(self, app: AdmissionApp, tls: LimitedTls, **uvicorn: Any) -> None:
        super().__init__(**uvicorn)
        self._admission, self._tls = app, tls
        self._hook: Hook | None = None  # of the review that is arriving
        self._body = bytearray()
        self._stopping = False

    def on_headers_complete(self) -> None:
        if self.transport.is_closing() or self.cycle:
            return
        self._hook = _HOOKS.get(self.url.partition(b"?")[0]) if self.parser.get_method() == b"POST" else None
        if not self._hook:
            super().on_headers_complete()
        elif self.expect_100_continue:
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, body: bytes) -> None:
        if self._hook:
            self._body += body
            if len(self._body) > MAX_REVIEW_BYTES:
                self._refuse(*TOO_LARGE)
        elif self.cycle:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._hook:
            # Reading all that has arrived, then deciding it all, then sending it all keeps the CPU's caches warm.
            self.loop.call_soon(self._answer, self._hook, self._body, not self.parser.should_keep_alive())
            self._hook, self._body = None, bytearray()
        elif self.cycle:
            super().on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._body = bytearray()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        self._stopping = True
        if not self._hook:
            self.loop.call_soon(self.loop.call_soon, super().shutdown)  # after an answer that is due, in two steps

    def explain_drop(self, why: str) -> None:
        if self._hook:
            self._refuse(503, f"{why}\n".encode())

    def _answer(self, hook: Hook, body: bytearray, last: bool) -> None:
        try:
            status, reply = self._admission.reply(hook, body)
        except Exception:
            self.loop.call_soon(self._send, 500, b"the webhook failed: see its log\n", True)
            raise
        self.loop.call_soon(self._send, status, reply, last or len(reply) > _LONG_REPLY)

    def _refuse(self, status: int, reply: bytes) -> None:
        self._hook, self._body = None, bytearray()
        if not self.transport.is_closing():
            self.transport.write(_response(status, reply, last=True))
            self.transport.close()

    def _send(self, status: int, reply: bytes, last: bool) -> None:
        if self.transport.is_closing():
            return
        last = last or self._admission.draining or self._stopping or self._tls.backed_up
        self.transport.write(_response(status, reply, last=last))
        self._tls.answered(len(reply), last=last)
        if last:
            self.transport.close()


def _response(status: int, body: bytes, *, last: bool) -> bytes:
    kind, close = b"application/json" if status == 200 else b"text/plain", b"connection: close\r\n" if last else b""
    return b"%scontent-type: %s\r\ncontent-length: %d\r\n%s\r\n%s" % (STATUS_LINE[status], kind, len(body), close, body)
