"""The reaper's CPU, memory and API calls on 1,000 and on 10,000 GPU pods."""

import asyncio
import re
import resource
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import aiohttp
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from bailiff.kube.client import Kube
from bailiff.kube.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.cluster import Sandbox
from bailiffctl.sandbox.processes import free_port
from bailiffctl.sandbox.services import Service
from bench.fleet import CARDS, Replayer, populate, serve_pages, with_energy
from bench.report import report
from certs.issue import KeyPair
from certs.serving import server_context

SMALL, LARGE, OTHERS_PER_NODE = 125, 1250, 112  # nodes; 140,000 other pods on the large fleet
# Idle pods get their condition, and are never due. The interval is also the time allowed for scraping: with less, some
# nodes are skipped, their deadlines slip, and the sweeps are no longer quiet.
POLICY = """
idle: {mode: enforce, timeout: 24h, startupGrace: 0s}
telemetry: {interval: 4s, collectInterval: 30s, maxGap: 40s}
"""


class Figures(NamedTuple):
    cpu: float  # seconds for each sweep
    calls: float
    memory: list[float]  # MB, after each sweep
    peak: float


async def run(sweeps: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Sandbox(controllers=False) as sandbox:
        sandbox.install()
        for configuration in sandbox.api.list(MUTATING_WEBHOOKS) + sandbox.api.list(VALIDATING_WEBHOOKS):
            sandbox.api.delete(configuration)
        sandbox.api.put(manifests.policy(POLICY))
        async with Kube(str(sandbox.plane.kubeconfig)) as kube:
            pages = await populate(kube, 0, SMALL)
            small = await _measure(sandbox, pages, 20)
            pages |= await populate(kube, SMALL, LARGE - SMALL)
            large = await _measure(sandbox, pages, sweeps)

    started = time.process_time()
    for page in pages.values():
        list(text_string_to_metric_families(with_energy(page).decode()))
    baseline = time.process_time() - started
    size = median(map(len, pages.values())) / 1000
    figures = (
        f"{large.cpu:.2f} s of CPU, parsing {size:.0f} KB pages {baseline:.1f} s, ratio {baseline / large.cpu:.1f}"
    )
    report("one sweep of 10,000 GPU pods", figures, "at most 3 s, and 8 times less", large.cpu <= min(3, baseline / 8))
    tenth = max(1, sweeps // 10)
    first, last = median(large.memory[:tenth]), median(large.memory[-tenth:])
    figures = (
        f"{first:.0f} MB in the first tenth of {sweeps} sweeps, {last:.0f} MB in the last, peak {large.peak:.0f} MB"
    )
    report(
        "reaper memory among 150,000 pods", figures, "under 300 MB, and flat", large.peak < 300 and last < 1.05 * first
    )
    figures = f"{small.calls:.1f} with 1,000 GPU pods, {large.calls:.1f} with 10,000, Lease and watch renewals aside"
    report("API calls in a quiet sweep", figures, "a constant", large.calls < small.calls + 1)
    growth = large.cpu / small.cpu
    report(
        "ten times the fleet",
        f"{large.cpu:.2f} s against {small.cpu:.3f} s, {growth:.1f} times",
        "at most 12",
        growth <= 12,
    )


async def _measure(sandbox: Sandbox, pages: dict[str, bytes], sweeps: int) -> Figures:
    async with await serve_pages(pages), aiohttp.ClientSession() as session:
        replayer, port, folder = Replayer(sandbox, session), free_port(), sandbox.folder
        replayer.others = len(pages) * OTHERS_PER_NODE
        runner = web.ServerRunner(
            web.Server(replayer.handle, access_log=None, handler_cancellation=True), shutdown_timeout=0.1
        )
        await runner.setup()
        tls = server_context(KeyPair((folder / "server.crt").read_bytes(), (folder / "server.key").read_bytes()))
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        reaper = sandbox.start("reaper", server=f"https://127.0.0.1:{port}")
        await asyncio.to_thread(reaper.wait_until_ready)
        await _settle(reaper, replayer, len(pages) * CARDS)

        done, cpu, calls = (
            await _next_sweep(reaper),
            await _metric(reaper, "process_cpu_seconds_total"),
            replayer.calls["other"],
        )
        memory: list[float] = []
        while len(memory) < sweeps:
            latest = await _next_sweep(reaper)
            memory.append(await _metric(reaper, "process_resident_memory_bytes") / 1e6)
        cpu, calls = await _metric(reaper, "process_cpu_seconds_total") - cpu, replayer.calls["other"] - calls
        peak = int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{reaper.popen.pid}/status").read_text())[0]) * 1024 / 1e6
        if replayer.replayed < replayer.others:
            raise RuntimeError("the reaper did not list the other pods")
        await asyncio.to_thread(reaper.stop)
        await runner.cleanup()
    return Figures(cpu / (latest - done), calls / (latest - done), memory, peak)


async def _settle(reaper: Service, replayer: Replayer, pods: int) -> None:
    """Until every pod is judged rightly, and every idle one has its condition."""
    written, give_up = replayer.calls["other"], time.monotonic() + 900
    await asyncio.sleep(45)  # conditions are written once idleness has lasted maxGap
    while time.monotonic() < give_up:
        before = replayer.calls["other"]
        await _next_sweep(reaper)
        await _next_sweep(reaper)
        judged = [await _metric(reaper, "gpu_bailiff_gpus", state=state) for state in ("busy", "idle")]
        if judged == [pods / 2] * 2 and replayer.calls["other"] - before < 10 and before - written > pods / 2.5:
            return
    raise RuntimeError(f"the reaper did not settle: {judged} busy and idle")


async def _metric(reaper: Service, name: str, **labels: str) -> float:
    return await asyncio.to_thread(reaper.metric, name, **labels)


async def _next_sweep(reaper: Service) -> float:
    before = await _metric(reaper, "gpu_bailiff_sweeps_total")
    for _ in range(600):
        if (count := await _metric(reaper, "gpu_bailiff_sweeps_total")) > before:
            return count
        await asyncio.sleep(0.5)
    raise RuntimeError("the reaper has stopped sweeping")
