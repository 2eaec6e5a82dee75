"""A GET with neither TLS nor credentials, on a bare socket and llhttp's parser.

A sweep asks a thousand exporters, and aiohttp's client takes several times the CPU for each.
"""

import asyncio
import socket
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import httptools

from reaper.observe.telemetry.http import FetchError

_BUFFER = memoryview(bytearray(2**18))  # for all connections: what is read into it is parsed and copied at once
_BROKEN_OFF = "the exchange fails (it is broken off)"


async def fetch_plain(url: str, *, seconds: float, max_bytes: int) -> bytes:
    """As `http.fetch`, with the same faults. The URL's host must be an IP address."""
    try:
        family, address, request = _request_for(url)
        with socket.socket(family) as connection:
            connection.setblocking(False)
            connection.connect_ex(address)  # a failure shows when the request is sent
            outcome = await _Exchange(connection, request, max_bytes).run(seconds)
    except (OSError, ValueError):
        outcome = FetchError("it cannot be reached")
    if isinstance(outcome, FetchError):
        raise outcome
    return outcome


@lru_cache(maxsize=8192)
def _request_for(url: str) -> tuple[socket.AddressFamily, Any, bytes]:
    parts = urlsplit(url)
    family, *_, address = socket.getaddrinfo(parts.hostname, parts.port or 80, flags=socket.AI_NUMERICHOST)[0]
    request = f"GET {parts.path} HTTP/1.1\r\nHost: {parts.netloc}\r\nAccept: */*\r\nConnection: close\r\n\r\n"
    return family, address, request.encode()


class _Exchange:
    """The event loop calls `_send` and `_receive`, and the parser calls the `on_` methods."""

    def __init__(self, connection: socket.socket, request: bytes, max_bytes: int) -> None:
        self._connection, self._request, self._max_bytes = connection, request, max_bytes
        self._loop = asyncio.get_running_loop()
        self._outcome: asyncio.Future[bytes | FetchError] = self._loop.create_future()
        self._parser = httptools.HttpResponseParser(self)
        self._chunks: list[bytes] = []
        self._size = 0
        self._sent = self._answered = self._has_length = False

    async def run(self, seconds: float) -> bytes | FetchError:
        descriptor = self._connection.fileno()
        self._loop.add_writer(descriptor, self._send)
        timer = self._loop.call_later(seconds, self._end, FetchError("it does not answer in time"))
        try:
            return await self._outcome
        finally:
            timer.cancel()
            (self._loop.remove_reader if self._sent else self._loop.remove_writer)(descriptor)
            del self._parser  # it refers back to this object, which would keep the page until a search for cycles

    def _send(self) -> None:
        try:
            self._connection.sendall(self._request)  # a new connection has room for so little
        except OSError:
            self._end(FetchError("it cannot be reached"))
        else:
            self._loop.add_reader(self._connection.fileno(), self._receive)
            self._loop.remove_writer(self._connection.fileno())
            self._sent = True

    def _receive(self) -> None:
        try:
            size = self._connection.recv_into(_BUFFER)
            self._size += size
            if self._size > self._max_bytes:
                self._end(FetchError(f"its answer is larger than {self._max_bytes // 2**20} MiB"))
            elif size:
                self._parser.feed_data(_BUFFER[:size])
            elif self._answered and not self._has_length:  # such a body ends with its connection
                self.on_message_complete()
            else:
                self._end(FetchError(_BROKEN_OFF))
        except BlockingIOError:
            return
        except OSError:
            self._end(FetchError(_BROKEN_OFF))
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._end(FetchError("the exchange fails (its answer is not HTTP)"))

    def on_header(self, name: bytes, _value: bytes) -> None:
        self._has_length |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        self._answered = True
        if (status := self._parser.get_status_code()) != 200:
            self._end(FetchError(f"it answers {status}", status))

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._end(b"".join(self._chunks))

    def _end(self, outcome: bytes | FetchError) -> None:
        if not self._outcome.done():
            self._outcome.set_result(outcome)
