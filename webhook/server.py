"""The webhook process."""

import asyncio
import math
import ssl
from asyncio.sslproto import SSLProtocol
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
from webhook.app import admission_app
from webhook.cluster import ClusterWatch
from webhook.protocol import LIMITS, LimitedConnection, reporting_answers

log = structlog.get_logger()


def server_config(app: ASGIApp, host: str, port: int, tls: ssl.SSLContext) -> uvicorn.Config:
    # asyncio keeps a buffer of 256 KiB for each connection, and has no setting for it. Should this name go, we fail.
    SSLProtocol.max_size = min(SSLProtocol.max_size, 16 * 1024)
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


def limited_config(app: ASGIApp, host: str, port: int, tls: ssl.SSLContext, connections: Connections) -> uvicorn.Config:
    config = server_config(reporting_answers(app), host, port, tls)
    config.ssl_context_factory = None
    config.http = partial(LimitedConnection, tls, connections)  # type: ignore[assignment]  # it is only called
    config.backlog = 128  # this many are accepted at once, before any limit sees them
    return config


async def serve(kube: Kube, host: str, port: int, metrics_port: int, lifetimes: Lifetimes | None, drain: float) -> None:
    """With no `lifetimes`, someone else keeps the certificate Secret and the caBundle."""
    stop, connections = stop_signal(), Connections(LIMITS)
    cluster, certificates = ClusterWatch(kube), CertificateKeeper(kube, lifetimes)
    config = limited_config(admission_app(cluster.view), host, port, certificates.tls.context, connections)
    config.timeout_lame_duck = math.ceil(drain)  # Kubernetes routes calls to a terminating pod for a moment longer
    server = uvicorn.Server(config)

    async def answer() -> None:
        await cluster.listed()
        await certificates.ready.wait()
        log.info("serving", host=host, port=port)
        await server.serve()

    async def stop_before_serving() -> None:
        await stop.wait()
        if server.started:  # uvicorn has had the signal too, and drains
            await asyncio.Future()

    async with serve_probes(host, metrics_port, ready=lambda: server.started and not stop.is_set()):
        await until_first_ends(answer(), stop_before_serving(), cluster.run(), certificates.run(), connections.run())
