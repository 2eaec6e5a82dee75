"""The metrics port of both services: /metrics, /healthz and /readyz."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

Probe = Callable[[], bool]


@asynccontextmanager
async def serve_probes(host: str, port: int, *, ready: Probe, healthy: Probe = lambda: True) -> AsyncIterator[None]:
    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    def answer(probe: Probe) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handler(_: web.Request) -> web.Response:
            return web.Response(text="ok\n") if probe() else web.Response(status=503, text="no\n")

        return handler

    app = web.Application()
    app.add_routes(
        [web.get("/metrics", metrics), web.get("/healthz", answer(healthy)), web.get("/readyz", answer(ready))]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        # An empty host means every address, IPv4 and IPv6.
        await web.TCPSite(runner, host or None, port).start()
        yield
    finally:
        await runner.cleanup()
