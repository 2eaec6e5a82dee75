"""A read-only page on loopback. It shows what the caller's credentials can read, so nobody else may reach it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from importlib.resources import files

import msgspec
from aiohttp import web

from bailiff.kube.client import ApiError
from bailiffctl.report import Report

_FILES = {
    "/": ("index.html", "text/html"),
    "/app.js": ("app.js", "text/javascript"),
    "/style.css": ("style.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_REST = 3.0  # seconds between reads of the cluster, at least


class Dashboard:
    def __init__(self, read: Callable[[], Awaitable[Report]]) -> None:
        self._read, self._lock = read, asyncio.Lock()
        self._body, self._fresh_until = b"", 0.0

    async def start(self, port: int) -> web.ServerRunner:
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=0.5)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        return runner

    async def report(self) -> bytes:
        """A large cluster takes long to read, and is then read less often."""
        async with self._lock:
            if (started := time.monotonic()) > self._fresh_until:
                self._body = msgspec.json.encode(await self._read())
                self._fresh_until = time.monotonic() + max(_REST, 5 * (time.monotonic() - started))
            return self._body

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        def reply(status: int, body: bytes, content_type: str = "text/plain") -> web.Response:
            return web.Response(status=status, body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)

        # Another name that resolves here would let any web page read this one.
        host = request.headers.get("Host", "").lower()
        name, _, port = host.rpartition(":")
        if host not in _LOOPBACK and not (name in _LOOPBACK and port.isdigit()):
            return reply(403, b"the dashboard answers only to a loopback Host\n")
        if request.method not in ("GET", "HEAD"):
            return reply(405, b"the dashboard is read-only\n")
        if request.path in _FILES:
            file, content_type = _FILES[request.path]
            return reply(200, files(__name__).joinpath(file).read_bytes(), content_type)
        if request.path != "/status.json":
            return reply(404, b"not found\n")
        try:
            return reply(200, await self.report(), "application/json")
        except ApiError as error:
            return reply(502, str(error).encode())
