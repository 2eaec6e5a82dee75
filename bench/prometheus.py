"""What reading 10,000 GPUs from a real Prometheus costs the reaper, against scraping their exporters."""

import asyncio
import gc
import multiprocessing
import random
import resource
import tempfile
import time
from itertools import cycle
from multiprocessing.synchronize import Event
from pathlib import Path
from statistics import median

import aiohttp

from bailiff.policy.model import Policy
from bailiff.policy.parse import parse_policy
from bailiffctl.sandbox.exporters import DCGM_PORT
from bailiffctl.sandbox.gpus import SimulatedNode, Tenant
from bailiffctl.sandbox.processes import own_address
from bailiffctl.sandbox.prometheus import Prometheus
from bailiffctl.sandbox.remote_write import encode_labels, encode_sample, send
from bench.fleet import CARDS, NAMESPACES, Page, serve_pages
from bench.report import note
from reaper.judge.evidence import Evidence
from reaper.loop import GC_THRESHOLD
from reaper.observe.telemetry.direct import DirectSource
from reaper.observe.telemetry.prometheus import PrometheusSource
from reaper.observe.telemetry.series import METRICS
from reaper.observe.telemetry.targets import Source, Target

NODES, READS = 1250, 8  # the first read is not counted
_PHASES = 125


def run(scrape_interval: float = 30) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    addresses: set[str] = set()
    while len(addresses) < NODES:
        addresses.add(own_address())
    nodes = [SimulatedNode(f"node-{number}", CARDS, address=address) for number, address in enumerate(addresses)]
    for number, node in enumerate(nodes):
        for index in range(CARDS):
            activity = ("busy", "idle")[index % 2]
            node.assign(Tenant("", f"team-{number % NAMESPACES}", f"{activity}-{number}-{index}", "main", activity), 1)
    ready = multiprocessing.Event()
    exporters = multiprocessing.Process(target=_export, args=({n.address: Page(n) for n in nodes}, ready))
    exporters.start()
    with tempfile.TemporaryDirectory() as folder:
        prometheus = Prometheus(Path(folder) / "prometheus")
        try:
            if not ready.wait(60):
                raise RuntimeError("the exporters did not start")
            policy = parse_policy(f"telemetry: {{prometheus: {{url: '{prometheus.url}'}}}}")
            _fill(prometheus, nodes, scrape_interval)
            asyncio.run(_compare(nodes, policy))
        finally:
            prometheus.kill()
            exporters.kill()


def _export(pages: dict[str, Page], ready: Event) -> None:
    async def serve() -> None:
        async with serve_pages(pages):
            ready.set()
            await asyncio.Event().wait()

    asyncio.run(serve())


def _fill(prometheus: Prometheus, nodes: list[SimulatedNode], every: float) -> None:
    """Also the scrapes of the next ten minutes, so that Prometheus has only the queries to work on.

    It spreads its scrapes over the interval, so nodes that follow each other have their samples at different times.
    """
    phases = [_samples(model, time.time() + every * random.random(), every) for model in nodes[:_PHASES]]
    for node, samples in zip(nodes, cycle(phases)):
        target = {"job": "nvidia-dcgm-exporter", "instance": f"{node.address}:{DCGM_PORT}"}
        series = []
        for gpu, by_name in zip(node.gpus, samples, strict=True):
            labels = gpu.row(node, 0).labels | target
            series += [encode_labels(labels | {"__name__": name}) + points for name, points in by_name.items()]
        send(prometheus.http, series)


def _samples(node: SimulatedNode, scraped_at: float, every: float) -> list[dict[str, bytes]]:
    """For each card, by name."""
    moments = [scraped_at + every * index for index in range(int(-120 / every), int(600 / every))]
    rows = [[(at, gpu.row(node, at).values) for at in moments] for gpu in node.gpus]
    return [
        {name: b"".join(encode_sample(at, row[name]) for at, row in own) for name in own[0][1] if name in METRICS}
        for own in rows
    ]


async def _compare(nodes: list[SimulatedNode], policy: Policy) -> None:
    gc.set_threshold(GC_THRESHOLD)
    names, settings = {node.name for node in nodes}, policy.telemetry
    targets = [Target(n.name, n.name, n.address, f"http://{n.address}:{DCGM_PORT}/metrics", True) for n in nodes]
    requests: list[None] = []

    async def count(*_: object) -> None:
        requests.append(None)

    async def cost(source: Source, ledger: Evidence) -> float:
        """With judging the readings, as a query can return more of them."""
        requests.clear()
        started = time.process_time()
        snapshot = await source.read(settings, targets, names)
        ledger.record(snapshot, names, policy, time.time())
        spent = time.process_time() - started
        if len({reading.device for reading in snapshot.readings}) != NODES * CARDS:
            raise RuntimeError(f"not every GPU was read: {snapshot.fault or min(snapshot.faults.values(), default='')}")
        return spent

    trace = aiohttp.TraceConfig()
    trace.on_request_start.append(count)
    async with aiohttp.ClientSession() as plain, aiohttp.ClientSession(trace_configs=[trace]) as traced:
        sources = [(DirectSource(plain, dict), Evidence()), (PrometheusSource(traced, dict, repeats=False), Evidence())]
        costs, began = [], time.monotonic()
        for index in range(READS):
            # At the reaper's own pace, since a query reaches back to the one before.
            await asyncio.sleep(began + index * settings.interval - time.monotonic())
            costs.append([await cost(*each) for each in sources])
    scraped, queried = map(median, zip(*costs[1:], strict=True))
    figures = (
        f"{queried:.2f} s of CPU in {len(requests)} queries, scraping {scraped:.2f} s, ratio {queried / scraped:.2f}"
    )
    note(f"one read of {NODES * CARDS:,} GPUs from Prometheus", figures)
