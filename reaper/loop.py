"""The reaper process."""

import asyncio
import gc
import time
from contextlib import suppress
from typing import NoReturn

import aiohttp
import structlog

from bailiff import names
from bailiff.kube.client import ApiError, Kube
from bailiff.kube.lease import Lease
from bailiff.probes import serve_probes
from bailiff.service import stop_signal, until_first_ends
from bailiff.times import times_in
from reaper.observe.inventory import Inventory
from reaper.sweeper import Sweeper
from reaper.tell import metrics
from reaper.tell.notifier import Notifier

log = structlog.get_logger()

GC_THRESHOLD = 50_000  # by default, a large fleet's caches are searched for cycles several times a sweep
_STALLED_AFTER = 600.0  # beyond the interval
_LAST_NOTICES_WITHIN = 2.0


async def serve(kube: Kube, host: str, metrics_port: int, lease_duration: float) -> None:
    gc.set_threshold(GC_THRESHOLD)
    stop = stop_signal()
    inventory, lease = Inventory(kube), Lease(kube, names.REAPER, lease_duration)
    turned_at = time.monotonic()
    sweeper: Sweeper | None = None

    def leads() -> bool:
        return lease.held and sweeper is not None and not sweeper.outlived

    async def loop(session: aiohttp.ClientSession, notifier: Notifier) -> NoReturn:
        nonlocal turned_at, sweeper
        while True:
            turned_at = time.monotonic()
            inventory.policy.changed.clear()
            metrics.LEADER.set(lease.held)
            if not inventory.in_sync or not lease.held:
                metrics.GPUS.clear()
                metrics.WORKLOADS.clear()
                metrics.FINDINGS.clear()
                await asyncio.sleep(0.2)
                continue
            if sweeper and sweeper.clock_jumped:
                log.warning("the clock jumped, so every idle clock starts again")
                lease.note = ""
            if sweeper is None or sweeper.outlived:
                log.info("leading", identity=lease.identity)
                notifier.dispatcher.stop()  # its outbox is stale until the new sweeper has taken over
                sweeper = Sweeper(kube, session, inventory, lease, notifier)
            try:
                with times_in(inventory.policy.current.time_zone):
                    await sweeper.sweep()
            except ApiError as error:
                log.warning("sweep cut short", cause=str(error))
            with suppress(TimeoutError):
                rest = inventory.policy.current.telemetry.interval - (time.monotonic() - turned_at)
                await asyncio.wait_for(inventory.policy.changed.wait(), max(rest, 0.01))

    def healthy() -> bool:
        return time.monotonic() - turned_at < _STALLED_AFTER + inventory.policy.current.telemetry.interval

    # One connection to each exporter, kept open, would hold a thousand sockets for a request every half minute.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with (
        aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar(), read_bufsize=2**18) as session,
        serve_probes(host, metrics_port, ready=lambda: inventory.in_sync, healthy=healthy),
    ):
        notifier = Notifier(
            session, inventory.credentials, kube, lambda name: inventory.namespaces.items.get(("", name)), leads
        )
        await until_first_ends(loop(session, notifier), inventory.run(), lease.run(), stop.wait())
        await notifier.dispatcher.flush(_LAST_NOTICES_WITHIN)
        notifier.dispatcher.stop()
        if sweeper:
            await sweeper.close()
        await lease.release()
