"""The metrics port of each service: /metrics, /healthz and /readyz."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from bailiff.connections import Connections, Limits, OneRequest

Probe = Callable[[], bool]

_LIMITS = Limits(busy=64, busy_seconds=30, busy_bytes=2**20)


@asynccontextmanager
async def serve_probes(host: str, port: int, *, ready: Probe, healthy: Probe = lambda: True) -> AsyncIterator[None]:
    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    def answer(probe: Probe) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handler(_: web.Request) -> web.Response:
            return web.Response(text="ok\n") if probe() else web.Response(status=503, text="no\n")

        return handler

    async def close_after(_: web.Request, response: web.StreamResponse) -> None:
        response.force_close()
        response.headers["Connection"] = "close"

    app = web.Application()
    app.on_response_prepare.append(close_after)
    app.add_routes(
        [web.get("/metrics", metrics), web.get("/healthz", answer(healthy)), web.get("/readyz", answer(ready))]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    handlers, connections = runner.server, Connections(_LIMITS)
    assert handlers
    expiry = asyncio.create_task(connections.run())
    try:
        # An empty host means every address, IPv4 and IPv6.
        server = await asyncio.get_running_loop().create_server(
            lambda: OneRequest(handlers(), connections), host or None, port, backlog=_LIMITS.busy
        )
        with closing(server):
            yield
    finally:
        expiry.cancel()
        await runner.cleanup()
