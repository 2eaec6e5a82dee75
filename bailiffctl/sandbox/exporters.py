"""Serves a simulated node's pages on its own loopback address."""

import asyncio
import ssl
import time
from typing import NamedTuple

from aiohttp import web

from bailiffctl.sandbox.gpus import SimulatedNode, render
from bailiffctl.sandbox.scenarios import dcgm_page

DCGM_PORT = 9400
_CHUNK = b"# padding\n" * 10_000


class Monitor(NamedTuple):
    labels: dict[str, str]
    port: int
    path: str


_HAMI = Monitor({"app.kubernetes.io/component": "hami-device-plugin"}, 9394, "/metrics")
MONITORS = {"vcuda": Monitor({"name": "gpu-manager-ds"}, 5678, "/metric"), "hami": _HAMI, "hami-old": _HAMI}


class Exporter:
    """Beside the scenarios of the page, it knows: down, hangs, trickles, garbage, cut-short and endless."""

    def __init__(
        self, node: SimulatedNode, tls: ssl.SSLContext | None = None, authorization: str | None = None
    ) -> None:
        self.node, self.scrapes = node, 0
        self._tls, self._authorization = tls, authorization

    async def start(self, port: int) -> None:
        self._runner = web.ServerRunner(
            web.Server(self._answer, access_log=None, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, self.node.address, port, ssl_context=self._tls).start()
        if self.node.monitor:
            await web.TCPSite(self._runner, self.node.address, MONITORS[self.node.monitor].port).start()

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        self.scrapes += 1
        node = self.node
        if request.headers.get("Authorization") != self._authorization:
            return web.Response(status=401)
        if node.monitor and (request.url.port, request.path) == MONITORS[node.monitor][1:]:
            return web.Response(body=render(node.monitor_rows(time.time())), content_type="text/plain")
        page = dcgm_page(node, time.time())
        match node.scenario:
            case "down":
                return web.Response(status=503)
            case "hangs":
                await asyncio.sleep(60)
            case "garbage":
                page = node.random.randbytes(4096) + b'\nDCGM_FI_DEV_GPU_UTIL{UUID="} zero\n'
            case "cut-short":
                page = page[: len(page) // 2].rstrip()
            case "trickles" | "endless" as scenario:
                response = web.StreamResponse()
                await response.prepare(request)
                for _ in range(1000):
                    await response.write(_CHUNK if scenario == "endless" else b"#")
                    await asyncio.sleep(0.001 if scenario == "endless" else 0.1)
                return response
        return web.Response(body=page, content_type="text/plain")
