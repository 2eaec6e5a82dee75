"""The webhook process."""

import asyncio
import asyncio.sslproto
import gc
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import structlog
import uvicorn
from starlette.types import ASGIApp

from bailiff.connections import Connections
from bailiff.kube.client import Kube
from bailiff.probes import serve_probes
from bailiff.service import stop_signal, until_first_ends
from certs.keeper import CertificateKeeper
from certs.rotation import Lifetimes
from webhook.app import AdmissionApp
from webhook.cluster import ClusterWatch
from webhook.protocol import LIMITS, LimitedTls

log = structlog.get_logger()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` drains first


def server_config(app: ASGIApp, host: str, port: int, tls: ssl.SSLContext) -> uvicorn.Config:
    # asyncio keeps a buffer of this size for each connection, and allocates another for each read. Its own is 256 KiB.
    asyncio.sslproto.SSLProtocol.max_size = 16 * 1024
    return uvicorn.Config(
        app,
        host=host,
        port=port,
        ssl_context_factory=lambda *_: tls,
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=int(LIMITS.idle_seconds),
        timeout_graceful_shutdown=5,
    )


def limited_config(
    app: AdmissionApp, host: str, port: int, tls: ssl.SSLContext, connections: Connections
) -> uvicorn.Config:
    config = server_config(app, host, port, tls)
    config.ssl_context_factory = None
    config.http = partial(LimitedTls, app, tls, connections)  # type: ignore[assignment]  # it is only called
    config.headers = [("connection", "close")]  # on what is no review
    config.backlog = 128  # this many are accepted at once, before any limit sees them
    return config


async def serve(kube: Kube, host: str, port: int, metrics_port: int, lifetimes: Lifetimes | None, drain: float) -> None:
    """With no `lifetimes`, someone else keeps the certificate Secret and the caBundle."""
    stop = stop_signal()
    cluster, certificates = ClusterWatch(kube), CertificateKeeper(kube, lifetimes)
    app = AdmissionApp(cluster.view)
    connections = Connections(LIMITS)
    server = _Server(limited_config(app, host, port, certificates.tls.context, connections))

    async def answer() -> None:
        await cluster.listed()
        await certificates.ready.wait()
        gc.freeze()  # so that collections skip all that was imported
        log.info("serving", host=host, port=port)
        await server.serve()

    async def drain_on_stop() -> None:
        await stop.wait()
        if server.started:
            # Kubernetes routes calls to a terminating pod for a moment longer.
            app.draining = True
            await asyncio.sleep(drain)
            server.should_exit = True
            await asyncio.Future()

    async with serve_probes(host, metrics_port, ready=lambda: server.started and not app.draining):
        await until_first_ends(answer(), drain_on_stop(), cluster.run(), certificates.run(), connections.run())
