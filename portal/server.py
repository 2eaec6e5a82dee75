"""The portal process."""

import asyncio
from base64 import b64decode

import structlog
import uvicorn
from prometheus_client import Gauge
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from bailiff import names
from bailiff.connections import Connections, Limits, OneRequest
from bailiff.kube.client import Kube
from bailiff.kube.objects import Data
from bailiff.kube.resources import SECRETS
from bailiff.kube.watch import Cache, named
from bailiff.policy.live import LivePolicy
from bailiff.probes import serve_probes
from bailiff.service import stop_signal, until_first_ends
from portal.app import portal_app
from reaper.tell import links

log = structlog.get_logger()

SECONDS_TO_ASK = 10.0
SECONDS_IN_ALL = 60.0
_MAX_CONNECTIONS = 512
_LIMITS = Limits(busy=256, busy_seconds=SECONDS_IN_ALL, busy_bytes=8 * 2**20)  # the oldest and largest make way
_MAX_HEAD_BYTES = 32 * 1024  # leaves room for the cookies of a single sign-on in front

KEY_USABLE = Gauge("gpu_bailiff_portal_key_usable", "1 while the credentials Secret has a usable portal-key")


class _Impatient(H11Protocol):
    """Drops slow clients, for which uvicorn itself would wait for ever. Each connection serves one request."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadlines = (
            self.loop.call_later(SECONDS_TO_ASK, self._drop_if_still_asking),
            self.loop.call_later(SECONDS_IN_ALL, transport.abort),
        )

    def connection_lost(self, exc: Exception | None) -> None:
        for deadline in self._deadlines:
            deadline.cancel()
        super().connection_lost(exc)

    def _drop_if_still_asking(self) -> None:
        if self.cycle is None or self.cycle.more_body:
            self.transport.abort()


class LiveKey:
    """Follows the key in the credentials Secret."""

    def __init__(self, kube: Kube) -> None:
        path = SECRETS.path(names.NAMESPACE)
        self.cache = Cache(kube, path, Data, params=named(names.CREDENTIALS_SECRET), on_change=self._report)

    def current(self) -> str | None:
        """The signing key, if usable. None while the watch is broken: the key may have changed to end all links."""
        secret = self.cache.items.get((names.NAMESPACE, names.CREDENTIALS_SECRET), Data())
        key = b64decode(secret.data.get(links.KEY, "")).decode(errors="replace")
        return key if self.cache.in_sync and links.is_usable(key) else None

    def _report(self) -> None:
        KEY_USABLE.set(usable := self.current() is not None)
        if not usable:
            wanted = f"{links.KEY}, of {links.SHORTEST_KEY} characters or more"
            log.error("no link works", cause=f"the Secret {names.CREDENTIALS_SECRET} needs the key {wanted}")


def server_for(app: ASGIApp, host: str, port: int) -> uvicorn.Server:
    connections = Connections(_LIMITS)
    config = uvicorn.Config(
        app,
        host=host,
        port=port,
        http=lambda **given: OneRequest(_Impatient(**given), connections),  # type: ignore[arg-type]
        backlog=128,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        headers=[("Connection", "close")],
        limit_concurrency=_MAX_CONNECTIONS,
        h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


async def serve(kube: Kube, host: str, port: int, metrics_port: int) -> None:
    stop, policy, key = stop_signal(), LivePolicy(kube), LiveKey(kube)
    server = server_for(portal_app(kube, lambda: policy.current, key.current), host, port)

    async def answer() -> None:
        await policy.cache.listed.wait()
        await key.cache.listed.wait()
        log.info("serving", host=host, port=port)
        await server.serve()

    async def stop_before_serving() -> None:
        await stop.wait()
        if server.started:  # uvicorn has had the signal too, and first finishes its requests
            await asyncio.Future()

    async with serve_probes(host, metrics_port, ready=lambda: server.started and not stop.is_set()):
        await until_first_ends(answer(), stop_before_serving(), policy.run(), key.cache.run())
